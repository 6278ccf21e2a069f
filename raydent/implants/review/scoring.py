"""Match one scan's answers to its labels, and add the results to the measurements of a whole set."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from raydent.implants.review.average_precision import box_overlaps, match
from raydent.implants.training.targets import CrownPlanes, crossings
from raydent.implants.volume import Axis

# The sides of the paper's boxes, 21 and 128 pixels of 0.2 mm: round a point, and round a gap for IRD.
POINT_BOX_MM = 4.2
REGION_BOX_MM = 25.6
# Half the width of a tooth: any farther, and a point is nearer to the neighbouring site.
FOUND_WITHIN_MM = 4.0
CLINICAL_TOLERANCE_MM = 1.0
# About the length of an implant. An axis's error is also measured this far down it.
ROOT_DEPTH_MM = 10.0

Columns = dict[str, np.ndarray]
"""Some rows of a table by column, with `point` for x y z, `direction` for dx dy dz, and so on."""


@dataclass
class Measurements:
    """Counts, and named arrays with a value for each prediction or each match, collected over scans."""

    values: dict[str, list[np.ndarray]] = field(default_factory=lambda: defaultdict(list))
    targets: int = 0
    """The number of points at which labels cross crown slices."""
    sites: int = 0
    sites_without_slices: int = 0

    def add(self, **values: np.ndarray) -> None:
        """Append values to the arrays with these names."""
        for name, more in values.items():
            self.values[name].append(more)

    def __getitem__(self, name: str) -> np.ndarray:
        return np.concatenate([[], *self.values[name]])


def score_scan(
    measured: Measurements,
    axes: list[Axis],
    crown_slices: Columns,
    points: Columns,
    regions: Columns,
    sites: Columns,
) -> None:
    """Add one scan to `measured`.

    `axes` are its labels. The rest are its answers: the crown slices, the points predicted in them, IRD's
    boxes, and the sites.
    """
    planes = CrownPlanes.from_table(crown_slices["point"], crown_slices["normal"][0], crown_slices["bite"][0])
    crossed = [planes.targets(axis) for axis in axes]
    # The empty arrays give the right shapes to a scan with no label.
    target_planes = np.concatenate([np.empty(0, int), *(indices for indices, _ in crossed)])
    target_slices = crown_slices["slice"][target_planes]
    targets = planes.in_plane(np.concatenate([np.empty((0, 3)), *(positions for _, positions in crossed)]))
    measured.targets += len(targets)
    measured.sites += len(axes)
    measured.sites_without_slices += sum(not len(indices) for indices, _ in crossed)

    _score_points(measured, planes.in_plane(points["point"]), points, targets, target_slices)
    boxes = np.column_stack([planes.in_plane(regions["point"]), regions["size"]])
    overlaps = box_overlaps(boxes, _squares(targets, REGION_BOX_MM)) * _same_slice(regions, target_slices)
    region_hits = match(regions["score"], overlaps, threshold=0.5) >= 0
    measured.add(region_score=regions["score"], region_hit=region_hits)
    _score_sites(measured, axes, planes, sites)


def _score_points(
    measured: Measurements,
    centres: np.ndarray,
    points: Columns,
    targets: np.ndarray,
    target_slices: np.ndarray,
) -> None:
    """Match points to targets in the same slice. `centres` and `targets` are (n, 2) millimetres in the plane."""
    scores = points["score"]
    same_slice = _same_slice(points, target_slices)
    overlaps = box_overlaps(_squares(centres, POINT_BOX_MM), _squares(targets, POINT_BOX_MM)) * same_slice
    distances = np.where(same_slice, np.linalg.norm(centres[:, None] - targets, axis=-1), np.inf)
    measured.add(
        score=scores,
        hit75=match(scores, overlaps, threshold=0.75) >= 0,
        hit50=match(scores, overlaps, threshold=0.5) >= 0,
        within_tolerance=match(scores, -distances, threshold=-CLINICAL_TOLERANCE_MM) >= 0,
        error_mm=distances[_pairs(scores, distances)],
    )


def _score_sites(measured: Measurements, axes: list[Axis], planes: CrownPlanes, sites: Columns) -> None:
    """Match sites to labels in the same jaw. A site is measured in the slice through its own point."""
    distances = np.full((len(sites["score"]), len(axes)), np.inf)
    for label, axis in enumerate(axes):
        jaw = planes.jaw_at(axis.point)
        same_jaw = np.array([jaw is None or other is None or other == jaw for other in sites["jaw"]], bool)
        positions = sites["point"][same_jaw]
        on_label = crossings(axis, positions, planes.normal)
        distances[same_jaw, label] = np.linalg.norm(on_label - positions, axis=1)
    found, labels = _pairs(sites["score"], distances)
    measured.add(site_score=sites["score"], site_error_mm=distances[found, labels])
    for point, direction, label in zip(sites["point"][found], sites["direction"][found], labels, strict=True):
        _score_axis(measured, point, direction, axes[label])


def _score_axis(measured: Measurements, point: np.ndarray, direction: np.ndarray, label: Axis) -> None:
    if label.direction is None or np.isnan(direction).any():
        return
    from_label = point + ROOT_DEPTH_MM * direction - label.point
    off_axis = from_label - label.direction * (from_label @ label.direction)
    cosine = min(abs(direction @ label.direction), 1.0)
    measured.add(
        axis_angle_deg=np.degrees(np.arccos([cosine])), root_error_mm=np.linalg.norm([off_axis], axis=1)
    )


def _pairs(scores: np.ndarray, distances_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the predictions that found a label, and the indices of those labels."""
    # `match` prefers large values, so distances are negated.
    labels = match(scores, -distances_mm, threshold=-FOUND_WITHIN_MM)
    return np.flatnonzero(labels >= 0), labels[labels >= 0]


def _same_slice(predictions: Columns, target_slices: np.ndarray) -> np.ndarray:
    return predictions["slice"][:, None] == target_slices


def _squares(centres: np.ndarray, side_mm: float) -> np.ndarray:
    return np.column_stack([centres, np.full_like(centres, side_mm)])
