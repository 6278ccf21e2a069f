"""Neighbours within a radius, in time proportional to the number of points."""

import numpy as np

from raydent.compiled import kernel

NOBODY = -1
# The grid wraps round, so that far-off debris costs no memory. Points that share a bucket by chance
# fail the test of distance.
_SIDE = 32
_MASK = _SIDE - 1


@kernel(fastmath=True)
def within(points: np.ndarray, queries: np.ndarray, radius: float, k: int) -> np.ndarray:
    """Return (queries, k) int32: each query's k nearest points within `radius`, in no order.

    A query with fewer repeats its nearest one, and a query with none gets `NOBODY`.

    >>> points = np.array([[0, 0, 0], [1, 0, 0], [5, 0, 0]], np.float32)
    >>> np.sort(within(points, np.array([[0.2, 0, 0], [9, 0, 0]], np.float32), 2.0, 3)).tolist()
    [[0, 0, 1], [-1, -1, -1]]
    """
    order, starts = _by_bucket(points, radius)
    ordered = points[order]
    chosen = np.empty((len(queries), k), np.int32)
    found = np.empty(len(points) + 1, np.int32)
    squares = np.empty(len(points) + 1, np.float32)
    limit = np.float32(radius * radius)
    for query in range(len(queries)):
        x, y, z = queries[query, 0], queries[query, 1], queries[query, 2]
        column, row, layer = _step(x, radius), _step(y, radius), _step(z, radius)
        count = np.uint32(0)
        for near in range(9):
            line = (((column + near // 3 - 1) & _MASK) * _SIDE + ((row + near % 3 - 1) & _MASK)) * _SIDE
            first = (layer - 1) & _MASK
            # Three buckets in a line are one run of points, or two where the grid wraps round.
            for run in range(1 + (first + 3 > _SIDE)):
                low = line if run else line + first
                high = line + first + 3 - _SIDE if run else line + min(first + 3, _SIDE)
                for point in range(starts[low], starts[high]):
                    square = (
                        (ordered[point, 0] - x) ** 2
                        + (ordered[point, 1] - y) ** 2
                        + (ordered[point, 2] - z) ** 2
                    )
                    found[count] = order[point]
                    squares[count] = square
                    count += np.uint32(square <= limit)
        _keep_nearest(found, squares, np.int64(count), chosen, query)
    return chosen


@kernel(inline="always")
def _step(coordinate: float, radius: float) -> int:
    return int(np.floor(coordinate / radius))


@kernel()
def _by_bucket(points: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the points' order by bucket, and where each bucket starts in it: a counting sort."""
    buckets = np.zeros(len(points), np.int32)
    starts = np.zeros(_SIDE**3 + 2, np.uint32)
    for point in range(len(points)):
        for axis in range(3):
            buckets[point] = buckets[point] * _SIDE + (_step(points[point, axis], radius) & _MASK)
        starts[buckets[point] + 2] += 1
    for bucket in range(2, len(starts)):
        starts[bucket] += starts[bucket - 1]
    order = np.empty(len(points), np.int32)
    for point in range(len(points)):
        order[starts[buckets[point] + 1]] = point
        starts[buckets[point] + 1] += 1
    return order, starts


@kernel(inline="always")
def _keep_nearest(found: np.ndarray, squares: np.ndarray, count: int, chosen: np.ndarray, query: int) -> None:
    k = chosen.shape[1]
    for last in range(count - 1, k - 1, -1):
        worst = last
        worst_square = squares[last]
        for slot in range(last):
            worst = slot if squares[slot] > worst_square else worst
            worst_square = max(worst_square, squares[slot])
        found[worst] = found[last]
        squares[worst] = squares[last]
    nearest = NOBODY
    least = np.float32(1e30)
    for slot in range(min(count, k)):
        chosen[query, slot] = found[slot]
        nearest = found[slot] if squares[slot] < least else nearest
        least = min(least, squares[slot])
    for slot in range(count, k):
        chosen[query, slot] = nearest


def nearest_within(points: np.ndarray, queries: np.ndarray, radius: float) -> np.ndarray:
    """Return (queries,): the nearest point to each, or `NOBODY` if none is within `radius`."""
    return within(points, queries, radius, 1)[:, 0]


@kernel(fastmath=True)
def convexity(positions: np.ndarray, normals: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """Return (n, 2): how far each point's neighbours lie under its tangent plane, and how its normals fan out.

    Both are in mm, and positive where the surface is convex.
    """
    result = np.zeros((len(positions), 2), np.float32)
    for point in range(len(positions)):
        under = np.float32(0)
        fan = np.float32(0)
        for slot in range(neighbours.shape[1]):
            other = neighbours[point, slot]
            for axis in range(3):
                step = positions[other, axis] - positions[point, axis]
                under -= step * normals[point, axis]
                fan += step * (normals[other, axis] - normals[point, axis])
        result[point, 0] = under / neighbours.shape[1]
        result[point, 1] = fan / neighbours.shape[1]
    return result
