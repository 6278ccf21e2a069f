"""A CBCT scan in patient coordinates, and an implant's axis in it."""

from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from raydent.archive.fingerprint import fingerprint


@dataclass(frozen=True)
class Volume:
    """Grey values as stored, with denser matter brighter, on a regular grid.

    `voxels` is indexed (slice, row, column); a lone slice has one. `index_to_patient` is the 4x4
    matrix that takes (column, row, slice, 1) to LPS millimetres; it may be oblique or sheared.
    `flags` are doubts raised while reading, which every site found in the volume inherits.
    """

    voxels: np.ndarray
    index_to_patient: np.ndarray
    flags: tuple[str, ...] = ()

    @property
    def fingerprint(self) -> str:
        """A name for the voxels and their geometry. It covers no header, so anonymising a scan keeps it."""
        geometry = (self.index_to_patient.round(4) + 0.0).tobytes()
        slices = (pixels.tobytes() for pixels in self.voxels)
        return fingerprint(self.voxels[:, ::4, ::4].tobytes(), geometry, hashed=chain(slices, [geometry]))


class CbctScan(NamedTuple):
    """A volume as the stages get it."""

    volume: Volume
    mask: Path | None
    """A file in which its implants are drawn as cylinders."""
    spacing_mm: tuple[float, ...] | None
    """The user's word on the voxels' size, for a mask that records none."""


@dataclass(frozen=True)
class Axis:
    """A labelled site: a point on the implant's axis, and the unit vector along it if known (LPS, mm)."""

    site: str
    point: np.ndarray
    direction: np.ndarray | None
