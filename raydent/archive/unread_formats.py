"""Formats that may hold scans, but that raydent does not read. Each such file gets a row that says what to do."""

from raydent.archive.listing import File
from raydent.archive.sources import Problem, printable, suffix_of
from raydent.errors import Reason

_UNPACK = "unpack it, or pack it again as a ZIP"
_EXPORT = "export it as STL, PLY or OBJ"
_FORMATS = {
    "7z": ("a 7-Zip archive", _UNPACK),
    "rar": ("a RAR archive", _UNPACK),
    "iso": ("a disc image", _UNPACK),
    **dict.fromkeys(["tar", "tgz"], ("a tar archive", _UNPACK)),
    **dict.fromkeys(["gz", "bz2", "xz"], ("a compressed file", _UNPACK)),
    **dict.fromkeys(["glb", "gltf"], ("a glTF model", _EXPORT)),
    **dict.fromkeys(["3ox", "3oxz"], ("a 3Shape order", _EXPORT)),
    "3mf": ("a 3MF model", _EXPORT),
    "ctm": ("an OpenCTM mesh", _EXPORT),
    "dae": ("a COLLADA model", _EXPORT),
    "drc": ("a Draco mesh", _EXPORT),
    "dxd": ("a Dentsply Sirona scan", _EXPORT),
    "fbx": ("an FBX model", _EXPORT),
    "wrl": ("a VRML model", _EXPORT),
}
SUFFIXES = frozenset(_FORMATS)


def problem_of(file: File) -> Problem:
    """Say what a file with one of `SUFFIXES` is, and how to make it readable.

    >>> problem_of(File("p1/scans.7z", 1, "")).message
    'scans.7z is a 7-Zip archive, which is not read; unpack it, or pack it again as a ZIP'
    """
    name, advice = _FORMATS[suffix_of(file)]
    return Problem(Reason.UNREAD_FORMAT, printable(f"{file.name} is {name}, which is not read; {advice}"))
