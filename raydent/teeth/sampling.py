"""Points and normals from a crown's surface: the one preprocessing of training and inference.

Nothing here is random, and every order is by distance from the crown's centre. So the points depend
on the surface alone, not on how it lies in space or how the file orders its faces and vertices.
"""

import numba
import numpy as np

# Steps of low-discrepancy sequences, so that every prefix of the sample covers the surface evenly.
_ALONG_AREA, _ACROSS_FACE, _ALONG_EDGE = 0.6180339887498949, 0.7548776662466927, 0.5698402909980532


@numba.njit(cache=True, nogil=True)
def measure(triangles: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The areas, centroids and unit normals of (faces, 3, 3) triangles."""
    areas, centroids, normals = (
        np.empty(len(triangles)),
        np.empty((len(triangles), 3)),
        np.empty((len(triangles), 3)),
    )
    for face in range(len(triangles)):
        a, b, c = triangles[face, 0], triangles[face, 1], triangles[face, 2]
        for axis in range(3):
            i, j = (axis + 1) % 3, (axis + 2) % 3
            normals[face, axis] = (b[i] - a[i]) * (c[j] - a[j]) - (b[j] - a[j]) * (c[i] - a[i])
            centroids[face, axis] = (a[axis] + b[axis] + c[axis]) / 3
        length = np.sqrt(_squared(normals[face]))
        areas[face] = length / 2
        for axis in range(3):
            normals[face, axis] /= max(length, 1e-300)
    return areas, centroids, normals


def sample_surface(triangles: np.ndarray, count: int) -> np.ndarray:
    """(count, 6) float32 positions and normals, uniform by area, from triangles centred on the origin."""
    areas, centroids, normals = measure(triangles)
    order = np.argsort(np.einsum("ij,ij->i", centroids, centroids))
    covered = np.cumsum(areas[order])
    along = (0.5 + _ALONG_AREA * np.arange(count)) % 1
    return _place(triangles, normals, order[np.searchsorted(covered, along * covered[-1])])


@numba.njit(cache=True, nogil=True)
def _place(triangles: np.ndarray, normals: np.ndarray, faces: np.ndarray) -> np.ndarray:
    points = np.empty((len(faces), 6), np.float32)
    for index, face in enumerate(faces):
        corners = triangles[face]
        first = 0
        for corner in (1, 2):
            if _squared(corners[corner]) < _squared(corners[first]):
                first = corner
        second, third = (first + 1) % 3, (first + 2) % 3
        if _squared(corners[third]) < _squared(corners[second]):
            second, third = third, second
        across, along = np.sqrt((0.5 + _ACROSS_FACE * index) % 1), (0.5 + _ALONG_EDGE * index) % 1
        for axis in range(3):
            on_edge = corners[second, axis] * (1 - along) + corners[third, axis] * along
            points[index, axis] = corners[first, axis] * (1 - across) + on_edge * across
            points[index, 3 + axis] = normals[face, axis]
    return points


@numba.njit(cache=True)
def _squared(vector: np.ndarray) -> float:
    return vector[0] * vector[0] + vector[1] * vector[1] + vector[2] * vector[2]


@numba.njit(cache=True, nogil=True, fastmath=True)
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
