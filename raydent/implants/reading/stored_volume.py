"""What the NIfTI, NRRD and MetaImage readers return, before the checks that they share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raydent.errors import Reason, ScanError


@dataclass(frozen=True)
class StoredVolume:
    """A volume as its file records it, in LPS millimetres."""

    voxels: np.ndarray
    """(slice, row, column)"""
    steps_mm: np.ndarray
    """3x3: its columns step one column, one row and one slice. Without `has_spacing`, only their directions count."""
    origin_mm: np.ndarray
    has_spacing: bool
    is_oriented: bool


def spatial_shape(shape: Sequence[int], name: str) -> tuple[int, ...]:
    """Return (columns, rows, slices) for a file's dimensions, and refuse any that are not a slice or a volume.

    >>> spatial_shape((36, 40), "a.nii"), spatial_shape((36, 40, 9, 1), "b.nii")
    ((36, 40, 1), (36, 40, 9))
    """
    if len(shape) < 2 or any(side != 1 for side in shape[3:]):
        sides = " x ".join(map(str, shape))
        raise ScanError(Reason.NOT_CBCT, f"{name} holds {sides} values, not one slice or one volume")
    return (*shape, 1)[:3]


def not_grey(name: str) -> ScanError:
    """Make the error for a file with several values in each voxel."""
    return ScanError(Reason.NOT_CBCT, f"{name} holds colours or vectors, not the grey values of a CBCT")
