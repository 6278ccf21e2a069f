"""Points and normals from a crown's surface: the one preprocessing of training and inference.

Nothing here is random, and every order is by distance from the crown's centre. So the points depend
on the surface alone, not on how it lies in space or how the file orders its faces and vertices.
"""

import numpy as np

from raydent.compiled import kernel

# Steps of low-discrepancy sequences, so that every prefix of the sample covers the surface evenly.
_AREA_STEP = 0.6180339887498949  # 1 / the golden ratio
_ACROSS_FACE_STEP = 0.7548776662466927  # 1 / the plastic number
_ALONG_EDGE_STEP = 0.5698402909980532  # the square of that

# A sort key is a positive int64 of three digits for the distance, then the face's index.
_INDEX_BITS = 30
_DIGIT_BITS = 11
_DISTANCE_BITS = 3 * _DIGIT_BITS
_RADIX = 1 << _DIGIT_BITS


@kernel()
def sample_surface(
    vertices: np.ndarray,
    faces: np.ndarray,
    areas: np.ndarray,
    centroids: np.ndarray,
    normals: np.ndarray,
    centre: np.ndarray,
    count: int,
) -> np.ndarray:
    """Sample faces evenly by area. Return (count, 6) float32: positions from `centre`, then normals.

    `areas`, `centroids` and `normals` are the faces' own, as `survey` gives them.
    """
    order = _sorted_by_distance(centroids, areas, centre)
    cumulative_areas = np.cumsum(areas[order])
    points = np.empty((count, 6), np.float32)
    for index in range(count):
        face = order[np.searchsorted(cumulative_areas, (0.5 + _AREA_STEP * index) % 1 * cumulative_areas[-1])]
        first, second, third = faces[face]  # sorted next, by distance from the centre
        if _squared_distance(vertices, second, centre) < _squared_distance(vertices, first, centre):
            first, second = second, first
        if _squared_distance(vertices, third, centre) < _squared_distance(vertices, second, centre):
            second, third = third, second
        if _squared_distance(vertices, second, centre) < _squared_distance(vertices, first, centre):
            first, second = second, first
        across = np.sqrt((0.5 + _ACROSS_FACE_STEP * index) % 1)
        along = (0.5 + _ALONG_EDGE_STEP * index) % 1
        for axis in range(3):
            on_edge = vertices[second, axis] * (1 - along) + vertices[third, axis] * along
            points[index, axis] = vertices[first, axis] * (1 - across) + on_edge * across - centre[axis]
            points[index, 3 + axis] = normals[face, axis]
    return points


@kernel()
def _sorted_by_distance(centroids: np.ndarray, areas: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Return the indices of the faces that have area, nearest the centre first, by a radix sort."""
    faces = np.flatnonzero(areas)
    distances = np.array([_squared_distance(centroids, face, centre) for face in faces])
    scale = (2**_DISTANCE_BITS - 1) / max(distances.max(), 1e-30)
    keys = ((distances * scale).astype(np.int64) << _INDEX_BITS) | faces
    spare = np.empty_like(keys)
    for shift in range(_INDEX_BITS, _INDEX_BITS + _DISTANCE_BITS, _DIGIT_BITS):
        starts = np.zeros(_RADIX + 1, np.uint32)
        for key in keys:
            starts[1 + ((key >> shift) & (_RADIX - 1))] += 1
        for digit in range(_RADIX):
            starts[digit + 1] += starts[digit]
        for key in keys:
            digit = (key >> shift) & (_RADIX - 1)
            spare[starts[digit]] = key
            starts[digit] += 1
        keys, spare = spare, keys
    return keys & (2**_INDEX_BITS - 1)


@kernel(inline="always")
def _squared_distance(points: np.ndarray, row: int, centre: np.ndarray) -> float:
    return (
        (points[row, 0] - centre[0]) ** 2
        + (points[row, 1] - centre[1]) ** 2
        + (points[row, 2] - centre[2]) ** 2
    )


@kernel(fastmath=True)
def farthest_points(points: np.ndarray, count: int, start: int) -> np.ndarray:
    """Choose `count` of the (n, 6) float32 points by farthest-point sampling, beginning with point `start`.

    >>> line = np.outer(np.arange(5), np.ones(6)).astype(np.float32)
    >>> farthest_points(line, 3, 0)[:, 0].tolist()
    [0.0, 4.0, 2.0]
    """
    x, y, z = points[:, 0].copy(), points[:, 1].copy(), points[:, 2].copy()
    gaps = np.full(len(points), 1e9, np.float32)  # squared distances to the nearest chosen point
    # Non-negative floats order as their bits do, and an integer maximum vectorises.
    gap_bits = gaps.view(np.int32)
    chosen = np.empty((count, 6), np.float32)
    last = start
    for index in range(count):
        chosen[index] = points[last]
        x0, y0, z0 = x[last], y[last], z[last]
        for point in range(len(gaps)):
            dx, dy, dz = x[point] - x0, y[point] - y0, z[point] - z0
            gaps[point] = min(gaps[point], dx * dx + dy * dy + dz * dz)
        widest = np.int32(0)
        for point in range(len(gaps)):
            widest = max(widest, gap_bits[point])
        last = 0
        while gap_bits[last] != widest:
            last += 1
    return chosen


def in_frames(points: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """Express (crowns, n, 6) positions and normals in (crowns, 3, 3) frames whose columns are the new axes."""
    return (points.reshape(len(points), -1, 3) @ frames.astype(points.dtype)).reshape(points.shape)
