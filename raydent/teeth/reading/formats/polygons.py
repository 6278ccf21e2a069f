"""Splitting polygons and triangle strips into triangles."""

from enum import IntEnum

import numpy as np

from raydent.teeth.reading.formats.checks import Damaged, check_count, check_unpacked_size

_NUMBERS_PER_TRIANGLE = 8  # its corners, and the indices that are used to find them


class Cell(IntEnum):
    """How a list of corners is to be read."""

    POLYGON = 0
    STRIP = 1
    """Every three consecutive corners are a triangle."""
    NO_SURFACE = 2
    """Points or a line."""


def triangulate(
    corners: np.ndarray,
    sizes: np.ndarray,
    cell_arrays: dict[str, np.ndarray],
    *,
    kinds: np.ndarray | Cell = Cell.POLYGON,
    file_bytes: int,
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Split cells into (m, 3) int64 triangles, in order, and give each triangle its cell's values.

    Args:
        corners: The vertex indices of all cells, one cell after another.
        sizes: (cells,) the number of corners of each cell.
        cell_arrays: (cells,) values, by name.
        kinds: The `Cell` kind of each cell, or of all.
        file_bytes: The size of the file, which limits the number of triangles.

    >>> faces, arrays = triangulate(np.arange(4), np.array([4]), {"label": np.array([11])}, file_bytes=99)
    >>> faces.tolist(), arrays["label"].tolist()
    ([[0, 1, 2], [0, 2, 3]], [11, 11])
    """
    if sizes.sum() != len(corners) or any(len(values) != len(sizes) for values in cell_arrays.values()):
        raise Damaged("its lists of faces differ in length")
    if np.all(sizes == 3) and np.all(kinds != Cell.NO_SURFACE):
        return corners.astype(np.int64).reshape(-1, 3), cell_arrays

    kinds = np.broadcast_to(kinds, sizes.shape)
    if np.any(sizes[kinds == Cell.POLYGON] < 3):
        raise Damaged("a face has fewer than three corners")
    counts = np.where(kinds == Cell.NO_SURFACE, 0, np.maximum(sizes - 2, 0))
    total = int(counts.sum())
    check_count(total, "triangles", file_bytes=file_bytes)
    check_unpacked_size(total * (_NUMBERS_PER_TRIANGLE + len(cell_arrays)), file_bytes=file_bytes)

    cells = np.repeat(np.arange(len(sizes)), counts)
    cell_start = (np.cumsum(sizes) - sizes)[cells]
    step = np.arange(total) - (np.cumsum(counts) - counts)[cells]
    in_strip = kinds[cells] == Cell.STRIP
    # A polygon is a fan from its first corner. In a strip, every other triangle is wound the other way.
    swapped = in_strip * (step % 2)
    first = cell_start + in_strip * step + swapped
    second = cell_start + step + 1 - swapped
    third = cell_start + step + 2
    faces = corners[np.stack([first, second, third], 1)].astype(np.int64)
    return faces, {name: values[cells] for name, values in cell_arrays.items()}


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Join `arange(start, start + length)` for each start and length.

    >>> ranges(np.array([10, 20]), np.array([3, 2])).tolist()
    [10, 11, 12, 20, 21]
    """
    ends = np.cumsum(lengths)
    return np.repeat(starts - (ends - lengths), lengths) + np.arange(lengths.sum())
