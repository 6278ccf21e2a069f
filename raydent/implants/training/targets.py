"""Where a labelled axis crosses the crown slices of its own jaw."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from raydent.implants.slices.bite import GAP_SHOWS_MM, ROOTWARD, Bite
from raydent.implants.volume import Axis

# An axis flatter than this is no implant's, and would cross the slices far from its point.
_LEAST_STEEPNESS = 0.3
# A point this far past the biting surface of the only jaw found is in the other jaw.
_BEYOND_SURFACE_MM = 3.0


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
    """One scan's crown slices: a point on each, their common normal, and the bite (None in a thin scan)."""

    points: np.ndarray
    normal: np.ndarray
    bite: Bite | None

    @classmethod
    def from_table(cls, points: np.ndarray, normal: np.ndarray, bite: dict[str, Any] | None) -> Self:
        """`bite` is as `crown_slices` holds it."""
        if bite is None:
            return cls(points, normal, None)
        surfaces_mm = {jaw: bite[f"{jaw}_mm"] for jaw in ROOTWARD if bite[f"{jaw}_mm"] is not None}
        origin, up = np.reshape([bite[name] for name in ("x", "y", "z", "nx", "ny", "nz")], (2, 3))
        return cls(points, normal, Bite(origin, up, surfaces_mm))

    def jaw_at(self, point: np.ndarray) -> str | None:
        """A label's direction is no guide, since its sign is arbitrary."""
        if self.bite is None:
            return None
        jaw = self.bite.jaw_at(point)
        missing = ROOTWARD.keys() - self.bite.surfaces_mm.keys()
        return missing.pop() if missing and self.bite.depth_mm(point, jaw) < -_BEYOND_SURFACE_MM else jaw

    def targets(self, axis: Axis) -> tuple[np.ndarray, np.ndarray]:
        """The planes that an axis crosses among its own jaw's crowns, and the (n, 3) points at which it does.

        It goes by each point's own depth, since one slice of a tilted head can meet both jaws.
        """
        points, jaw = crossings(axis, self.points, self.normal), self.jaw_at(axis.point)
        shows = np.full(len(points), self.bite is None)
        if self.bite and jaw and jaw in self.bite.surfaces_mm:
            depths_mm = self.bite.depth_mm(points, jaw)
            shows = (depths_mm >= GAP_SHOWS_MM[0]) & (depths_mm <= GAP_SHOWS_MM[1])
        return np.flatnonzero(shows), points[shows]

    def in_plane(self, points: np.ndarray) -> np.ndarray:
        """(n, 2) millimetres, along the patient's x as nearly as the planes allow and across it."""
        nearest = np.eye(3)[0 if abs(self.normal[0]) < 0.9 else 1]
        across = nearest - self.normal * (nearest @ self.normal)
        across /= np.linalg.norm(across)
        return points @ np.column_stack([across, np.cross(self.normal, across)])
