"""Fit a robust straight line through a site's points in successive slices."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

OUTLIER_MM = 1.5
"""A point this far from the line has no weight."""
# Any two points lie on a line, so fewer than three cannot check each other.
_MIN_POINTS = 3
_REWEIGHTING_STEPS = 10
# Neighbouring slices share their errors, so points that happen to line up are trusted no further than this.
_MIN_SCATTER_MM = 0.15
_UNKNOWN_DIRECTION_DEG = 90.0


@dataclass(frozen=True)
class CentreLine:
    """A line in LPS millimetres, and how well its points determine it."""

    point: np.ndarray
    direction: np.ndarray
    """A unit vector, on the side to which the slices' normal points."""
    inliers: np.ndarray
    """For each point given, whether the line fits it."""
    uncertainty_deg: float
    """The standard error of the direction; 90 where the points say nothing of it."""

    def intersect(self, origins: np.ndarray, normal: np.ndarray) -> np.ndarray:
        """Return the (..., 3) points at which the line crosses the planes through (..., 3) origins."""
        distances = (origins - self.point) @ normal / (self.direction @ normal)
        return self.point + np.multiply.outer(distances, self.direction)


def fit_centre_line(points: np.ndarray, weights: np.ndarray, normal: np.ndarray) -> CentreLine:
    """Fit (n, 3) points, each in a different plane with the unit `normal`, whose errors lie in those planes.

    Repeated medians give a start that survives nearly half of the points being wrong; Tukey's biweight
    then uses the rest efficiently. With under three points, the direction is the normal.

    >>> points = np.array([[0, 0, 0], [0, 0, 1], [9, 0, 2], [0, 0, 3], [0, 0, 4.0]])
    >>> fit_centre_line(points, np.ones(5), np.array([0, 0, 1.0])).inliers.tolist()
    [True, True, False, True, True]
    """
    if len(points) < _MIN_POINTS:
        centre = np.average(points, axis=0, weights=weights)
        return CentreLine(centre, normal, np.ones(len(points), bool), _UNKNOWN_DIRECTION_DEG)
    heights = points @ normal - np.median(points @ normal)
    design = np.column_stack([heights, np.ones_like(heights)])
    # (2, 3): the slope and the intercept of x, y and z against height.
    line = np.transpose([tuple(stats.siegelslopes(column, heights)) for column in points.T])
    for _ in range(_REWEIGHTING_STEPS):
        residuals_mm = np.linalg.norm(points - design @ line, axis=1)
        biweights = weights * np.maximum(1 - (residuals_mm / OUTLIER_MM) ** 2, 0) ** 2
        if np.count_nonzero(biweights) < _MIN_POINTS:
            best = int(weights.argmax())
            return CentreLine(points[best], normal, np.arange(len(points)) == best, _UNKNOWN_DIRECTION_DEG)
        line = np.polyfit(heights, points, 1, w=np.sqrt(biweights))
    slope, intercept = line
    inliers = biweights > 0
    scatter_mm = max(np.sqrt((residuals_mm[inliers] ** 2).sum() / (inliers.sum() - 2)), _MIN_SCATTER_MM)
    uncertainty = np.arctan2(scatter_mm, np.sqrt(inliers.sum()) * heights[inliers].std())
    return CentreLine(intercept, slope / np.linalg.norm(slope), inliers, float(np.degrees(uncertainty)))
