"""Reading a mesh file of any format. No reader merges, splits or reorders vertices, since labels follow them."""

from dataclasses import replace
from pathlib import Path

from raydent.archive.fingerprint import fingerprint
from raydent.errors import Reason, ScanError
from raydent.teeth.mesh import MAX_FILE_BYTES, Mesh
from raydent.teeth.reading.formats.checks import Damaged, check_count
from raydent.teeth.reading.formats.obj import read_obj
from raydent.teeth.reading.formats.off import read_off
from raydent.teeth.reading.formats.ply import read_ply
from raydent.teeth.reading.formats.stl import read_stl

_LARGEST_COORDINATE = 1e9  # a kilometre, even in micrometres
_SLICER_RAS_COMMENT = b"SPACE=RAS"


def read_mesh(path: Path) -> Mesh:
    """Read an STL, PLY, OBJ, OFF, VTP or VTK file, by its suffix. Raise `ScanError` if it is no sound mesh."""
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
        # Only our own wording is passed on: a parser's may quote the header, which may name the patient.
        cause = f": {error}" if isinstance(error, Damaged) else ""
        raise ScanError(Reason.UNREADABLE, f"it is truncated, damaged or not {format_name}{cause}") from None
    check_count(len(mesh.faces), "faces", file_bytes=size)
    check_mesh(mesh)
    is_ras = mesh.is_ras or _SLICER_RAS_COMMENT in content[:1024]
    return replace(mesh, fingerprint=fingerprint(content), is_ras=is_ras)


def check_mesh(mesh: Mesh) -> None:
    """Raise `ScanError` unless the mesh has faces, which name its vertices, whose coordinates are finite."""
    if not len(mesh.faces):
        raise ScanError(Reason.UNREADABLE, "it has no faces: it is truncated, or a point cloud")
    if mesh.faces.min() < 0 or mesh.faces.max() >= len(mesh.vertices):
        raise ScanError(Reason.UNREADABLE, f"a face names a vertex beyond its {len(mesh.vertices):,}")
    if not -_LARGEST_COORDINATE < mesh.vertices.min() <= mesh.vertices.max() < _LARGEST_COORDINATE:
        raise ScanError(Reason.BAD_COORDINATES, "it has NaN, infinite or absurdly large coordinates")


def _read_vtk(content: bytes) -> Mesh:
    from raydent.teeth.reading.formats.vtk import read_vtk

    return read_vtk(content)


_READERS = {
    "STL": read_stl,
    "OBJ": read_obj,
    "PLY": read_ply,
    "OFF": read_off,
    "VTP": _read_vtk,
    "VTK": _read_vtk,
}
