"""One reader a mesh format. None merges, splits or reorders vertices, because labels follow their order."""

import io
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from raydent.archive.fingerprint import fingerprint
from raydent.errors import Reason, ScanError
from raydent.teeth.mesh import MAX_FILE_BYTES, Mesh, check_claim, fan_triangles

_STL_FACE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
_STL_HEADER_BYTES = 84


def read_mesh(path: Path) -> Mesh:
    size = path.stat().st_size
    if size > MAX_FILE_BYTES:
        raise ScanError(
            Reason.TOO_LARGE, f"it has {size:,} bytes; the limit for a mesh is {MAX_FILE_BYTES:,}"
        )
    if not size:
        raise ScanError(Reason.EMPTY_FILE, "the file is empty")
    content = path.read_bytes()
    if content.startswith(b"version https://git-lfs"):
        raise ScanError(Reason.LFS_POINTER, "it is a Git LFS pointer, not the scan; run `git lfs pull`")

    format_name = path.suffix[1:].upper()
    try:
        mesh = _READERS[format_name](content)
    except (ScanError, MemoryError, ImportError):
        raise
    except Exception as error:  # parsers raise all kinds on damaged input
        # Only our own wording is passed on: a parser's may quote the header.
        cause = f": {error}" if isinstance(error, Damaged) else ""
        raise ScanError(Reason.UNREADABLE, f"it is truncated, damaged or not {format_name}{cause}") from None
    _check(mesh, size)
    return replace(mesh, fingerprint=fingerprint(content), is_ras=b"SPACE=RAS" in content[:1024])


class Damaged(ValueError):
    """A fault in the file that we can name."""


def _check(mesh: Mesh, file_bytes: int) -> None:
    check_claim(len(mesh.faces), "faces", file_bytes=file_bytes)
    if not len(mesh.faces):
        raise ScanError(Reason.UNREADABLE, "it has no faces: it is truncated, or a point cloud")
    if mesh.faces.min() < 0 or mesh.faces.max() >= len(mesh.vertices):
        raise ScanError(Reason.UNREADABLE, f"a face names a vertex beyond its {len(mesh.vertices):,}")
    if not -1e9 < mesh.vertices.min() <= mesh.vertices.max() < 1e9:
        raise ScanError(Reason.BAD_COORDINATES, "it has NaN, infinite or absurdly large coordinates")


def _numbers(lines: list[bytes], dtype: type) -> np.ndarray:
    return np.fromstring(b" ".join(lines), dtype=dtype, sep=" ")


def _stl(content: bytes) -> Mesh:
    # Binary files may start with "solid" too, but no text has a zero byte.
    if content.lstrip(b"\xef\xbb\xbf \t\r\n")[:5].lower() == b"solid" and b"\0" not in content[:1024]:
        content = content.lower()
        if b"endsolid" not in content[-1024:]:
            raise Damaged("it does not end with `endsolid`")
        corners = _numbers(re.findall(rb"vertex([ \t][^\r\n]*)", content), float)
    else:
        claimed = int.from_bytes(content[80:_STL_HEADER_BYTES], "little")
        check_claim(claimed, "faces", file_bytes=len(content))
        held = max(0, len(content) - _STL_HEADER_BYTES) // _STL_FACE.itemsize
        if not claimed <= held <= claimed + 20:  # some writers append a short trailer
            raise Damaged(f"its header claims {claimed:,} faces and it holds {held:,}")
        corners = np.frombuffer(content, _STL_FACE, claimed, _STL_HEADER_BYTES)["corners"]
    return Mesh(corners.reshape(-1, 3), np.arange(corners.size // 3).reshape(-1, 3))


def _obj(content: bytes) -> Mesh:
    """The libraries split vertices by normal, texture and group, which loses the order of the `v` lines."""
    text = b"\n" + content.removeprefix(b"\xef\xbb\xbf")
    vertex_lines = re.findall(rb"\n[ \t]*v([ \t]+\S+[ \t]+\S+[ \t]+\S+)", text)
    vertices = _numbers(vertex_lines, float).reshape(len(vertex_lines), 3)
    face_lines = re.findall(rb"\n[ \t]*f([ \t][^\n#]*)", text)
    # No vertex has the number 0, so it can mark where each face ends.
    run = _numbers([re.sub(rb"/\S*", b"", b" 0".join([*face_lines, b""]))], np.int64)
    ends = np.flatnonzero(run == 0)
    if len(ends) != len(face_lines):
        raise Damaged("a face names vertex 0")
    corners, sides = run[run != 0], np.diff(ends, prepend=-1) - 1
    if (corners < 0).any():  # counted back from the last vertex so far
        is_vertex = np.array(re.findall(rb"\n[ \t]*([vf])[ \t]", text)) == b"v"
        corners = np.where(
            corners < 0, corners + 1 + np.repeat(np.cumsum(is_vertex)[~is_vertex], sides), corners
        )
    # OBJ states no counts, so a file cut short shows only in its last line and its unused vertices.
    if not content[-1:].isspace() and np.count_nonzero(np.bincount(corners)) < 0.98 * len(vertices):
        raise Damaged("it stops in the middle of a line")
    return Mesh(vertices, fan_triangles(corners - 1, sides)[0])


def _ply(content: bytes) -> Mesh:
    from trimesh.exchange.ply import load_ply

    header = content[: content.index(b"end_header")]
    claimed = {name.decode(): int(count) for name, count in re.findall(rb"element\s+(\w+)\s+(\d+)", header)}
    for count in claimed.values():
        check_claim(count, "vertices or faces", file_bytes=len(content))
    loaded = load_ply(io.BytesIO(content), fix_texture=False, skip_materials=True)
    vertices, faces = loaded["vertices"], np.asarray(loaded.get("faces", np.empty((0, 3), int)))
    if len(vertices) < claimed["vertex"] or len(faces) < claimed.get("face", 0):
        raise Damaged("it holds fewer vertices or faces than its header claims")
    faces, polygons = fan_triangles(faces.ravel().astype(np.int64), np.full(len(faces), faces.shape[1]))

    def scalars(element: str) -> dict[str, np.ndarray]:
        described = loaded["metadata"]["_ply_raw"].get(element, {"properties": {}})
        names = [
            name for name, kind in described["properties"].items() if "$LIST" not in kind and "," not in kind
        ]
        return {name: np.ravel(described["data"][name]) for name in names}

    # trimesh splits a mixture of polygons itself, and then values per face no longer line up.
    per_face = scalars("face") if len(loaded.get("faces", ())) == claimed.get("face") else {}
    return Mesh(
        vertices, faces, scalars("vertex"), {name: values[polygons] for name, values in per_face.items()}
    )


def _off(content: bytes) -> Mesh:
    from trimesh.exchange.off import load_off

    counts = re.search(rb"OFF\s+(\d+)\s+(\d+)", re.sub(rb"#.*", b"", content[:4096]))
    if counts is None:
        raise Damaged("it has no OFF header")
    check_claim(max(map(int, counts.groups())), "vertices or faces", file_bytes=len(content))
    loaded = load_off(io.BytesIO(content))
    if len(loaded["faces"]) < int(counts[2]):
        raise Damaged("it holds fewer faces than its header claims")
    return Mesh(loaded["vertices"], np.asarray(loaded["faces"], np.int64).reshape(-1, 3))


def _vtk(content: bytes) -> Mesh:
    from raydent.teeth.reading.vtk import read_polydata

    return read_polydata(content)


_READERS = {"STL": _stl, "OBJ": _obj, "PLY": _ply, "OFF": _off, "VTP": _vtk, "VTK": _vtk}
