"""STL, binary or text. It has no shared vertices: each face has three of its own."""

import re
from codecs import BOM_UTF8

import numpy as np

from raydent.teeth.mesh import Mesh
from raydent.teeth.reading.formats.checks import MAX_TRAILER_BYTES, Damaged, check_count

_TITLE_BYTES = 80
_HEADER_BYTES = _TITLE_BYTES + 4  # the title, then the number of faces
_FACE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
_MAX_TRAILING_FACES = MAX_TRAILER_BYTES // _FACE.itemsize


def read_stl(content: bytes) -> Mesh:
    """Read an STL file of m faces as a mesh of 3m vertices."""
    corners = _text_corners(content) if _is_text(content) else _binary_corners(content)
    return Mesh(corners.reshape(-1, 3), np.arange(corners.size // 3).reshape(-1, 3))


def _is_text(content: bytes) -> bool:
    """A binary file may start with `solid` too, but only it has zero bytes."""
    start = content[:1024]
    return start.removeprefix(BOM_UTF8).lstrip().lower().startswith(b"solid") and b"\0" not in start


def _text_corners(content: bytes) -> np.ndarray:
    content = content.lower()
    if b"endsolid" not in content[-MAX_TRAILER_BYTES:]:
        raise Damaged("it does not end with `endsolid`")
    coordinates = re.findall(rb"vertex([ \t][^\r\n]*)", content)
    return np.fromstring(b" ".join(coordinates), dtype=float, sep=" ")


def _binary_corners(content: bytes) -> np.ndarray:
    claimed = int.from_bytes(content[_TITLE_BYTES:_HEADER_BYTES], "little")
    check_count(claimed, "faces", file_bytes=len(content))
    held = max(0, len(content) - _HEADER_BYTES) // _FACE.itemsize
    if not claimed <= held <= claimed + _MAX_TRAILING_FACES:
        raise Damaged(f"its header claims {claimed:,} faces and it holds {held:,}")
    return np.frombuffer(content, _FACE, claimed, _HEADER_BYTES)["corners"]
