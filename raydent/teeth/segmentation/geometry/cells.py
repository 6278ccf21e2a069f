"""A surface as small cells, each the average of the surface in one cube of a grid.

Cells depend on the shape alone, so a mesh of 10,000 faces and one of 3 million look alike to the network.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from raydent.compiled import kernel
from raydent.teeth.crowns.faces import measure_faces

CELL_MM = 0.8
_SAMPLE_MM2 = CELL_MM**2 / 6
WELD_MM = 0.001
_POSITIONS_A_BUCKET = 4
# Steps of a low-discrepancy sequence, which covers a triangle evenly with any number of samples.
_ACROSS, _ALONG = 0.7548776662466927, 0.5698402909980532


class Triangles(NamedTuple):
    """(m,) areas in mm², (m, 3) centroids in mm and (m, 3) unit normals, in float32."""

    areas: np.ndarray
    centroids: np.ndarray
    normals: np.ndarray

    def take(self, rows: np.ndarray) -> "Triangles":
        return Triangles(*(values.take(rows, 0) for values in self))


class Cells(NamedTuple):
    """(n, 3) positions in mm, (n, 3) mean normals, (n,) areas in mm² and (n,) bulges, in float32.

    A mean normal is shorter than 1 where the surface bends. The bulge is the covariance of position and
    normal within the cell, in mm: positive on a cusp and negative in a crease.
    """

    positions: np.ndarray
    normals: np.ndarray
    areas: np.ndarray
    bulges: np.ndarray

    def take(self, chosen: np.ndarray) -> "Cells":
        return Cells(*(values[chosen] for values in self))

    def in_frame(self, origin: np.ndarray, axes: np.ndarray) -> "Cells":
        """Express the cells from `origin`, along the columns of (3, 3) `axes`."""
        axes = axes.astype(np.float32)
        positions = (self.positions - origin.astype(np.float32)) @ axes
        return self._replace(positions=positions, normals=self.normals @ axes)


class Sampling(NamedTuple):
    cells: Cells
    cell_of_face: np.ndarray
    """(m,): the cell that holds each face's centroid."""
    face_of_cell: np.ndarray
    """(n,): the face nearest to the middle of each cell."""


def measure(vertices: np.ndarray, faces: np.ndarray) -> Triangles:
    return Triangles(*(values.astype(np.float32) for values in measure_faces(vertices, faces)))


def sample_cells(vertices: np.ndarray, faces: np.ndarray, triangles: Triangles) -> Sampling:
    """Average a mesh in cubes of `CELL_MM`. Every face must have some area."""
    counts = np.ceil(triangles.areas / _SAMPLE_MM2).astype(np.int32)
    positions, face_of_sample = _spread_samples(vertices, faces, triangles.centroids, counts)
    samples = Cells(
        positions,
        triangles.normals.take(face_of_sample, 0),
        (triangles.areas / counts.astype(np.float32))[face_of_sample],
        np.zeros(len(positions), np.float32),
    )
    cells, cell_of_sample = coarsen(samples, CELL_MM)
    central = _central_members(positions, cell_of_sample, cells.positions)
    return Sampling(cells, cell_of_sample[np.cumsum(counts) - counts], face_of_sample[central])


def coarsen(cells: Cells, size_mm: float) -> tuple[Cells, np.ndarray]:
    """Merge cells into cubes of `size_mm`. Also returns the merged cell that each one went into."""
    parents, count = cube_numbers(cells.positions, size_mm)
    return Cells(*_merge(*cells, parents, count)), parents


def join_cells(parts: Sequence[Cells]) -> Cells:
    return Cells(*map(np.concatenate, zip(*parts, strict=True)))


