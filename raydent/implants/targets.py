"""Where a labelled axis crosses the crown slices of its own jaw."""

from dataclasses import dataclass

import numpy as np

from raydent.implants.volume import Axis

# An axis flatter than this is no implant's, and would cross the slices far from its point.
_LEAST_STEEPNESS = 0.3
# A point this far past the crown slices of the only jaw found, on the biting side, is in the other jaw.
_BEYOND_SLICES_MM = 5.0


def crossing_direction(axis: Axis, normal: np.ndarray) -> np.ndarray:
    """The direction, of either sign, along which a label is carried from slice to slice."""
    if axis.direction is None or abs(axis.direction @ normal) < _LEAST_STEEPNESS:
        return normal
    return axis.direction


def crossings(axis: Axis, plane_points: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """(n, 3): where an axis crosses the parallel planes through (n, 3) points."""
    direction = crossing_direction(axis, normal)
    return axis.point + np.outer((plane_points - axis.point) @ normal / (direction @ normal), direction)


@dataclass(frozen=True)
class CrownPlanes:
    """One scan's crown slices: a point on each, its jaw (None in a thin scan), and their common normal."""

    points: np.ndarray
    jaws: np.ndarray
    normal: np.ndarray

    def jaw_at(self, point: np.ndarray) -> str | None:
        """The jaw of the nearest slice. A label's direction is no guide, since its sign is arbitrary."""
        heights = (point - self.points) @ self.normal * np.copysign(1, self.normal[2])
        nearest = np.abs(heights).argmin()
        jaw = self.jaws[nearest]
        if jaw is None or len(set(self.jaws)) > 1:
            return jaw
        other, past_bite_mm = ("upper", heights[nearest]) if jaw == "lower" else ("lower", -heights[nearest])
        return other if past_bite_mm > _BEYOND_SLICES_MM else jaw

    def targets(self, axis: Axis) -> tuple[np.ndarray, np.ndarray]:
        """The indices of the planes in an axis's own jaw, and the (n, 3) points at which it crosses them."""
        own = np.flatnonzero(self.jaws == self.jaw_at(axis.point))
        return own, crossings(axis, self.points[own], self.normal)

    def in_plane(self, points: np.ndarray) -> np.ndarray:
        """(n, 2) millimetres, along the patient's x as nearly as the planes allow and across it."""
        nearest = np.eye(3)[0 if abs(self.normal[0]) < 0.9 else 1]
        across = nearest - self.normal * (nearest @ self.normal)
        across /= np.linalg.norm(across)
        return points @ np.column_stack([across, np.cross(self.normal, across)])
