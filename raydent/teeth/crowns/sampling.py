"""Points and normals from a crown's surface: the one preprocessing of training and inference.

Nothing here is random, and every order is by distance from the crown's centre. So the points depend
on the surface alone, not on how it lies in space or how the file orders its faces and vertices.
"""

import numpy as np

from raydent.compiled import kernel

# Steps of low-discrepancy sequences, so that every prefix of the sample covers the surface evenly.
_ALONG_AREA, _ACROSS_FACE, _ALONG_EDGE = 0.6180339887498949, 0.7548776662466927, 0.5698402909980532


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
    """(count, 6) float32 positions from `centre` and normals, uniform by area."""
    order = _outwards(centroids, areas, centre)
    covered = np.cumsum(areas[order])
    points = np.empty((count, 6), np.float32)
    for index in range(count):
        face = order[np.searchsorted(covered, (0.5 + _ALONG_AREA * index) % 1 * covered[-1])]
        first, second, third = faces[face]
        if _squared(vertices, second, centre) < _squared(vertices, first, centre):
            first, second = second, first
        if _squared(vertices, third, centre) < _squared(vertices, second, centre):
            second, third = third, second
        if _squared(vertices, second, centre) < _squared(vertices, first, centre):
            first, second = second, first
        across, along = np.sqrt((0.5 + _ACROSS_FACE * index) % 1), (0.5 + _ALONG_EDGE * index) % 1
        for axis in range(3):
            on_edge = vertices[second, axis] * (1 - along) + vertices[third, axis] * along
            points[index, axis] = vertices[first, axis] * (1 - across) + on_edge * across - centre[axis]
            points[index, 3 + axis] = normals[face, axis]
    return points


@kernel()
def _outwards(centroids: np.ndarray, areas: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """The faces that have area, by distance from the centre: a radix sort of 33 bits, in linear time."""
    order = np.flatnonzero(areas)
    distances = np.array([_squared(centroids, face, centre) for face in order])
    # Each key holds its face in its low 30 bits.
    keys = (distances * ((2**33 - 1) / max(distances.max(), 1e-30))).astype(np.int64) << 30 | order
    spare = np.empty_like(keys)
    for shift in (30, 41, 52):
        starts = np.zeros(2049, np.uint32)
        for key in keys:
            starts[1 + (key >> shift & 2047)] += 1
        for digit in range(2048):
            starts[digit + 1] += starts[digit]
        for key in keys:
            spare[starts[key >> shift & 2047]] = key
            starts[key >> shift & 2047] += 1
        keys, spare = spare, keys
    return keys & (2**30 - 1)


@kernel(inline="always")
def _squared(points: np.ndarray, row: int, centre: np.ndarray) -> float:
    return (
        (points[row, 0] - centre[0]) ** 2
        + (points[row, 1] - centre[1]) ** 2
        + (points[row, 2] - centre[2]) ** 2
    )


@kernel(fastmath=True)
def spread_out(points: np.ndarray, count: int, start: int) -> np.ndarray:
    """`count` of the (pool, 6) points, each the farthest from those before it."""
    x, y, z = points[:, 0].copy(), points[:, 1].copy(), points[:, 2].copy()
    gaps = np.full(len(points), 1e9, np.float32)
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


def turn(points: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """(crowns, n, 6) positions and normals, expressed in (crowns, 3, 3) frames whose columns are the new axes."""
    return (points.reshape(len(points), -1, 3) @ frames.astype(points.dtype)).reshape(points.shape)
