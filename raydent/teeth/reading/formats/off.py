"""The Object File Format, OFF."""

import re
from codecs import BOM_UTF8

import numpy as np

from raydent.teeth.mesh import Mesh
from raydent.teeth.reading.formats.checks import Damaged, check_count
from raydent.teeth.reading.formats.polygons import ranges, triangulate
from raydent.teeth.reading.formats.words import Words

_SPACE_OR_COMMENTS = rb"(?:\s|#[^\r\n]*+)*+"
# The letters before OFF announce texture coordinates, colours and normals, which follow each position.
_HEADER = re.compile(_SPACE_OR_COMMENTS.join([b"", rb"[STCN]*OFF", rb"(\d++)", rb"(\d++)[^\r\n]*"]))


def read_off(content: bytes) -> Mesh:
    r"""Read a text OFF file, which has a line for each vertex and then a line for each face.

    >>> read_off(b"OFF 3 1 0\n0 0 0\n1 0 0\n0 1 0\n3 0 1 2\n").faces.tolist()
    [[0, 1, 2]]
    """
    content = content.removeprefix(BOM_UTF8)
    header = _HEADER.match(content)
    if header is None:
        raise Damaged("it has no header of a text OFF file")
    vertex_count, face_count = map(int, header.groups())
    check_count(max(vertex_count, face_count), "vertices or faces", file_bytes=len(content))

    words = Words(content, header.end())
    if len(words.line_starts) < vertex_count + face_count:
        raise Damaged("it holds fewer vertices or faces than its header claims")
    vertex_lines = slice(vertex_count)
    face_lines = slice(vertex_count, vertex_count + face_count)
    if np.any(words.line_lengths[vertex_lines] < 3):
        raise Damaged("a vertex has fewer than three coordinates")
    sizes = words.numbers(words.line_starts[face_lines], np.int64)
    if np.any((sizes < 0) | (sizes >= words.line_lengths[face_lines])):
        raise Damaged("a face has fewer corners than it claims")

    corners = words.numbers(ranges(words.line_starts[face_lines] + 1, sizes), np.int64)
    faces, _ = triangulate(corners, sizes, {}, file_bytes=len(content))
    return Mesh(words.positions(words.line_starts[vertex_lines]), faces)
