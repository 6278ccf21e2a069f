"""Read NRRD and MetaImage with ITK, after checking that the data is as long as the header claims."""

import math
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from raydent.archive import scratch
from raydent.errors import Reason, ScanError
from raydent.implants.reading.compression import ZLIB_OR_GZIP, gunzipped_size, inflated_size
from raydent.implants.reading.guards import check_shape, cut_short
from raydent.implants.reading.stored_volume import StoredVolume, not_grey, spatial_shape
from raydent.implants.reading.text_header import TextHeader, metaimage_header, nrrd_header

# Compressed data may hold more than the voxels, such as another format's header, but ITK may keep it all.
_MAX_SPARE_BYTES = 64 * 2**20


def read_nrrd(path: Path) -> StoredVolume:
    """Read a `.nrrd` file, or a `.nhdr` header and its data file."""
    return _read(path, nrrd_header(path), "NrrdImageIO")


def read_metaimage(path: Path) -> StoredVolume:
    """Read a `.mha` file, or a `.mhd` header and its data file."""
    return _read(path, metaimage_header(path), "MetaImageIO")


def _read(path: Path, header: TextHeader, image_io: str) -> StoredVolume:
    # ITK gets links, because SimpleITK aborts the process on a path that is not UTF-8.
    with scratch.folder() as folder:
        link = folder / "header"
        link.symlink_to(path.absolute())
        if header.data_file != path:
            (folder / header.data_file.name).symlink_to(header.data_file.absolute())
        reader = sitk.ImageFileReader()
        reader.SetImageIO(image_io)
        reader.SetFileName(str(link))
        reader.ReadImageInformation()
        if reader.GetNumberOfComponents() != 1:
            raise not_grey(path.name)
        shape = spatial_shape(reader.GetSize(), path.name)
        check_shape(shape, path.name)
        voxel_bytes = sitk.Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()
        _check_data(header, math.prod(shape), voxel_bytes, path.name)
        image = reader.Execute()
    voxels = sitk.GetArrayFromImage(image).reshape(shape[::-1])
    steps, origin = _geometry(image)
    scale = np.array(header.mm_per_unit)
    return StoredVolume(
        voxels, scale[:, None] * steps, scale * origin, header.has_spacing, header.is_oriented
    )


def _check_data(header: TextHeader, voxel_count: int, voxel_bytes: int, name: str) -> None:
    """Refuse data that is too short, or that fails its checksum.

    ITK would first take memory for all the voxels that the header claims. It also ignores checksums, and
    returns whatever it could inflate of a damaged stream.
    """
    # As text, a voxel takes at least one character.
    needed = voxel_count if header.encoding == "text" else voxel_count * voxel_bytes
    limit = needed + _MAX_SPARE_BYTES
    with header.data_file.open("rb") as file:
        file.seek(header.data_offset)
        if header.encoding == "gzip":
            found = gunzipped_size(file, limit=limit)
        elif header.encoding == "zlib":
            found = inflated_size(file, wbits=ZLIB_OR_GZIP, limit=limit)
        else:
            found = header.data_file.stat().st_size - header.data_offset
    if found < needed:
        raise cut_short(name)
    if found == limit and header.encoding in ("gzip", "zlib"):
        raise ScanError(Reason.UNREADABLE, f"{name} unpacks to far more voxels than its header claims")


def _geometry(image: sitk.Image) -> tuple[np.ndarray, np.ndarray]:
    """Return the (3, 3) steps and the (3,) origin in the file's unit, for an image of two or more dimensions."""
    dimensions = image.GetDimension()
    stored_steps = np.reshape(image.GetDirection(), (dimensions, dimensions)) * image.GetSpacing()
    used = min(dimensions, 3)
    steps = np.eye(3)
    steps[:used, :used] = stored_steps[:used, :used]
    origin = np.zeros(3)
    origin[:used] = image.GetOrigin()[:used]
    return steps, origin
