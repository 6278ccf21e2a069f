"""NRRD and MetaImage, through ITK, once their text headers are known to be safe and complete."""

import re
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from raydent.errors import Reason, ScanError
from raydent.implants.reading.guards import check_shape, checked_start
from raydent.implants.reading.stored_volume import StoredVolume, spatial_shape

_LONGEST_HEADER_BYTES = 2**20


def read_nrrd(path: Path) -> StoredVolume:
    header = _header(path, end=rb"\r?\n\r?\n|\Z")
    for name in re.findall(r"(?im)^data ?file: *(.*?)\s*$", header):
        _data_file(path, name)
    spacing = re.search(r"(?im)^(?:space ?directions|spacings): (.*)", header)
    return _read(
        path,
        "NrrdImageIO",
        has_spacing=spacing is not None and not re.search("(?i)nan|none", spacing[1]),
        is_oriented=bool(re.search(r"(?im)^space: ", header)),
    )


def read_metaimage(path: Path) -> StoredVolume:
    header = _header(path, end=rb"ElementDataFile.*\n?")
    name = re.findall(r"ElementDataFile\s*[=:]\s*(.*?)\s*$", header)[0]
    if name.upper() != "LOCAL":
        _data_file(path, name)
    return _read(
        path,
        "MetaImageIO",
        has_spacing=bool(re.search(r"(?m)^\s*Element(Spacing|Size)\s*[=:]", header)),
        is_oriented=bool(re.search(r"(?m)^\s*(TransformMatrix|Orientation|Rotation)\s*[=:]", header)),
    )


def _header(path: Path, *, end: bytes) -> str:
    start = checked_start(path, _LONGEST_HEADER_BYTES)
    match = re.search(end, start)
    if match is None or match.end() == _LONGEST_HEADER_BYTES:
        raise ValueError("the header has no end")
    return start[: match.end()].decode(errors="surrogateescape")


def _data_file(path: Path, name: str) -> Path:
    """A header must not make us read some other patient's file, or any other on the machine."""
    name = name.removeprefix("./")
    if re.search(r"[/\\%]|^LIST|^[-~]$", name):
        raise ScanError(Reason.UNREADABLE, f"{path.name} may only name one data file, in its own folder")
    if not path.with_name(name).is_file():
        raise ScanError(Reason.UNREADABLE, f"the data file that {path.name} names is not in its folder")
    checked_start(path.with_name(name))
    return path.with_name(name)


def _read(path: Path, image_io: str, *, has_spacing: bool, is_oriented: bool) -> StoredVolume:
    reader = sitk.ImageFileReader()
    reader.SetImageIO(image_io)
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    shape = spatial_shape(reader.GetSize(), path.name)
    if reader.GetNumberOfComponents() != 1:
        raise ScanError(
            Reason.NOT_CBCT, f"{path.name} holds colours or vectors, not the grey values of a CBCT"
        )
    check_shape(shape, path.name)
    image = reader.Execute()

    dimensions, used = image.GetDimension(), min(image.GetDimension(), 3)
    stored_steps = np.reshape(image.GetDirection(), (dimensions, dimensions)) * image.GetSpacing()
    steps, origin = np.eye(3), np.zeros(3)
    steps[:used, :used], origin[:used] = stored_steps[:used, :used], image.GetOrigin()[:used]
    voxels = sitk.GetArrayFromImage(image).reshape(shape[::-1])
    return StoredVolume(voxels, steps, origin, has_spacing, is_oriented)
