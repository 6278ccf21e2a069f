"""A volume's stored grid, and an axis as rows of the `slices` table."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from raydent.implants.orientation import transform

AXIS_EXTENT_MM = (-4.0, 20.0)
"""Distances along an axis from its reported point: up to the biting surface, and down to a long implant's apex."""

Row = dict[str, Any]


@dataclass(frozen=True)
class Grid:
    """Where a volume's voxels lie, without the voxels.

    >>> Grid(np.diag([0.5, 0.5, 0.5, 1]), (100, 100, 60)).slice_at(np.array([0, 0, 10.1]))
    20
    """

    to_patient: np.ndarray
    """4x4, from (column, row, slice) as stored; slices are counted along the axis nearest the patient's z."""
    shape: tuple[int, ...]
    """The numbers of columns, rows and slices."""

    def to_stored(self, points: np.ndarray) -> np.ndarray:
        """Convert (..., 3) LPS millimetres to fractional (column, row, slice)."""
        return transform(np.linalg.inv(self.to_patient), points)

    def slice_at(self, point: np.ndarray) -> int:
        """Return the index of the stored slice nearest a point."""
        return int(np.rint(self.to_stored(point)[2]))

    def slice_rows(
        self,
        site: Row,
        point: np.ndarray,
        rootward: np.ndarray | None,
        predicted: Iterable[tuple[np.ndarray, float]],
    ) -> list[Row]:
        """Make a site's rows of the `slices` table, one for each stored slice that its axis crosses.

        The axis runs through `point` along the unit vector `rootward`, if that is known. `predicted` holds the
        networks' own points and scores, which replace the axis's point in their slices.
        """
        by_slice = {}
        for position in self._crossings(point, rootward):
            by_slice[self.slice_at(position)] = (position, site["score"], "projected")
        for position, score in predicted:
            by_slice[self.slice_at(position)] = (position, score, "predicted")
        return [
            {"site": site["site"], "slice": index, "score": score, "source": source}
            | named("column row", self.to_stored(position)[:2])
            | named("x y z", position)
            for index, (position, score, source) in sorted(by_slice.items())
        ]

    def _crossings(self, point: np.ndarray, rootward: np.ndarray | None) -> np.ndarray:
        """Return the (n, 3) points, inside the scan, at which an axis crosses the stored slices."""
        if rootward is None:
            return point[None]
        start, end = self.to_stored(point + np.outer(AXIS_EXTENT_MM, rootward))
        if start[2] == end[2]:
            return np.empty((0, 3))
        first, last = sorted([start[2], end[2]])
        indices = np.arange(max(np.ceil(first), 0), min(np.floor(last) + 1, self.shape[2]))
        stored = start + np.outer((indices - start[2]) / (end[2] - start[2]), end - start)
        in_plane = stored[:, :2]
        is_scanned = ((in_plane >= -0.5) & (in_plane <= np.subtract(self.shape[:2], 0.5))).all(axis=1)
        return transform(self.to_patient, stored[is_scanned])


def named(names: str, values: np.ndarray | None) -> Row:
    """Make part of a row from a vector and its columns' names. With no vector, the columns are null.

    >>> named("x y", np.array([1.0, 2.0])) | named("dx dy", None)
    {'x': 1.0, 'y': 2.0, 'dx': None, 'dy': None}
    """
    if values is None:
        return dict.fromkeys(names.split())
    return dict(zip(names.split(), values.tolist(), strict=True))
