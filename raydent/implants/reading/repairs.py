"""Mend missing slices, blank slices and voxels that are not numbers, where that is safe, and flag them."""

from itertools import pairwise

import numpy as np

from raydent.implants.reading.geometry import bad_geometry

MISSING_SLICES = "missing_slices"
DUPLICATE_SLICES = "duplicate_slices"
BLANK_SLICES = "blank_slices"
DAMAGED_FILES = "damaged_files"
INVALID_VOXELS = "invalid_voxels"

# Under half the height of a crown, so that no hole can hide one.
WIDEST_HOLE_MM = 3.0


def check_holes(present: np.ndarray, step_mm: float, name: str) -> None:
    """Refuse a stack with a hole too wide to fill. `present` holds the sorted indices of the slices that exist."""
    lost = int(np.diff(present).max(initial=1)) - 1
    if lost * step_mm > WIDEST_HOLE_MM + 1e-6:
        raise bad_geometry(
            name,
            f"{lost:,} slices in a row ({lost * step_mm:.1f} mm) are missing or blank, "
            f"and at most {WIDEST_HOLE_MM:g} mm is filled in",
        )


def mend_stack(voxels: np.ndarray, present: np.ndarray, step_mm: float, name: str) -> tuple[str, ...]:
    """Interpolate, in place, each slice that is not `present` or is blank, and return the flags.

    >>> voxels = np.array([[[0, 10]], [[0, 0]], [[4, 20]]])
    >>> mend_stack(voxels, np.array([0, 2]), step_mm=0.3, name="a series"), voxels[1].tolist()
    (('missing_slices',), [[2, 15]])
    """
    blank = present[blank_slices(voxels, present)]
    sound = np.setdiff1d(present, blank)
    check_holes(sound, step_mm, name)
    for below, above in pairwise(sound):
        for slot in range(below + 1, above):
            share = (slot - below) / (above - below)
            blend = (1 - share) * voxels[below] + share * voxels[above]
            voxels[slot] = blend if voxels.dtype.kind == "f" else np.rint(blend)
    flags = []
    if len(present) < len(voxels):
        flags.append(MISSING_SLICES)
    if len(blank):
        flags.append(BLANK_SLICES)
    return tuple(flags)


def blank_slices(voxels: np.ndarray, slots: np.ndarray) -> np.ndarray:
    """Tell which of `slots` hold one grey value throughout. Those at either end are padding, and do not count."""
    has_content = np.array([varies(voxels[slot]) for slot in slots])
    inside = np.logical_or.accumulate(has_content) & np.logical_or.accumulate(has_content[::-1])[::-1]
    return inside & ~has_content


def varies(pixels: np.ndarray) -> bool:
    """Say whether a slice has more than one value. A sparse sample nearly always settles it."""
    return any(part.min() != part.max() for part in (pixels[::16, ::16], pixels))


def mend_invalid_voxels(voxels: np.ndarray) -> tuple[str, ...]:
    """Turn NaN and infinity into the darkest value, in place, and return the flags."""
    if voxels.dtype.kind != "f" or np.isfinite([voxels.min(), voxels.max()]).all():
        return ()
    darkest = min(plane.min(initial=np.inf, where=np.isfinite(plane)) for plane in voxels)
    for plane in voxels:
        plane[~np.isfinite(plane)] = darkest if np.isfinite(darkest) else 0
    return (INVALID_VOXELS,)


def invert(voxels: np.ndarray) -> None:
    """Swap dark and bright in place. The complement of an integer cannot overflow."""
    if voxels.dtype.kind == "f":
        np.negative(voxels, out=voxels)
    else:
        np.invert(voxels, out=voxels)
