"""A robust straight line through a site's points in successive slices."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

OUTLIER_MM = 1.5
# Neighbouring slices share their errors, so points that happen to line up are trusted no further than this.
_LEAST_SCATTER_MM = 0.15


@dataclass(frozen=True)
class CentreLine:
    point: np.ndarray
    direction: np.ndarray
    """A unit vector, on the side to which the slices' normal points."""
    inliers: np.ndarray
    uncertainty_deg: float
    """The standard error of the direction; 90 where the points say nothing of it."""

    def meet(self, origins: np.ndarray, normal: np.ndarray) -> np.ndarray:
        """Where the line crosses the planes through (..., 3) origins."""
        onward = (origins - self.point) @ normal / (self.direction @ normal)
        return self.point + np.multiply.outer(onward, self.direction)


def fit_centre_line(points: np.ndarray, weights: np.ndarray, normal: np.ndarray) -> CentreLine:
    """Fit (n, 3) points, each in a different plane with the unit `normal`, whose errors lie in those planes.

    Repeated medians give a start that survives nearly half of the points being wrong; Tukey's biweight
    then uses the rest efficiently. Under three points cannot check each other, and get the normal.
    """
    if len(points) < 3:
        return CentreLine(
            np.average(points, axis=0, weights=weights), normal, np.ones(len(points), bool), 90.0
        )
    heights = points @ normal - np.median(points @ normal)
    design = np.column_stack([heights, np.ones_like(heights)])
    line = np.transpose([tuple(stats.siegelslopes(column, heights)) for column in points.T])
    for _ in range(10):
        misses_mm = np.linalg.norm(points - design @ line, axis=1)
        trust = weights * np.maximum(1 - (misses_mm / OUTLIER_MM) ** 2, 0) ** 2
        if np.count_nonzero(trust) < 3:
            best = int(weights.argmax())
            return CentreLine(points[best], normal, np.arange(len(points)) == best, 90.0)
        line = np.polyfit(heights, points, 1, w=np.sqrt(trust))
    inliers = trust > 0
    scatter_mm = max(np.sqrt((misses_mm[inliers] ** 2).sum() / (inliers.sum() - 2)), _LEAST_SCATTER_MM)
    uncertainty = np.arctan2(scatter_mm, np.sqrt(inliers.sum()) * heights[inliers].std())
    return CentreLine(line[1], line[0] / np.linalg.norm(line[0]), inliers, float(np.degrees(uncertainty)))
