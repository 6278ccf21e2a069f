"""NIfTI, through nibabel, because ITK fills a truncated file with zeros and refuses a sheared one."""

import gzip
import io
from pathlib import Path

import nibabel
import numpy as np

from raydent.implants.reading import repairs
from raydent.implants.reading.guards import check_shape, checked_start, cut_short
from raydent.implants.reading.stored_volume import StoredVolume, not_grey, spatial_shape

_RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
_MM_PER_UNIT = {"meter": 1000.0, "mm": 1.0, "micron": 0.001, "unknown": 1.0}


def read_nifti(path: Path) -> StoredVolume:
    is_zipped = checked_start(path).startswith(b"\x1f\x8b")
    with gzip.open(path) if is_zipped else path.open("rb") as file:
        header = _header(file.read(nibabel.Nifti2Header.sizeof_hdr))
        file.seek(max(header.get_data_offset(), header.single_vox_offset))
        voxels = _voxels(file, header, path.name)
        # Only at its end is a zipped stream checked against its CRC.
        file.seek(0, io.SEEK_END)
    if header["scl_slope"] < 0:
        repairs.invert(voxels)

    is_oriented = bool(header["sform_code"] or header["qform_code"])
    sides = header["pixdim"][1 : 3 if len(voxels) == 1 else 4]
    has_spacing = bool(header["sform_code"] or np.all(sides > 0))
    header["pixdim"][1:4] = np.where(header["pixdim"][1:4] > 0, header["pixdim"][1:4], 1)
    header["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1
    matrix = _RAS_TO_LPS @ header.get_best_affine() if is_oriented else np.diag([*header["pixdim"][1:4], 1.0])
    matrix[:3] *= _MM_PER_UNIT[header.get_xyzt_units()[0]]
    return StoredVolume(voxels, matrix[:3, :3], matrix[:3, 3], has_spacing, is_oriented)


def _header(start: bytes) -> nibabel.Nifti1Header:
    """Unchecked, since nibabel's check would replace a missing spacing with 1 mm."""
    for version in (nibabel.Nifti1Header, nibabel.Nifti2Header):
        if version.may_contain_header(start):
            return version(start[: version.sizeof_hdr], check=False)
    raise ValueError("no NIfTI header")


def _voxels(file: io.BufferedIOBase, header: nibabel.Nifti1Header, name: str) -> np.ndarray:
    shape, dtype = spatial_shape(header.get_data_shape(), name), header.get_data_dtype()
    if dtype.kind not in "iuf":
        raise not_grey(name)
    check_shape(shape, name)
    voxels = np.empty(shape[::-1], dtype)
    for plane in voxels:
        if file.readinto(plane.data) < plane.nbytes:
            raise cut_short(name)
    return voxels.astype(dtype.newbyteorder("="), copy=False)
