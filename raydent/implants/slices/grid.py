"""A volume's stored grid, and an axis as rows of the `slices` table."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from raydent.implants.orientation import transform

AXIS_EXTENT_MM = (-4.0, 20.0)
"""From the crown level, 4 mm below the biting surface, to the apex of a long implant."""

Row = dict[str, Any]


@dataclass(frozen=True)
class Grid:
    to_patient: np.ndarray
    """4x4, from (column, row, slice) as stored; slices are counted along the axis nearest the patient's z."""
    shape: tuple[int, ...]
    """The numbers of columns, rows and slices."""

    def to_stored(self, points: np.ndarray) -> np.ndarray:
        return transform(np.linalg.inv(self.to_patient), points)

    def slice_at(self, point: np.ndarray) -> int:
        return int(np.rint(self.to_stored(point)[2]))

    def slice_rows(
        self,
        site: Row,
        point: np.ndarray,
        rootward: np.ndarray | None,
        predicted: Iterable[tuple[np.ndarray, float]],
    ) -> list[Row]:
        """The networks' `predicted` points and scores, and the axis's own point in the other slices to the apex."""
        found = {
            self.slice_at(each): (each, site["score"], "projected")
            for each in self._crossings(point, rootward)
        }
        found |= {self.slice_at(each): (each, score, "predicted") for each, score in predicted}
        return [
            {"site": site["site"], "slice": index, "score": score, "source": source}
            | named("column row x y z", np.r_[self.to_stored(position)[:2], position])
            for index, (position, score, source) in sorted(found.items())
        ]

    def _crossings(self, point: np.ndarray, rootward: np.ndarray | None) -> np.ndarray:
        if rootward is None:
            return point[None]
        start, end = self.to_stored(point + np.outer(AXIS_EXTENT_MM, rootward))
        first, last = sorted([start[2], end[2]])
        indices = np.arange(max(np.ceil(first), 0), min(np.floor(last) + 1, self.shape[2]))
        stored = start + np.outer((indices - start[2]) / (end[2] - start[2] or np.nan), end - start)
        scanned = ((stored[:, :2] >= -0.5) & (stored[:, :2] <= np.subtract(self.shape[:2], 0.5))).all(axis=1)
        return transform(self.to_patient, stored[scanned])


def named(names: str, values: np.ndarray | None) -> Row:
    return dict(
        zip(names.split(), [None] * len(names.split()) if values is None else values.tolist(), strict=True)
    )
