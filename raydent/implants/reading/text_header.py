"""The few facts in a NRRD or MetaImage header that ITK does not report.

ITK reads the sizes, the geometry and the voxels. But it opens any data file that a header names, it
reports 1 mm for a spacing that is missing, and it ignores units. So those fields are looked up here first.
"""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from raydent.errors import Reason, ScanError
from raydent.implants.reading.geometry import bad_geometry
from raydent.implants.reading.guards import checked_start

Encoding = Literal["raw", "text", "gzip", "zlib"]

_MAX_HEADER_BYTES = 2**20
_NRRD_ENCODINGS: dict[str, Encoding] = {
    "raw": "raw",
    "gz": "gzip",
    "gzip": "gzip",
    "ascii": "text",
    "text": "text",
    "txt": "text",
    "hex": "text",
}
_MM_PER_UNIT = {
    **dict.fromkeys(["mm", "millimeter", "millimetre", "", "?", "unknown", "pixel", "voxel"], 1.0),
    **dict.fromkeys(["cm", "centimeter", "centimetre"], 10.0),
    **dict.fromkeys(["m", "meter", "metre"], 1000.0),
    **dict.fromkeys(["um", "μm", "micron", "micrometer", "micrometre"], 0.001),
    **dict.fromkeys(["in", "inch", "inches"], 25.4),
}
# A path, a numbered pattern of files, a list of files, standard input or a home folder.
_NOT_ONE_LOCAL_FILE = re.compile(r"[/\\%]|^LIST|^[-~]")


@dataclass(frozen=True)
class TextHeader:
    """Where a file's voxels are, how they are encoded, and whether their geometry is recorded."""

    data_file: Path
    """The header's own file, or another in the same folder."""
    data_offset: int
    encoding: Encoding
    has_spacing: bool
    is_oriented: bool
    mm_per_unit: tuple[float, ...]
    """For each of the three axes. ITK takes all lengths for millimetres."""


def nrrd_header(path: Path) -> TextHeader:
    """Look up a NRRD header, which ends at a blank line."""
    text = _header_text(path, end=rb"\r?\n\r?\n|\Z")
    fields = _fields(text)
    encoding = fields["encoding"][0].lower()
    if encoding not in _NRRD_ENCODINGS:
        what = "bzip2 compression" if encoding in ("bz2", "bzip2") else "an encoding"
        raise ScanError(
            Reason.UNREADABLE, f"{path.name} has {what} that raydent does not read; save it as raw or gzip"
        )
    spacing = "".join(fields["spacedirections"] + fields["spacings"])
    is_detached = bool(fields["datafile"])
    data_file = _data_file(path, fields["datafile"]) if is_detached else path
    skipped_lines = int(fields["lineskip"][0]) if fields["lineskip"] else 0
    units = re.findall('"([^"]*)"', "".join(fields["spaceunits"] or fields["units"]))
    return TextHeader(
        data_file=data_file,
        data_offset=_after_lines(data_file, 0 if is_detached else len(text), skipped_lines),
        encoding=_NRRD_ENCODINGS[encoding],
        has_spacing=bool(spacing) and not re.search("(?i)nan|none", spacing),
        is_oriented=bool(fields["space"]),
        mm_per_unit=_mm_per_unit(units, path.name),
    )


def metaimage_header(path: Path) -> TextHeader:
    """Look up a MetaImage header, which ends with its `ElementDataFile` line."""
    text = _header_text(path, end=rb"(?m)^[ \t]*ElementDataFile[ \t]*[=:].*\n?")
    if text.count(b"ElementDataFile") > 1:
        raise _not_one_data_file(path)
    fields = _fields(text)
    encoding: Encoding = "raw"
    if any(map(_is_true, fields["compresseddata"])):
        encoding = "zlib"
    elif not all(map(_is_true, fields["binarydata"])):
        encoding = "text"
    is_detached = fields["elementdatafile"][-1].upper() != "LOCAL"
    return TextHeader(
        data_file=_data_file(path, fields["elementdatafile"]) if is_detached else path,
        data_offset=0 if is_detached else len(text),
        encoding=encoding,
        has_spacing=bool(fields["elementspacing"] or fields["elementsize"]),
        is_oriented=bool(fields["transformmatrix"] or fields["orientation"] or fields["rotation"]),
        mm_per_unit=_mm_per_unit(fields["distanceunits"][:1] * 3, path.name),
    )


def _mm_per_unit(units: list[str], name: str) -> tuple[float, ...]:
    """Convert the names of up to three axes' units. An axis with none is in millimetres.

    >>> _mm_per_unit(["cm", "Microns"], "a.nrrd")
    (10.0, 0.001, 1.0)
    """
    words = [unit.strip().casefold() for unit in [*units, "", "", ""][:3]]
    singular = [word if word in _MM_PER_UNIT else re.sub("(?<=...)s$", "", word) for word in words]
    if not all(word in _MM_PER_UNIT for word in singular):
        raise bad_geometry(name, "its unit of length is not mm, cm, m, um or in")
    return tuple(_MM_PER_UNIT[word] for word in singular)


def _after_lines(path: Path, offset: int, count: int) -> int:
    """Return the position in a file that is `count` lines after `offset`."""
    with path.open("rb") as file:
        file.seek(offset)
        for _ in range(count):
            if not file.readline(_MAX_HEADER_BYTES):
                break
        return file.tell()


def _header_text(path: Path, *, end: bytes) -> bytes:
    start = checked_start(path, _MAX_HEADER_BYTES)
    match = re.search(end, start)
    if match is None or match.end() == _MAX_HEADER_BYTES:
        raise ValueError("the header has no end")
    return start[: match.end()]


def _fields(text: bytes) -> defaultdict[str, list[str]]:
    """Collect the values of `key: value` and `key = value` lines. Keys are lower case, with no spaces."""
    fields = defaultdict(list)
    for line in text.splitlines():
        key, *value = re.split("[=:]", line.decode(errors="surrogateescape"), maxsplit=1)
        if value:
            fields["".join(key.lower().split())].append(value[0].strip())
    return fields


def _is_true(value: str) -> bool:
    return value.startswith(("T", "t", "1"))


def _data_file(path: Path, names: list[str]) -> Path:
    """Return the file that a detached header names. It must not be another patient's, or elsewhere on the disk."""
    name = names[0].removeprefix("./")
    if len(names) > 1 or _NOT_ONE_LOCAL_FILE.search(name):
        raise _not_one_data_file(path)
    data_file = path.with_name(name)
    if not data_file.is_file():
        raise ScanError(Reason.UNREADABLE, f"the data file that {path.name} names is not in its folder")
    checked_start(data_file)
    return data_file


def _not_one_data_file(path: Path) -> ScanError:
    return ScanError(Reason.UNREADABLE, f"{path.name} may only name one data file, in its own folder")
