"""One scan's answers matched to its labels, added to the running totals of a whole set."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from raydent.implants.review.average_precision import box_overlaps, match
from raydent.implants.training.targets import CrownPlanes, crossings
from raydent.implants.volume import Axis

POINT_BOX_MM = 4.2
REGION_BOX_MM = 25.6
# Half the width of a tooth: any farther, and a point is nearer to the neighbouring site.
FOUND_WITHIN_MM = 4.0
CLINICAL_TOLERANCE_MM = 1.0
ROOT_DEPTH_MM = 10.0

Rows = dict[str, np.ndarray]
"""Some rows of a table by column, with `point` for x y z, `direction` for dx dy dz, and so on."""


@dataclass
class Tally:
    """Values by name: one for each prediction, or for each match."""

    values: dict[str, list[np.ndarray]] = field(default_factory=lambda: defaultdict(list))
    targets: int = 0
    sites: int = 0
    sites_without_slices: int = 0

    def add(self, **values: np.ndarray) -> None:
        for name, more in values.items():
            self.values[name].append(more)

    def __getitem__(self, name: str) -> np.ndarray:
        return np.concatenate([[], *self.values[name]])


def score_scan(tally: Tally, axes: list[Axis], crown: Rows, points: Rows, regions: Rows, sites: Rows) -> None:
    planes = CrownPlanes.from_table(crown["point"], crown["normal"][0], crown["bite"][0])
    crossed = [planes.targets(axis) for axis in axes]
    target_slices = crown["slice"][np.concatenate([np.empty(0, int), *(own for own, _ in crossed)])]
    targets = planes.in_plane(np.concatenate([np.empty((0, 3)), *(where for _, where in crossed)]))
    tally.targets += len(targets)
    tally.sites += len(axes)
    tally.sites_without_slices += sum(not len(own) for own, _ in crossed)

    _score_points(tally, planes.in_plane(points["point"]), points, targets, target_slices)
    boxes = np.column_stack([planes.in_plane(regions["point"]), regions["size"]])
    overlaps = box_overlaps(boxes, _squares(targets, REGION_BOX_MM)) * _same_slice(regions, target_slices)
    tally.add(region_score=regions["score"], region_hit=match(regions["score"], overlaps, threshold=0.5) >= 0)
    _score_sites(tally, axes, planes, sites)


def _score_points(
    tally: Tally, centres: np.ndarray, points: Rows, targets: np.ndarray, target_slices: np.ndarray
) -> None:
    scores, same_slice = points["score"], _same_slice(points, target_slices)
    overlaps = box_overlaps(_squares(centres, POINT_BOX_MM), _squares(targets, POINT_BOX_MM)) * same_slice
    distances = np.where(same_slice, np.linalg.norm(centres[:, None] - targets, axis=-1), np.inf)
    tally.add(
        score=scores,
        hit75=match(scores, overlaps, threshold=0.75) >= 0,
        hit50=match(scores, overlaps, threshold=0.5) >= 0,
        within_tolerance=match(scores, -distances, threshold=-CLINICAL_TOLERANCE_MM) >= 0,
        error_mm=distances[_pairs(scores, distances)],
    )


def _score_sites(tally: Tally, axes: list[Axis], planes: CrownPlanes, sites: Rows) -> None:
    """A site is measured in the slice through its own point, and only against labels in its jaw."""
    distances = np.full((len(sites["score"]), len(axes)), np.inf)
    for label, axis in enumerate(axes):
        jaw = planes.jaw_at(axis.point)
        same_jaw = np.array([None in (jaw, found) or found == jaw for found in sites["jaw"]], bool)
        where = sites["point"][same_jaw]
        distances[same_jaw, label] = np.linalg.norm(crossings(axis, where, planes.normal) - where, axis=1)
    found, labels = _pairs(sites["score"], distances)
    tally.add(site_score=sites["score"], site_error_mm=distances[found, labels])
    for point, direction, label in zip(sites["point"][found], sites["direction"][found], labels, strict=True):
        _score_axis(tally, point, direction, axes[label])


def _score_axis(tally: Tally, point: np.ndarray, direction: np.ndarray, label: Axis) -> None:
    if label.direction is None or np.isnan(direction).any():
        return
    from_label = point + ROOT_DEPTH_MM * direction - label.point
    tally.add(
        axis_angle_deg=np.degrees(np.arccos([min(abs(direction @ label.direction), 1.0)])),
        root_error_mm=np.linalg.norm([from_label - label.direction * (from_label @ label.direction)], axis=1),
    )


def _pairs(scores: np.ndarray, distances_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the predictions that found a label, and of their labels."""
    labels = match(scores, -distances_mm, threshold=-FOUND_WITHIN_MM)
    return np.flatnonzero(labels >= 0), labels[labels >= 0]


def _same_slice(predictions: Rows, target_slices: np.ndarray) -> np.ndarray:
    return predictions["slice"][:, None] == target_slices


def _squares(centres: np.ndarray, side_mm: float) -> np.ndarray:
    return np.column_stack([centres, np.full_like(centres, side_mm)])
