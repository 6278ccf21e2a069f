"""One tooth's triangles to a clean cloud of surface points."""

from dataclasses import dataclass

import numba
import numpy as np

from raydent.teeth.sampling import measure, sample_surface

_NO_AREA_MM2 = 1e-16


@dataclass(frozen=True)
class Crown:
    centre: np.ndarray
    """The surface's centroid in the scan, in millimetres."""
    points: np.ndarray
    """(n, 6) positions from the centre and outward normals. Any prefix covers the surface evenly."""
    across_mm: float
    flags: tuple[str, ...] = ()
    label: int | None = None
    fdi: int | None = None


def make_crown(triangles: np.ndarray, points: int) -> Crown | None:
    """Sample (faces, 3, 3) triangles, less their repeats and stray islands. None if they have no area."""
    areas, centroids, normals = measure(triangles)
    # Joined by position, not by index, so that an STL gives the same as an indexed mesh.
    corners = _first_equal(triangles.reshape(-1, 3)).reshape(-1, 3)
    is_first = _first_equal(np.sort(corners, axis=1).astype(float)) == np.arange(len(corners))
    areas = np.where(is_first & (areas > _NO_AREA_MM2), areas, 0)
    if not areas.any():
        return None

    flags = []
    kept = np.where(_belongs(corners, areas, centroids), areas, 0)
    if kept.sum() < 0.85 * areas.sum():
        flags.append("split_label")
    centre = kept @ centroids / kept.sum()
    triangles = triangles[kept > 0] - centre
    # Seen from its own centroid even an open crown is a cup, whose normals must point away.
    if kept @ np.einsum("ij,ij->i", normals, centroids - centre) < 0:
        flags.append("inside_out")
        triangles = np.ascontiguousarray(triangles[:, ::-1])

    cloud = sample_surface(triangles, points)
    radii = np.linalg.norm(cloud[:256, :3], axis=1)
    across_mm = np.linalg.norm(cloud[:256, :3] - cloud[radii.argmax(), :3], axis=1).max()
    return Crown(centre, cloud, float(across_mm), tuple(flags))


def _belongs(corners: np.ndarray, areas: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    """Per face: is it in the largest connected piece, or in a sizeable one within that piece's reach?"""
    pieces = _pieces(corners, areas)
    piece_areas = np.bincount(pieces, areas)
    main = pieces == piece_areas.argmax()
    if main.all() or piece_areas.max() < 0.25 * areas.sum():  # one piece, or nothing but loose fragments
        return np.ones(len(areas), bool)
    distances = np.linalg.norm(centroids - areas[main] @ centroids[main] / piece_areas.max(), axis=1)
    near = np.bincount(pieces, areas * distances) < distances[main].max() * piece_areas
    return main | (near & (piece_areas > 0.1 * piece_areas.max()))[pieces]


@numba.njit(cache=True, nogil=True)
def _first_equal(rows: np.ndarray) -> np.ndarray:
    """For each of the (n, 3) float64 rows, the index of the first row equal to it, by hashing."""
    bits = (rows + 0.0).view(np.uint64)  # the sum turns -0 into 0
    slots = np.full(1 << int(np.log2(len(rows)) + 2), -1, np.int32)
    firsts = np.empty(len(rows), np.int64)
    for row in range(len(rows)):
        mixed = np.uint64(0)
        for axis in range(3):
            mixed = (mixed ^ bits[row, axis]) * np.uint64(0x9E3779B97F4A7C15)
            mixed ^= mixed >> np.uint64(32)
        slot = np.int64(mixed * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)) & (len(slots) - 1)
        while slots[slot] >= 0 and _differ(bits[slots[slot]], bits[row]):
            slot = (slot + 1) & (len(slots) - 1)
        if slots[slot] < 0:
            slots[slot] = row
        firsts[row] = slots[slot]
    return firsts


@numba.njit(cache=True)
def _differ(first: np.ndarray, second: np.ndarray) -> bool:
    return first[0] != second[0] or first[1] != second[1] or first[2] != second[2]


@numba.njit(cache=True, nogil=True)
def _pieces(corners: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """A number for each face's connected piece. SciPy's takes longer to set up than a crown takes to read."""
    parents = np.arange(corners.size)
    for face in np.flatnonzero(areas):
        for corner in (1, 2):
            first, second = _root(parents, corners[face, 0]), _root(parents, corners[face, corner])
            parents[max(first, second)] = min(first, second)
    return np.array([_root(parents, corner) for corner in corners[:, 0]])


@numba.njit(cache=True)
def _root(parents: np.ndarray, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node
