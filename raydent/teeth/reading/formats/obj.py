"""Wavefront OBJ. Libraries split its vertices by normal, texture and group, which loses their order."""

from codecs import BOM_UTF8

import numpy as np

from raydent.teeth.mesh import Mesh
from raydent.teeth.reading.formats.checks import Damaged
from raydent.teeth.reading.formats.polygons import ranges, triangulate
from raydent.teeth.reading.formats.words import Words

# OBJ states no counts. A file that was cut short shows only by an unfinished line and by unused vertices.
_LEAST_USED_SHARE = 0.98


def read_obj(content: bytes) -> Mesh:
    r"""Read the `v` and `f` lines of an OBJ file, in their order. Other lines are ignored.

    >>> read_obj(b"v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1//1 2//1 -1//1\n").faces.tolist()
    [[0, 1, 2]]
    """
    content = content.removeprefix(BOM_UTF8)
    words = Words(content)
    keywords = words.letters(words.line_starts)
    is_vertex = keywords == ord("v")
    is_face = keywords == ord("f")
    if np.any(words.line_lengths[is_vertex] < 4):
        raise Damaged("a vertex has fewer than three coordinates")
    vertices = words.positions(words.line_starts[is_vertex] + 1)

    sizes = words.line_lengths[is_face] - 1
    corners = words.numbers(ranges(words.line_starts[is_face] + 1, sizes), np.int64)
    if not corners.all():
        raise Damaged("a face names vertex 0")
    if np.any(corners < 0):  # these count back from the last vertex before their line
        vertices_before = np.repeat(np.cumsum(is_vertex)[is_face], sizes)
        corners = np.where(corners < 0, corners + 1 + vertices_before, corners)

    if _ends_within_a_line(content) and len(np.unique(corners)) < _LEAST_USED_SHARE * len(vertices):
        raise Damaged("its last line has no line break, and many of its vertices are in no face")
    faces, _ = triangulate(corners - 1, sizes, {}, file_bytes=len(content))
    return Mesh(vertices, faces)


def _ends_within_a_line(content: bytes) -> bool:
    return not content.endswith((b"\n", b"\r", b" ", b"\t"))
