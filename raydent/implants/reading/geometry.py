"""Voxel spacing, and the regular grid on which a stack of slices lies."""

from dataclasses import dataclass

import numpy as np

from raydent.errors import Reason, ScanError, UsageError

Spacing = tuple[float, ...] | None
"""The user's voxel size in millimetres: one number, or three for column, row and slice."""

# The orientation was not recorded, so left, right, upper and lower are a guess.
ASSUMED_ORIENTATION = "assumed_orientation"

_PLAUSIBLE_SPACING_MM = (0.01, 20.0)
_MAX_ORIGIN_MM = 1e5
# The volume of the box on three unit axes: 1 if they are perpendicular, and 0.5 at a shear of 60 degrees.
_MIN_AXES_DETERMINANT = 0.5
# Slices closer than this are at the same position.
_SAME_PLACE_MM = 0.005
# A gap within this share of the median gap is between neighbouring slices.
_USUAL_GAP_TOLERANCE = 0.3
# Headers round positions, commonly to 0.01 mm.
_MAX_OFF_GRID_MM = 0.05
# Some round them to 0.1 mm, which is nearly a whole step.
_COARSE_ROUNDING_MM = 0.1
# Half of that rounding, and the error of a line that is fitted through rounded positions.
_MAX_OFF_ROUNDED_GRID_MM = 0.095
# This many separate holes, at more than this share of the steps, may be only the effect of rounding.
_MIN_FALSE_HOLES = 3
_FALSE_HOLE_SHARE = 0.04


def given_spacing(spacing_mm: Spacing, name: str, reason: Reason = Reason.NO_SPACING) -> np.ndarray:
    """Return the user's spacing as (column, row, slice) millimetres, for a file that records none.

    >>> given_spacing((0.2,), "a.png").tolist()
    [0.2, 0.2, 0.2]
    """
    if spacing_mm is None:
        raise ScanError(reason, f"{name} records no voxel spacing; give it in millimetres with --spacing")
    if len(spacing_mm) not in (1, 3) or not all(0 < value < np.inf for value in spacing_mm):
        raise UsageError(f"--spacing takes 1 or 3 positive numbers (column, row, slice), got {spacing_mm}")
    return np.broadcast_to(np.array(spacing_mm, float), 3)


def placement(steps_mm: np.ndarray, origin_mm: np.ndarray, name: str) -> np.ndarray:
    """Build the 4x4 `index_to_patient`, and refuse one that no scanner gives.

    The columns of the 3x3 `steps_mm` step one column, one row and one slice.
    """
    spacing = np.linalg.norm(steps_mm, axis=0)
    smallest, largest = _PLAUSIBLE_SPACING_MM
    if not np.all((spacing >= smallest) & (spacing <= largest)):
        sides = " x ".join(f"{side:.3g}" for side in spacing)
        raise bad_geometry(name, f"its voxels measure {sides} mm, outside {smallest:g} to {largest:g} mm")
    if abs(np.linalg.det(steps_mm / spacing)) < _MIN_AXES_DETERMINANT:
        raise bad_geometry(name, "its axes are far from perpendicular")
    if not np.all(np.abs(origin_mm) < _MAX_ORIGIN_MM):
        raise bad_geometry(name, "its origin is not a place in a scanner")
    return np.block([[steps_mm, np.reshape(origin_mm, (3, 1))], [np.zeros(3), 1.0]])


def bad_geometry(name: str, cause: str) -> ScanError:
    """Make the error for a scan whose voxels cannot be given positions."""
    return ScanError(Reason.BAD_GEOMETRY, f"{name} cannot be placed in space: {cause}")


@dataclass(frozen=True)
class SliceStack:
    """Slices on a regular grid: slice `i` lies at `origin_mm + slots[i] * step_mm`.

    Duplicates share a slot. A lone slice has no step.
    """

    slots: np.ndarray
    origin_mm: np.ndarray
    step_mm: np.ndarray | None


def fit_stack(positions_mm: np.ndarray, normal: np.ndarray, name: str) -> SliceStack:
    """Order (n, 3) slice positions along the normal, leaving slots free where slices are missing.

    >>> positions_mm = np.array([[0, 0, 2.0], [0, 0, 0], [0, 0, 0.5], [0, 0, 1.0]])
    >>> fit_stack(positions_mm, np.array([0, 0, 1]), "a series").slots.tolist()
    [4, 0, 1, 2]
    """
    heights = positions_mm @ normal
    order = np.argsort(heights, kind="stable")
    first = positions_mm[order[0]]
    last = positions_mm[order[-1]]
    gaps = np.diff(heights[order])
    is_apart = gaps > _SAME_PLACE_MM
    if not is_apart.any():
        return SliceStack(np.zeros(len(order), int), first, None)

    steps = np.rint(gaps / _usual_gap(gaps[is_apart]))
    slots = _slots(order, steps)
    step = (last - first) / slots.max()
    off_grid = np.linalg.norm(first + slots[:, None] * step - positions_mm, axis=1).max()
    is_on_grid = off_grid <= _MAX_OFF_GRID_MM
    has_many_holes = np.count_nonzero(steps > 1) >= max(_MIN_FALSE_HOLES, _FALSE_HOLE_SHARE * len(steps))
    if not is_on_grid or has_many_holes or not steps[is_apart].all():
        rounded = _fit_rounded(positions_mm, normal, order)
        if rounded and not (is_on_grid and np.array_equal(rounded.slots, slots)):
            return rounded
    if not is_on_grid:
        raise bad_geometry(
            name, f"its slices are unevenly spaced, up to {off_grid:.2f} mm off a regular grid"
        )
    return SliceStack(slots, first, step)


def _fit_rounded(positions_mm: np.ndarray, normal: np.ndarray, order: np.ndarray) -> SliceStack | None:
    """Fit a grid by least squares to positions that were rounded to 0.1 mm. Return None if they are not such."""
    in_tenths = (positions_mm - positions_mm[0]) / _COARSE_ROUNDING_MM
    if not np.allclose(in_tenths, np.rint(in_tenths), rtol=0, atol=1e-3):
        return None
    gaps = np.diff(positions_mm[order] @ normal)
    is_apart = gaps > _SAME_PLACE_MM
    # Rounding changes a gap by less than this.
    error_mm = _COARSE_ROUNDING_MM * np.abs(normal).sum()
    is_usual = is_apart & (gaps < np.median(gaps[is_apart]) + error_mm + _SAME_PLACE_MM)
    step_mm = gaps[is_usual].mean()
    is_hole = gaps > step_mm + error_mm - _SAME_PLACE_MM
    slots = _slots(order, np.where(is_hole, np.rint(gaps / step_mm), is_apart))
    step, origin = np.polyfit(slots, positions_mm, deg=1)
    off_grid = np.abs(origin + slots[:, None] * step - positions_mm).max()
    return SliceStack(slots, origin, step) if off_grid <= _MAX_OFF_ROUNDED_GRID_MM else None


def _slots(order: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Number the slices, given their order and the number of steps from each to the next."""
    slots = np.zeros(len(order), int)
    slots[order[1:]] = np.cumsum(steps)
    return slots


def _usual_gap(gaps: np.ndarray) -> float:
    """Average the gaps near the median, so that the rounding of positions cancels."""
    median = np.quantile(gaps, 0.5, method="lower")
    return float(gaps[np.abs(gaps - median) < _USUAL_GAP_TOLERANCE * median].mean())
