"""NRRD and MetaImage, through ITK, once their text headers are known to be safe and complete."""

import gzip
import io
import re
import tempfile
import zlib
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from raydent.errors import Reason, ScanError
from raydent.implants.reading.guards import check_shape, checked_start, cut_short
from raydent.implants.reading.stored_volume import StoredVolume, not_grey, spatial_shape

_LONGEST_HEADER_BYTES = 2**20
_CHUNK_BYTES = 2**16


def read_nrrd(path: Path) -> StoredVolume:
    header = _header(path, end=rb"\r?\n\r?\n|\Z")
    data_files = [_data_file(path, name) for name in _fields(header, "data ?file")]
    spacing = "".join(_fields(header, "space ?directions|spacings"))
    image = _read_image(path, data_files, "NrrdImageIO")
    if any(value.lower().startswith("gz") for value in _fields(header, "encoding")):
        # ITK stops short of the CRC at the end of the stream.
        with _open_at_data(path, header, data_files) as file, gzip.open(file) as stream:
            stream.seek(0, io.SEEK_END)
    return _stored(
        image,
        has_spacing=bool(spacing) and not re.search("(?i)nan|none", spacing),
        is_oriented=bool(_fields(header, "space")),
    )


def read_metaimage(path: Path) -> StoredVolume:
    header = _header(path, end=rb"(?m)^[ \t]*ElementDataFile[ \t]*[=:].*\n?")
    name = _fields(header, "ElementDataFile")[-1]
    data_files = [] if name.upper() == "LOCAL" else [_data_file(path, name)]
    image = _read_image(path, data_files, "MetaImageIO")
    if any(value.startswith(("T", "t", "1")) for value in _fields(header, "CompressedData")):
        # ITK returns whatever it could inflate of a damaged stream.
        with _open_at_data(path, header, data_files) as file:
            if _inflated_size(file) < sitk.GetArrayViewFromImage(image).nbytes:
                raise cut_short(path.name)
    return _stored(
        image,
        has_spacing=bool(_fields(header, "ElementSpacing|ElementSize")),
        is_oriented=bool(_fields(header, "TransformMatrix|Orientation|Rotation")),
    )


def _header(path: Path, *, end: bytes) -> bytes:
    start = checked_start(path, _LONGEST_HEADER_BYTES)
    match = re.search(end, start)
    if match is None or match.end() == _LONGEST_HEADER_BYTES:
        raise ValueError("the header has no end")
    return start[: match.end()]


def _fields(header: bytes, names: str) -> list[str]:
    """The value on each line whose key matches `names`."""
    lines = (line.decode(errors="surrogateescape").strip() for line in header.splitlines())
    return [match[1] for line in lines if (match := re.match(rf"(?i)(?:{names})\s*[=:]\s*(.*)", line))]


def _data_file(path: Path, name: str) -> Path:
    """A header must not make us read some other patient's file, or any other on the machine."""
    name = name.removeprefix("./")
    if re.search(r"[/\\%]|^LIST|^[-~]", name):
        raise ScanError(Reason.UNREADABLE, f"{path.name} may only name one data file, in its own folder")
    if not path.with_name(name).is_file():
        raise ScanError(Reason.UNREADABLE, f"the data file that {path.name} names is not in its folder")
    checked_start(path.with_name(name))
    return path.with_name(name)


def _read_image(path: Path, data_files: list[Path], image_io: str) -> sitk.Image:
    """Through links, because SimpleITK aborts the process on a path that is not UTF-8."""
    with tempfile.TemporaryDirectory() as folder:
        for name, target in [("header", path), *((file.name, file) for file in data_files)]:
            Path(folder, name).symlink_to(target.absolute())
        reader = sitk.ImageFileReader()
        reader.SetImageIO(image_io)
        reader.SetFileName(str(Path(folder, "header")))
        reader.ReadImageInformation()
        if reader.GetNumberOfComponents() != 1:
            raise not_grey(path.name)
        check_shape(spatial_shape(reader.GetSize(), path.name), path.name)
        return reader.Execute()


def _open_at_data(path: Path, header: bytes, data_files: list[Path]) -> io.BufferedReader:
    file = (data_files[0] if data_files else path).open("rb")
    file.seek(0 if data_files else len(header))
    return file


def _inflated_size(file: io.BufferedReader) -> int:
    """0 for a stream that does not reach its checksum."""
    stream, size = zlib.decompressobj(wbits=zlib.MAX_WBITS | 32), 0
    while not stream.eof and (chunk := file.read(_CHUNK_BYTES)):
        size += len(stream.decompress(chunk))
    return size if stream.eof else 0


def _stored(image: sitk.Image, *, has_spacing: bool, is_oriented: bool) -> StoredVolume:
    dimensions, used = image.GetDimension(), min(image.GetDimension(), 3)
    stored_steps = np.reshape(image.GetDirection(), (dimensions, dimensions)) * image.GetSpacing()
    steps, origin = np.eye(3), np.zeros(3)
    steps[:used, :used], origin[:used] = stored_steps[:used, :used], image.GetOrigin()[:used]
    voxels = sitk.GetArrayFromImage(image).reshape(-1, image.GetHeight(), image.GetWidth())
    return StoredVolume(voxels, steps, origin, has_spacing, is_oriented)
