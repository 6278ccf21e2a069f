"""Read NIfTI with nibabel. ITK is not used: it fills a truncated file with zeros, and refuses a sheared one."""

import gzip
import io
import math
from pathlib import Path

import nibabel
import numpy as np

from raydent.implants.reading import repairs
from raydent.implants.reading.compression import gunzipped_size, plausible_bytes
from raydent.implants.reading.guards import check_shape, checked_start, cut_short
from raydent.implants.reading.stored_volume import StoredVolume, not_grey, spatial_shape

_GZIP_START = b"\x1f\x8b"
_RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
# The codes for metres and microns, in the low bits of `xyzt_units`. Any other is taken for millimetres.
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}
_SPACE_UNIT_BITS = 0b111


def read_nifti(path: Path) -> StoredVolume:
    """Read a NIfTI-1 or NIfTI-2 file, zipped or not."""
    is_zipped = checked_start(path).startswith(_GZIP_START)
    with gzip.open(path) if is_zipped else path.open("rb") as file:
        header = _header(file.read(nibabel.Nifti2Header.sizeof_hdr))
        shape = spatial_shape(header.get_data_shape(), path.name)
        dtype = header.get_data_dtype()
        if dtype.kind not in "iuf":
            raise not_grey(path.name)
        check_shape(shape, path.name)
        offset = max(header.get_data_offset(), header.single_vox_offset)
        _check_length(path, offset + math.prod(shape) * dtype.itemsize, is_zipped=is_zipped)

        file.seek(offset)
        voxels = np.empty(shape[::-1], dtype)
        for plane in voxels:
            if file.readinto(plane.data) < plane.nbytes:
                raise cut_short(path.name)
        # gzip verifies its checksum only at the end of the stream.
        file.seek(0, io.SEEK_END)
    voxels = voxels.astype(dtype.newbyteorder("="), copy=False)
    if header["scl_slope"] < 0:
        repairs.invert(voxels)
    return _with_geometry(voxels, header)


def _header(start: bytes) -> nibabel.Nifti1Header:
    """Parse a header without nibabel's check, which would replace a missing spacing with 1 mm."""
    for version in (nibabel.Nifti1Header, nibabel.Nifti2Header):
        if version.may_contain_header(start):
            return version(start[: version.sizeof_hdr], check=False)
    raise ValueError("no NIfTI header")


def _check_length(path: Path, needed_bytes: int, *, is_zipped: bool) -> None:
    """Refuse a file that is too short, before memory is taken for it.

    Measuring a zipped file means inflating it twice, so that is done only if it is suspiciously small.
    """
    found_bytes = path.stat().st_size
    if is_zipped:
        if needed_bytes <= plausible_bytes(found_bytes):
            return
        with path.open("rb") as file:
            found_bytes = gunzipped_size(file, limit=needed_bytes)
    if found_bytes < needed_bytes:
        raise cut_short(path.name)


def _with_geometry(voxels: np.ndarray, header: nibabel.Nifti1Header) -> StoredVolume:
    is_oriented = bool(header["sform_code"] or header["qform_code"])
    # pixdim[0] is the handedness of the qform, and pixdim[1:4] is the spacing.
    pixdim = header["pixdim"]
    needed_spacing = pixdim[1:3] if len(voxels) == 1 else pixdim[1:4]
    has_spacing = bool(header["sform_code"] or np.all(needed_spacing > 0))
    # nibabel makes no matrix from invalid values. These changes are made in the header itself.
    pixdim[1:4] = np.where(pixdim[1:4] > 0, pixdim[1:4], 1)
    pixdim[0] = -1 if pixdim[0] < 0 else 1
    matrix = _RAS_TO_LPS @ header.get_best_affine() if is_oriented else np.diag([*pixdim[1:4], 1.0])
    matrix[:3] *= _MM_PER_UNIT.get(int(header["xyzt_units"]) & _SPACE_UNIT_BITS, 1.0)
    return StoredVolume(voxels, matrix[:3, :3], matrix[:3, 3], has_spacing, is_oriented)
