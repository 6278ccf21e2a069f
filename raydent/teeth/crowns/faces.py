"""Measuring a mesh's faces: their areas, centroids, normals and connected pieces."""

from typing import NamedTuple

import numpy as np

from raydent.compiled import kernel

_NO_AREA_MM2 = 1e-16  # under this, a normal is only rounding error
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 / the golden ratio, as in Fibonacci hashing


class Faces(NamedTuple):
    """The measures of m faces."""

    areas: np.ndarray
    """(m,) square millimetres; 0 for a face that repeats another."""
    centroids: np.ndarray
    """(m, 3) millimetres."""
    normals: np.ndarray
    """(m, 3) unit vectors, by the right-hand rule."""
    pieces: np.ndarray
    """(m,) numbers, equal for faces that are connected through their corners."""


def survey(vertices: np.ndarray, faces: np.ndarray) -> Faces:
    """Measure (m, 3) int64 `faces`, whose (n, 3) `vertices` come from `in_millimetres`.

    >>> vertices = np.array([[0.0, 0, 0], [2, 0, 0], [0, 3, 0]])
    >>> survey(vertices, np.array([[0, 1, 2], [1, 2, 0]])).areas.tolist()
    [3.0, 0.0]
    """
    # Joined by position, not by index, so that an STL gives the same as an indexed mesh.
    corners, count = _welded(vertices.view(np.uint64), faces)
    areas, centroids, normals = measure_faces(vertices, faces)
    clear_repeats(corners, areas)
    return Faces(areas, centroids, normals, _pieces(corners, count, areas))


@kernel(error_model="numpy")
def measure_faces(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the faces' areas, centroids and unit normals."""
    areas = np.empty(len(faces))
    centroids = np.empty((len(faces), 3))
    normals = np.empty((len(faces), 3))
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        for axis in range(3):
            i, j = (axis + 1) % 3, (axis + 2) % 3
            ab_i, ab_j = vertices[b, i] - vertices[a, i], vertices[b, j] - vertices[a, j]
            ac_i, ac_j = vertices[c, i] - vertices[a, i], vertices[c, j] - vertices[a, j]
            normals[face, axis] = ab_i * ac_j - ab_j * ac_i
            centroids[face, axis] = (vertices[a, axis] + vertices[b, axis] + vertices[c, axis]) * (1 / 3)
        length = np.sqrt(normals[face, 0] ** 2 + normals[face, 1] ** 2 + normals[face, 2] ** 2)
        areas[face] = length / 2 if length / 2 > _NO_AREA_MM2 else 0
        scale = 1 / max(length, 1e-300)
        for axis in range(3):
            normals[face, axis] *= scale
    return areas, centroids, normals


@kernel()
def _welded(bits: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, int]:
    """Number the distinct positions from 0, by their bits. Return the faces in those numbers, and their count."""
    slots, rows = _hash_table(min(faces.size, len(bits)))
    numbers = np.full(len(bits), -1, np.int32)
    corners = np.empty(faces.shape, np.int32)
    count = 0
    for face in range(len(faces)):
        for corner in range(3):
            vertex = faces[face, corner]
            if numbers[vertex] < 0:
                numbers[vertex] = _find_or_add(
                    slots, rows, count, bits[vertex, 0], bits[vertex, 1], bits[vertex, 2]
                )
                count += numbers[vertex] == count
            corners[face, corner] = numbers[vertex]
    return corners, count


@kernel()
def clear_repeats(corners: np.ndarray, areas: np.ndarray) -> None:
    """Set the area to 0 for each face that has the same three corners as an earlier one, in any order."""
    # Each vertex heads a linked list of the faces whose middle corner it is. That stays in the cache, as a hash
    # table does not, and the hub of a large fan is seldom a middle corner.
    heads = np.full(corners.max() + 1 if len(corners) else 0, -1, np.int32)
    links = np.empty(len(corners), np.int32)
    keys = np.empty(len(corners), np.int64)
    for face in range(len(corners)):
        a, b, c = np.int64(corners[face, 0]), np.int64(corners[face, 1]), np.int64(corners[face, 2])
        low = min(a, b, c)
        high = max(a, b, c)
        middle = a + b + c - low - high
        keys[face] = (low << 32) | high
        other = heads[middle]
        while other >= 0 and keys[other] != keys[face]:
            other = links[other]
        if other >= 0:
            areas[face] = 0
        else:
            links[face] = heads[middle]
            heads[middle] = face


@kernel()
def _hash_table(most: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the slots and rows of an empty table for `most` keys. Its slots stay under half full."""
    slots = np.full(1 << int(np.log2(most + 1) + 2), -1, np.int32)
    return slots, np.empty((most, 3), np.uint64)


@kernel(inline="always")
def _find_or_add(slots: np.ndarray, rows: np.ndarray, count: int, first: int, second: int, third: int) -> int:
    """Return the row of a key of three integers, in a table of `count` rows. A new key is added as row `count`."""
    a, b, c = np.uint64(first), np.uint64(second), np.uint64(third)
    half = np.uint64(32)
    mixed = (a ^ (a >> half)) * _MIXER
    mixed = (mixed ^ (mixed >> half) ^ b ^ (b >> half)) * _MIXER
    mixed = (mixed ^ (mixed >> half) ^ c ^ (c >> half)) * _MIXER
    slot = np.int64(mixed >> half) & (len(slots) - 1)
    row = slots[slot]
    while row >= 0 and not ((rows[row, 0] == a) & (rows[row, 1] == b) & (rows[row, 2] == c)):
        slot = (slot + 1) & (len(slots) - 1)
        row = slots[slot]
    if row < 0:
        slots[slot] = row = count
        rows[row, 0], rows[row, 1], rows[row, 2] = a, b, c
    return row


@kernel()
def _pieces(corners: np.ndarray, count: int, areas: np.ndarray) -> np.ndarray:
    """Number each face's connected piece, by union-find. SciPy's takes longer to set up than a crown takes to read."""
    parents = np.arange(count)
    pieces = np.empty(len(corners), np.int64)
    for face in range(len(corners)):
        if areas[face]:
            a = _root(parents, corners[face, 0])
            b = _root(parents, corners[face, 1])
            c = _root(parents, corners[face, 2])
            parents[a] = parents[b] = parents[c] = min(a, b, c)
    for face in range(len(corners)):
        pieces[face] = _root(parents, corners[face, 0])
    return pieces


@kernel(inline="always")
def _root(parents: np.ndarray, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node
