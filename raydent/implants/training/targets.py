"""Find a label's targets: the points at which its axis crosses the crown slices of its own jaw."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from raydent.implants.slices.bite import GAP_SHOWS_MM, ROOTWARD, Bite
from raydent.implants.volume import Axis

# The sine of an axis's angle to the slices. A flatter axis is no implant's, and crosses them far from its point.
_MIN_STEEPNESS = 0.3
# A point this far past the biting surface of the only jaw found is in the other jaw.
_BEYOND_SURFACE_MM = 3.0
# Planes whose normal is this near the patient's x cannot use x as a direction within them.
_SAGITTAL_COSINE = 0.9


def crossing_direction(axis: Axis, normal: np.ndarray) -> np.ndarray:
    """Return the unit vector, of either sign, along which a label is carried from slice to slice."""
    if axis.direction is None or abs(axis.direction @ normal) < _MIN_STEEPNESS:
        return normal
    return axis.direction


def crossings(axis: Axis, plane_points: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """Return the (n, 3) points at which an axis crosses the parallel planes through (n, 3) points.

    >>> axis = Axis("36", np.zeros(3), np.array([0.6, 0, 0.8]))
    >>> crossings(axis, np.array([[0, 0, 4.0]]), normal=np.array([0, 0, 1.0])).tolist()
    [[3.0, 0.0, 4.0]]
    """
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
        """Rebuild the planes from the `crown_slices` table. `bite` is a value of its `bite` column."""
        if bite is None:
            return cls(points, normal, None)
        surfaces_mm = {jaw: bite[f"{jaw}_mm"] for jaw in ROOTWARD if bite[f"{jaw}_mm"] is not None}
        origin = np.array([bite["x"], bite["y"], bite["z"]])
        up = np.array([bite["nx"], bite["ny"], bite["nz"]])
        return cls(points, normal, Bite(origin, up, surfaces_mm))

    def jaw_at(self, point: np.ndarray) -> str | None:
        """Name the jaw that a point lies in, or None in a thin scan.

        A label's direction is no guide to its jaw, since its sign is arbitrary.
        """
        if self.bite is None:
            return None
        jaw = self.bite.jaw_at(point)
        missing = ROOTWARD.keys() - self.bite.surfaces_mm.keys()
        if missing and self.bite.depth_mm(point, jaw) < -_BEYOND_SURFACE_MM:
            return missing.pop()
        return jaw

    def targets(self, axis: Axis) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the planes that an axis crosses among its jaw's crowns, and the (n, 3) points.

        Each point goes by its own depth, since one slice of a tilted head can meet both jaws.
        """
        points = crossings(axis, self.points, self.normal)
        if self.bite is None:
            return np.arange(len(points)), points
        jaw = self.jaw_at(axis.point)
        if jaw not in self.bite.surfaces_mm:
            return np.empty(0, int), np.empty((0, 3))
        depths_mm = self.bite.depth_mm(points, jaw)
        shows = (depths_mm >= GAP_SHOWS_MM[0]) & (depths_mm <= GAP_SHOWS_MM[1])
        return np.flatnonzero(shows), points[shows]

    def in_plane(self, points: np.ndarray) -> np.ndarray:
        """Project (n, 3) points to (n, 2) millimetres within the planes, the first along the patient's x."""
        is_sagittal = abs(self.normal[0]) >= _SAGITTAL_COSINE
        reference = np.array([0.0, 1, 0] if is_sagittal else [1.0, 0, 0])
        across = reference - self.normal * (reference @ self.normal)
        across /= np.linalg.norm(across)
        return points @ np.column_stack([across, np.cross(self.normal, across)])
