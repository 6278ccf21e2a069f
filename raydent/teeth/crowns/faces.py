"""What a crown's faces are, found in one pass: their areas, centroids, normals and connected pieces."""

from typing import NamedTuple

import numpy as np

from raydent.compiled import kernel

_NO_AREA_MM2 = 1e-16
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Faces(NamedTuple):
    areas: np.ndarray
    """0 for a face that repeats another."""
    centroids: np.ndarray
    normals: np.ndarray
    pieces: np.ndarray
    """A number for each face's connected piece."""


def survey(vertices: np.ndarray, faces: np.ndarray) -> Faces:
    """Of (n, 3) float64 `vertices` and (m, 3) int64 `faces`."""
    # Joined by position, not by index, so that an STL gives the same as an indexed mesh.
    corners, count = _welded(vertices.view(np.uint64), faces)
    areas, centroids, normals = _measure(vertices, faces)
    _clear_repeats(corners, areas)
    return Faces(areas, centroids, normals, _pieces(corners, count, areas))


@kernel(error_model="numpy")
def _measure(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    areas, centroids, normals = np.empty(len(faces)), np.empty((len(faces), 3)), np.empty((len(faces), 3))
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        for axis in range(3):
            i, j = (axis + 1) % 3, (axis + 2) % 3
            normals[face, axis] = (vertices[b, i] - vertices[a, i]) * (vertices[c, j] - vertices[a, j]) - (
                vertices[b, j] - vertices[a, j]
            ) * (vertices[c, i] - vertices[a, i])
            centroids[face, axis] = (vertices[a, axis] + vertices[b, axis] + vertices[c, axis]) * (1 / 3)
        length = np.sqrt(normals[face, 0] ** 2 + normals[face, 1] ** 2 + normals[face, 2] ** 2)
        areas[face] = length / 2 if length / 2 > _NO_AREA_MM2 else 0
        scale = 1 / max(length, 1e-300)
        for axis in range(3):
            normals[face, axis] *= scale
    return areas, centroids, normals


@kernel()
def _welded(bits: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, int]:
    """The faces, with one number from 0 up for each distinct position; and how many those are."""
    slots, rows = _table(min(faces.size, len(bits)))
    numbers, corners, count = np.full(len(bits), -1, np.int32), np.empty(faces.shape, np.int32), 0
    for face in range(len(faces)):
        for corner in range(3):
            vertex = faces[face, corner]
            if numbers[vertex] < 0:
                numbers[vertex] = _number(
                    slots, rows, count, bits[vertex, 0], bits[vertex, 1], bits[vertex, 2]
                )
                count += numbers[vertex] == count
            corners[face, corner] = numbers[vertex]
    return corners, count


@kernel()
def _clear_repeats(corners: np.ndarray, areas: np.ndarray) -> None:
    (slots, rows), count = _table(len(corners)), 0
    for face in range(len(corners)):
        a, b, c = corners[face, 0], corners[face, 1], corners[face, 2]
        is_new = _number(slots, rows, count, min(a, b, c), max(a, b, c), a + b + c) == count
        areas[face] *= is_new
        count += is_new


@kernel()
def _table(most: int) -> tuple[np.ndarray, np.ndarray]:
    return np.full(1 << int(np.log2(most + 1) + 2), -1, np.int32), np.empty((most, 3), np.uint64)


@kernel(inline="always")
def _number(slots: np.ndarray, rows: np.ndarray, count: int, first: int, second: int, third: int) -> int:
    """Look three integers up in a hash table of `count` rows. New ones are added, and get the number `count`."""
    a, b, c, half = np.uint64(first), np.uint64(second), np.uint64(third), np.uint64(32)
    mixed = (a ^ a >> half) * _MIXER
    mixed = (mixed ^ mixed >> half ^ b ^ b >> half) * _MIXER
    mixed = (mixed ^ mixed >> half ^ c ^ c >> half) * _MIXER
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
    """By union-find. SciPy's takes longer to set up than a crown takes to read."""
    parents, pieces = np.arange(count), np.empty(len(corners), np.int64)
    for face in range(len(corners)):
        if areas[face]:
            a, b, c = (
                _root(parents, corners[face, 0]),
                _root(parents, corners[face, 1]),
                _root(parents, corners[face, 2]),
            )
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