def group_means(values: np.ndarray, weights: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """Return (count, k): the weighted mean of the (n, k) values in each group, or 0 for an empty group.

    >>> group_means(np.array([[1.0], [4.0], [7.0]]), np.array([2.0, 1.0, 1.0]), np.array([0, 0, 1]), 2)
    array([[2.],
           [7.]], dtype=float32)
    """
    sums = np.stack([np.bincount(groups, weights * column, count) for column in values.T], 1)
    totals = np.bincount(groups, weights, count)
    return (sums / np.maximum(totals, 1e-12)[:, None]).astype(np.float32)


@kernel()
def cube_numbers(positions: np.ndarray, size_mm: float) -> tuple[np.ndarray, int]:
    """Number the occupied cubes of a grid from 0 up. Returns each position's cube, and how many there are."""
    # Each bucket of a grid that wraps round heads a linked list of cubes. Unlike a hash, that keeps
    # near cubes near in memory.
    side = 32
    while _POSITIONS_A_BUCKET * side**3 < len(positions):
        side *= 2
    heads = np.full((side, side, side), -1, np.int32)
    links = np.empty(len(positions), np.int32)
    keys = np.empty(len(positions), np.int64)
    numbers = np.empty(len(positions), np.int32)
    scale = np.float32(1 / size_mm)
    count = 0
    for index in range(len(positions)):
        x = np.int64(np.floor(positions[index, 0] * scale))
        y = np.int64(np.floor(positions[index, 1] * scale))
        z = np.int64(np.floor(positions[index, 2] * scale))
        key = (x << 42) + (y << 21) + z
        bucket = (x & (side - 1), y & (side - 1), z & (side - 1))
        cube = heads[bucket]
        while cube >= 0 and keys[cube] != key:
            cube = links[cube]
        if cube < 0:
            cube = count
            keys[cube] = key
            links[cube] = heads[bucket]
            heads[bucket] = cube
            count += 1
        numbers[index] = cube
    return numbers, count


@kernel(fastmath=True)
def _spread_samples(
    vertices: np.ndarray, faces: np.ndarray, centroids: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return `counts` points on each face, of which the first is its centroid; and each point's face."""
    positions = np.empty((counts.sum(), 3), np.float32)
    face_of_sample = np.empty(len(positions), np.int32)
    sample = 0
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        for axis in range(3):
            positions[sample, axis] = centroids[face, axis]
        face_of_sample[sample] = face
        sample += 1
        for index in range(1, counts[face]):
            across = 0.3 + _ACROSS * index
            across = np.sqrt(across - np.floor(across))
            along = 0.3 + _ALONG * index
            along -= np.floor(along)
            for axis in range(3):
                on_edge = vertices[b, axis] * (1 - along) + vertices[c, axis] * along
                positions[sample, axis] = vertices[a, axis] * (1 - across) + on_edge * across
            face_of_sample[sample] = face
            sample += 1
    return positions, face_of_sample


@kernel(fastmath=True)
def _merge(
    positions: np.ndarray,
    normals: np.ndarray,
    areas: np.ndarray,
    bulges: np.ndarray,
    parents: np.ndarray,
    count: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    sums = np.zeros((count, 8))  # position, normal, area, and position times normal
    for index in range(len(parents)):
        parent = parents[index]
        area = np.float64(areas[index])
        product = np.float64(bulges[index])
        for axis in range(3):
            sums[parent, axis] += area * positions[index, axis]
            sums[parent, 3 + axis] += area * normals[index, axis]
            product += np.float64(positions[index, axis]) * normals[index, axis]
        sums[parent, 6] += area
        sums[parent, 7] += area * product
    merged_positions = np.empty((count, 3), np.float32)
    merged_normals = np.empty((count, 3), np.float32)
    merged_bulges = np.empty(count, np.float32)
    for parent in range(count):
        area = sums[parent, 6]
        bulge = sums[parent, 7] / area
        for axis in range(3):
            merged_positions[parent, axis] = sums[parent, axis] / area
            merged_normals[parent, axis] = sums[parent, 3 + axis] / area
            bulge -= sums[parent, axis] * sums[parent, 3 + axis] / area**2
        merged_bulges[parent] = bulge
    return merged_positions, merged_normals, sums[:, 6].astype(np.float32), merged_bulges


@kernel(fastmath=True)
def _central_members(positions: np.ndarray, parents: np.ndarray, middles: np.ndarray) -> np.ndarray:
    central = np.zeros(len(middles), np.int32)
    least = np.full(len(middles), 1e30, np.float32)
    for index in range(len(positions)):
        parent = parents[index]
        squared = np.float32(0)
        for axis in range(3):
            squared += (positions[index, axis] - middles[parent, axis]) ** 2
        if squared < least[parent]:
            least[parent] = squared
            central[parent] = index
    return central
