"""The CPU's inner loops for neighbour graphs. Shapes are (clouds, points, channels) throughout."""

import numpy as np

from raydent.compiled import kernel

_kernel = kernel(fastmath={"nsz", "reassoc", "contract", "nnan"})


@_kernel
def select_smallest(scores: np.ndarray, chosen: np.ndarray) -> None:
    """Fill each row of `chosen` (rows, k) with the columns of that row's k smallest `scores`, unordered.

    A heap would mispredict a branch at every insertion. Instead the row is dealt into lanes, whose
    minima vectorise. The k-th smallest minimum bounds the answer, and few scores are under it.
    """
    columns, k = scores.shape[1], chosen.shape[1]
    lanes = min(columns, (max(int(np.sqrt(columns * k) / 2), 2 * k) + 31) // 32 * 32)
    minima = np.empty(lanes, scores.dtype)
    ranks = np.empty(lanes, np.int32)
    near_lanes = np.empty(lanes + 1, np.uint32)
    candidates = np.zeros(columns + 1, np.uint32)
    for index in range(len(scores)):
        row = scores[index]
        _lane_minima(row, minima)
        bound = _kth_smallest(minima, k, ranks)

        lane_count = np.uint32(0)
        for lane in range(lanes):
            near_lanes[lane_count] = lane
            lane_count += np.uint32(minima[lane] <= bound)
        count = np.uint32(0)
        for near in range(lane_count):
            column = np.uint64(near_lanes[near])
            while column < columns:
                candidates[count] = column
                count += np.uint32(row[column] <= bound)
                column += np.uint64(lanes)

        for last in range(count - 1, k - 1, -1):
            worst, worst_score = last, row[candidates[last]]
            for other in range(last):
                score = row[candidates[other]]
                worst = other if score > worst_score else worst
                worst_score = max(score, worst_score)
            candidates[worst] = candidates[last]
        for slot in range(k):
            chosen[index, slot] = candidates[slot]


@kernel(inline="always")
def _lane_minima(row: np.ndarray, minima: np.ndarray) -> None:
    lanes = len(minima)
    for lane in range(lanes):
        minima[lane] = row[lane]
    for start in range(lanes, len(row), lanes):
        stretch = row[start : start + lanes]
        for lane in range(len(stretch)):
            minima[lane] = min(minima[lane], stretch[lane])


@kernel(inline="always")
def _kth_smallest(values: np.ndarray, k: int, ranks: np.ndarray) -> float:
    for index in range(len(values)):
        ranks[index] = 0
    for other in range(len(values)):
        value = values[other]
        for index in range(len(values)):
            ranks[index] += np.int32(value < values[index])
    kth = values.dtype.type(-np.inf)
    for index in range(len(values)):
        kth = max(kth, values[index] if ranks[index] < k else kth)
    return kth


@_kernel
def offer(distances: np.ndarray, top: int, left: int, chosen: np.ndarray, kept: np.ndarray) -> None:
    """Improve (points, k) `chosen`, whose distances are `kept`, from a tile, for both its rows and its columns."""
    rows, columns = distances.shape
    row_bounds, column_bounds = _maxima(kept[top : top + rows]), _maxima(kept[left : left + columns])
    for row in range(rows):
        own, bound = distances[row], row_bounds[row]
        hits = np.int32(0)
        for column in range(columns):  # this vectorises, and most rows have no hit
            hits += np.int32(own[column] < max(bound, column_bounds[column]))
        column = 0
        while hits:
            distance = own[column]
            if distance < max(row_bounds[row], column_bounds[column]):
                hits -= 1
                if distance < bound:
                    bound = _replace(chosen[top + row], kept[top + row], bound, left + column, distance)
                if distance < column_bounds[column]:
                    column_bounds[column] = _replace(
                        chosen[left + column], kept[left + column], column_bounds[column], top + row, distance
                    )
            column += 1
            if column == columns:
                break


@kernel(inline="always")
def _maxima(rows: np.ndarray) -> np.ndarray:
    maxima = rows[:, 0].copy()
    for row in range(len(rows)):
        for slot in range(1, rows.shape[1]):
            maxima[row] = max(maxima[row], rows[row, slot])
    return maxima


@kernel(inline="always")
def _replace(chosen: np.ndarray, kept: np.ndarray, worst: float, point: int, distance: float) -> float:
    """Put a point in the place of the `worst` distance, and return the new worst."""
    place, next_worst = 0, distance
    for slot in range(len(kept)):
        place = slot if kept[slot] == worst else place
    chosen[place], kept[place] = point, distance
    for slot in range(len(kept)):
        next_worst = max(next_worst, kept[slot])
    return next_worst


@_kernel
def gather_max(
    values: np.ndarray, neighbours: np.ndarray, maxima: np.ndarray, winners: np.ndarray | None
) -> None:
    """Each channel's maximum over each row of `neighbours`, and, for the backward pass, who held it."""
    for cloud in range(len(values)):
        for point in range(neighbours.shape[1]):
            best = maxima[cloud, point]
            for channel in range(len(best)):
                best[channel] = -np.inf
            own, rows = neighbours[cloud, point], values[cloud]
            if winners is None:
                for first in range(0, len(own), 4):  # four at a time, to load and store `best` less often
                    a, b = rows[own[first]], rows[own[min(first + 1, len(own) - 1)]]
                    c, d = rows[own[min(first + 2, len(own) - 1)]], rows[own[min(first + 3, len(own) - 1)]]
                    for channel in range(len(best)):
                        best[channel] = max(best[channel], a[channel], b[channel], c[channel], d[channel])
            else:
                holder = winners[cloud, point]
                for neighbour in own:
                    row = rows[neighbour]
                    for channel in range(len(best)):
                        wins = -np.int32(row[channel] > best[channel])
                        holder[channel] = (neighbour & wins) | (holder[channel] & ~wins)
                        best[channel] = max(best[channel], row[channel])


@_kernel
def scatter_to_winners(gradient: np.ndarray, winners: np.ndarray, total: np.ndarray) -> None:
    for cloud in range(len(gradient)):
        into = total[cloud]
        for point in range(gradient.shape[1]):
            for channel in range(gradient.shape[2]):
                into[np.uint32(winners[cloud, point, channel]), channel] += gradient[cloud, point, channel]


@_kernel
def add_along_edges(values: np.ndarray, neighbours: np.ndarray, total: np.ndarray, backwards: bool) -> None:
    """Add each point's neighbours' values to it; or, `backwards`, its value to its neighbours."""
    for cloud in range(len(values)):
        for point in range(neighbours.shape[1]):
            for neighbour in neighbours[cloud, point]:
                row = values[cloud, point if backwards else neighbour]
                into = total[cloud, neighbour if backwards else point]
                for channel in range(len(row)):
                    into[channel] += row[channel]
