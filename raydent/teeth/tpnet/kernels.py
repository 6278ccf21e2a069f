"""The CPU's inner loops for neighbour graphs. Shapes are (clouds, points, channels) throughout."""

import numba
import numpy as np

_kernel = numba.njit(cache=True, nogil=True, fastmath={"nsz", "reassoc", "contract", "nnan"})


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


@numba.njit(inline="always")
def _lane_minima(row: np.ndarray, minima: np.ndarray) -> None:
    lanes = len(minima)
    for lane in range(lanes):
        minima[lane] = row[lane]
    for start in range(lanes, len(row), lanes):
        stretch = row[start : start + lanes]
        for lane in range(len(stretch)):
            minima[lane] = min(minima[lane], stretch[lane])


@numba.njit(inline="always")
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
def gather_max(
    values: np.ndarray, neighbours: np.ndarray, maxima: np.ndarray, winners: np.ndarray | None
) -> None:
    """Each channel's maximum over each row of `neighbours`, and, for the backward pass, who held it."""
    for cloud in range(len(values)):
        for point in range(neighbours.shape[1]):
            best = maxima[cloud, point]
            for channel in range(len(best)):
                best[channel] = -np.inf
            for neighbour in neighbours[cloud, point]:
                row = values[cloud, neighbour]
                if winners is None:
                    for channel in range(len(best)):
                        best[channel] = max(best[channel], row[channel])
                else:
                    holder = winners[cloud, point]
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
