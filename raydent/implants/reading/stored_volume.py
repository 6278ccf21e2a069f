"""What a one-file format says of its volume, before the checks that all such formats share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raydent.errors import Reason, ScanError


@dataclass(frozen=True)
class StoredVolume:
    """`steps_mm` has a column for each index. Without `has_spacing` only their directions mean anything."""

    voxels: np.ndarray
    steps_mm: np.ndarray
    origin_mm: np.ndarray
    has_spacing: bool
    is_oriented: bool


def spatial_shape(shape: Sequence[int], name: str) -> tuple[int, ...]:
    """(columns, rows, slices), from two or more dimensions of which only three may be used."""
    if len(shape) < 2 or any(side != 1 for side in shape[3:]):
        sides = " x ".join(map(str, shape))
        raise ScanError(Reason.NOT_CBCT, f"{name} holds {sides} values, not one slice or one volume")
    return (*shape, 1)[:3]


def not_grey(name: str) -> ScanError:
    return ScanError(Reason.NOT_CBCT, f"{name} holds colours or vectors, not the grey values of a CBCT")
