"""The CPU's inner loops for neighbour graphs. They write into arrays that the caller gives.

Values are (clouds, points, channels), and neighbours are (clouds, points, k) indices within a cloud.
"""

import numpy as np

from raydent.compiled import kernel

_kernel = kernel(fastmath={"nsz", "reassoc", "contract", "nnan"})
_LANE_MULTIPLE = 32  # so that a loop over lanes is a whole number of vector instructions


@_kernel
def select_smallest(scores: np.ndarray, chosen: np.ndarray) -> None:
    """Fill each row of `chosen` (rows, k) with the columns of that row's k smallest `scores`, unordered.

    A heap would mispredict a branch at every insertion. Instead, column c goes to lane c % lanes, and the
    lanes' minima vectorise. The k-th smallest minimum bounds the answer, and few scores are under it.
    """
    columns = scores.shape[1]
    k = chosen.shape[1]
    # More lanes take longer to rank, and fewer take longer to search.
    wanted_lanes = max(int(np.sqrt(columns * k) / 2), 2 * k)
    lanes = min(columns, (wanted_lanes + _LANE_MULTIPLE - 1) // _LANE_MULTIPLE * _LANE_MULTIPLE)
    minima = np.empty(lanes, scores.dtype)
    ranks = np.empty(lanes, np.int32)
    near_lanes = np.empty(lanes + 1, np.uint32)
    candidates = np.zeros(columns + 1, np.uint32)
    for index in range(len(scores)):
        row = scores[index]
        _lane_minima(row, minima)
        bound = _kth_smallest(minima, k, ranks)

        # Collect the scores under the bound. Always writing, and counting only hits, needs no branch.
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

        # Drop the largest until k are left.
        for last in range(count - 1, k - 1, -1):
            worst = last
            worst_score = row[candidates[last]]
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
def merge_tile(tile: np.ndarray, top: int, left: int, chosen: np.ndarray, distances: np.ndarray) -> None:
    """Improve the (points, k) `chosen` neighbours, and their distances, from a tile of the distance matrix.

    The tile starts at row `top` and column `left`. It serves both its rows' points and its columns' points.
    """
    rows, columns = tile.shape
    row_bounds = _maxima(distances[top : top + rows])
    column_bounds = _maxima(distances[left : left + columns])
    for row in range(rows):
        tile_row = tile[row]
        bound = row_bounds[row]
        hits = np.int32(0)
        for column in range(columns):  # this vectorises, and most rows have no hit
            hits += np.int32(tile_row[column] < max(bound, column_bounds[column]))
        column = 0
        while hits:
            distance = tile_row[column]
            if distance < max(row_bounds[row], column_bounds[column]):
                hits -= 1
                if distance < bound:
                    bound = _replace_worst(
                        chosen[top + row], distances[top + row], bound, left + column, distance
                    )
                if distance < column_bounds[column]:
                    column_bounds[column] = _replace_worst(
                        chosen[left + column],
                        distances[left + column],
                        column_bounds[column],
                        top + row,
                        distance,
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
def _replace_worst(
    chosen: np.ndarray, distances: np.ndarray, worst: float, point: int, distance: float
) -> float:
    """Put a point in the place of the `worst` distance, and return the new worst."""
    place = 0
    next_worst = distance
    for slot in range(len(distances)):
        place = slot if distances[slot] == worst else place
    chosen[place], distances[place] = point, distance
    for slot in range(len(distances)):
        next_worst = max(next_worst, distances[slot])
    return next_worst


@_kernel
def gather_max(
    values: np.ndarray, neighbours: np.ndarray, maxima: np.ndarray, argmax: np.ndarray | None
) -> None:
    """Fill `maxima` with each channel's maximum over each point's neighbours, and `argmax` with who has it."""
    for cloud in range(len(values)):
        for point in range(neighbours.shape[1]):
            best = maxima[cloud, point]
            for channel in range(len(best)):
                best[channel] = -np.inf
            own = neighbours[cloud, point]
            rows = values[cloud]
            if argmax is None:
                for first in range(0, len(own), 4):  # four at a time, to load and store `best` less often
                    a = rows[own[first]]
                    b = rows[own[min(first + 1, len(own) - 1)]]
                    c = rows[own[min(first + 2, len(own) - 1)]]
                    d = rows[own[min(first + 3, len(own) - 1)]]
                    for channel in range(len(best)):
                        best[channel] = max(best[channel], a[channel], b[channel], c[channel], d[channel])
            else:
                best_neighbour = argmax[cloud, point]
                for neighbour in own:
                    row = rows[neighbour]
                    for channel in range(len(best)):
                        wins = -np.int32(row[channel] > best[channel])  # all ones or all zeros: no branch
                        best_neighbour[channel] = (neighbour & wins) | (best_neighbour[channel] & ~wins)
                        best[channel] = max(best[channel], row[channel])


@_kernel
def scatter_to_argmax(gradient: np.ndarray, argmax: np.ndarray, total: np.ndarray) -> None:
    """Add each value of `gradient` to `total` at the point that had the maximum: `gather_max`'s backward pass."""
    for cloud in range(len(gradient)):
        into = total[cloud]
        for point in range(gradient.shape[1]):
            for channel in range(gradient.shape[2]):
                into[np.uint32(argmax[cloud, point, channel]), channel] += gradient[cloud, point, channel]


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
