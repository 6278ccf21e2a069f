"""Voxel spacing, and the regular grid on which a stack of slices lies."""

from dataclasses import dataclass

import numpy as np

from raydent.errors import Reason, ScanError, UsageError

Spacing = tuple[float, ...] | None

# The orientation was not recorded, so left, right, upper and lower are a guess.
ASSUMED_ORIENTATION = "assumed_orientation"

_PLAUSIBLE_SPACING_MM = (0.01, 20.0)
_FARTHEST_ORIGIN_MM = 1e5
_SAME_PLACE_MM = 0.005
# Headers round positions, commonly to 0.01 mm.
_OFF_GRID_MM = 0.05


def given_spacing(spacing_mm: Spacing, name: str, reason: Reason = Reason.NO_SPACING) -> np.ndarray:
    """The user's (column, row, slice) spacing, for a file that records none."""
    if spacing_mm is None:
        raise ScanError(reason, f"{name} records no voxel spacing; give it in millimetres with --spacing")
    if len(spacing_mm) not in (1, 3) or not all(0 < value < np.inf for value in spacing_mm):
        raise UsageError(f"--spacing takes 1 or 3 positive numbers (column, row, slice), got {spacing_mm}")
    return np.broadcast_to(np.array(spacing_mm, float), 3)


def placement(steps_mm: np.ndarray, origin_mm: np.ndarray, name: str) -> np.ndarray:
    """`index_to_patient`, from a 3x3 matrix whose columns step one column, one row and one slice."""
    spacing = np.linalg.norm(steps_mm, axis=0)
    smallest, largest = _PLAUSIBLE_SPACING_MM
    if not np.all((spacing >= smallest) & (spacing <= largest)):
        sides = " x ".join(f"{side:.3g}" for side in spacing)
        raise bad_geometry(name, f"its voxels measure {sides} mm, outside {smallest:g} to {largest:g} mm")
    if abs(np.linalg.det(steps_mm / spacing)) < 0.5:
        raise bad_geometry(name, "its axes are far from perpendicular")
    if not np.all(np.abs(origin_mm) < _FARTHEST_ORIGIN_MM):
        raise bad_geometry(name, "its origin is not a place in a scanner")
    return np.block([[steps_mm, np.reshape(origin_mm, (3, 1))], [np.zeros(3), 1.0]])


def bad_geometry(name: str, cause: str) -> ScanError:
    return ScanError(Reason.BAD_GEOMETRY, f"{name} cannot be placed in space: {cause}")


@dataclass(frozen=True)
class Grid:
    """Slice `i` lies at `origin_mm + slots[i] * step_mm`. Duplicates share a slot; one slice has no step."""

    slots: np.ndarray
    origin_mm: np.ndarray
    step_mm: np.ndarray | None


def fit_grid(positions_mm: np.ndarray, normal: np.ndarray, name: str) -> Grid:
    """Order (n, 3) slice positions along the normal, leaving slots free where slices are missing."""
    heights = positions_mm @ normal
    order = np.argsort(heights, kind="stable")
    first, last = positions_mm[order[0]], positions_mm[order[-1]]
    gaps = np.diff(heights[order])
    slots = np.zeros(len(order), int)
    if not np.any(gaps > _SAME_PLACE_MM):
        return Grid(slots, first, None)

    slots[order[1:]] = np.cumsum(np.rint(gaps / _usual_gap(gaps[gaps > _SAME_PLACE_MM])))
    step = (last - first) / slots.max()
    off_grid = np.linalg.norm(first + slots[:, None] * step - positions_mm, axis=1).max()
    if not off_grid <= _OFF_GRID_MM:
        raise bad_geometry(
            name, f"its slices are unevenly spaced, up to {off_grid:.2f} mm off a regular grid"
        )
    return Grid(slots, first, step)


def _usual_gap(gaps: np.ndarray) -> float:
    """The mean of the gaps near the median, in which the rounding of positions cancels."""
    median = np.quantile(gaps, 0.5, method="lower")
    return float(gaps[np.abs(gaps - median) < 0.3 * median].mean())
