"""Implant labels from a mask in which each implant is drawn as a cylinder."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from raydent.errors import Reason, ScanError
from raydent.implants.orientation import transform
from raydent.implants.volume import Axis, Volume

# The smallest implants fill about 40 mm³, and a mouthful of the largest about 15,000.
_SPECK_MM3 = 1.0
_MOST_MARKED_MM3 = 20_000.0
_MOST_VALUES = 64
# The ratio up to which two variances count as equal, on a grid as coarse as 0.5 mm.
_ALIKE = 1.4


def axes_from_mask(mask: Volume) -> list[Axis]:
    """One axis through the centre of each cylinder, numbered from the patient's right.

    Zero is background. Cylinders may touch if their values differ. The sign of a direction means nothing.
    """
    steps = mask.index_to_patient[:3, :3]
    voxel_mm3 = abs(np.linalg.det(steps))
    if (marked_mm3 := np.count_nonzero(mask.voxels) * voxel_mm3) > _MOST_MARKED_MM3:
        raise ScanError(Reason.BAD_LABELS, f"the mask marks {marked_mm3:,.0f} mm³, too much for implants")
    bodies = [
        transform(mask.index_to_patient, indices[:, ::-1])
        for indices in _connected_parts(mask.voxels)
        if len(indices) * voxel_mm3 >= _SPECK_MM3
    ]
    bodies.sort(key=lambda points: points[:, 0].mean())
    return [
        Axis(
            str(number), points.mean(axis=0), None if len(mask.voxels) == 1 else _symmetry_axis(points, steps)
        )
        for number, points in enumerate(bodies, start=1)
    ]


def _connected_parts(voxels: np.ndarray) -> Iterator[np.ndarray]:
    """The (n, 3) indices of each. Only the box round each value is searched."""
    marked = np.argwhere(voxels)
    values = voxels[tuple(marked.T)]
    if len(distinct := np.unique(values)) > _MOST_VALUES:
        raise ScanError(Reason.BAD_LABELS, f"the mask holds {len(distinct):,} values, so it is not a mask")
    for value in distinct:
        indices = marked[values == value]
        corner, end = indices.min(axis=0), indices.max(axis=0) + 1
        parts, _ = ndimage.label(voxels[tuple(map(slice, corner, end))] == value, np.ones((3, 3, 3)))
        part_of = parts[tuple((indices - corner).T)]
        yield from (indices[members] for members in ndimage.value_indices(part_of).values())


def _symmetry_axis(points: np.ndarray, steps: np.ndarray) -> np.ndarray | None:
    """A cylinder spreads equally along two axes. Its own is the third, and need not be the longest."""
    # Each voxel is a box, whose own spread makes up for coarse slices.
    covariance = np.cov(points.T, bias=True) + steps @ steps.T / 12
    (least, middle, most), axes = np.linalg.eigh(covariance)
    is_long, is_flat = most / middle > _ALIKE, middle / least > _ALIKE
    if is_long and is_flat:
        place = ", ".join(f"{value:.1f}" for value in points.mean(axis=0))
        raise ScanError(
            Reason.BAD_LABELS,
            f"the mask's body at ({place}) mm is no cylinder; give two that touch different values",
        )
    if not is_long and not is_flat:
        return None
    return axes[:, 2 if is_long else 0]
