"""Read implant labels from a mask in which each implant is drawn as a cylinder."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from raydent.errors import Reason, ScanError
from raydent.implants.orientation import transform
from raydent.implants.volume import Axis, Volume

# The smallest implants fill about 40 mm³, and a mouthful of the largest about 15,000.
_SPECK_MM3 = 1.0
_MAX_MARKED_MM3 = 20_000.0
# Twice the number of teeth. A file with more values is a scan, not a mask.
_MAX_VALUES = 64
# The ratio up to which two variances count as equal, on a grid as coarse as 0.5 mm.
_EQUAL_VARIANCE_RATIO = 1.4


def axes_from_mask(mask: Volume) -> list[Axis]:
    """Return one axis through the centre of each cylinder, numbered from the patient's right.

    Zero is background. Cylinders may touch if their values differ. The sign of a direction means nothing.

    >>> voxels = np.zeros((20, 9, 9), np.uint8)
    >>> voxels[2:13, 3:6, 3:6] = 1
    >>> (axis,) = axes_from_mask(Volume(voxels, np.eye(4)))
    >>> axis.point.tolist(), abs(axis.direction).tolist()
    ([4.0, 4.0, 7.0], [0.0, 0.0, 1.0])
    """
    steps = mask.index_to_patient[:3, :3]
    voxel_mm3 = abs(np.linalg.det(steps))
    marked_mm3 = np.count_nonzero(mask.voxels) * voxel_mm3
    if marked_mm3 > _MAX_MARKED_MM3:
        raise ScanError(Reason.BAD_LABELS, f"the mask marks {marked_mm3:,.0f} mm³, too much for implants")
    bodies = [
        transform(mask.index_to_patient, indices[:, ::-1])
        for indices in _connected_parts(mask.voxels)
        if len(indices) * voxel_mm3 >= _SPECK_MM3
    ]
    bodies.sort(key=lambda points: points[:, 0].mean())
    axes = []
    for number, points in enumerate(bodies, start=1):
        direction = None if len(mask.voxels) == 1 else _symmetry_axis(points, steps)
        axes.append(Axis(str(number), points.mean(axis=0), direction))
    return axes


def _connected_parts(voxels: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the (n, 3) indices of each connected body of one value. Only the box round each value is searched."""
    marked = np.argwhere(voxels)
    values = voxels[tuple(marked.T)]
    distinct = np.unique(values)
    if len(distinct) > _MAX_VALUES:
        raise ScanError(Reason.BAD_LABELS, f"the mask holds {len(distinct):,} values, so it is not a mask")
    for value in distinct:
        indices = marked[values == value]
        corner = indices.min(axis=0)
        end = indices.max(axis=0) + 1
        parts, _ = ndimage.label(voxels[tuple(map(slice, corner, end))] == value, np.ones((3, 3, 3)))
        part_of = parts[tuple((indices - corner).T)]
        yield from (indices[members] for members in ndimage.value_indices(part_of).values())


def _symmetry_axis(points: np.ndarray, steps: np.ndarray) -> np.ndarray | None:
    """Return the direction of a cylinder of (n, 3) points, or None if it spreads equally every way.

    A cylinder spreads equally along two axes. Its own is the third, and need not be the longest.
    """
    # Each voxel is a box, whose own spread makes up for coarse slices.
    covariance = np.cov(points.T, bias=True) + steps @ steps.T / 12
    (smallest, middle, largest), axes = np.linalg.eigh(covariance)
    is_long = largest / middle > _EQUAL_VARIANCE_RATIO
    is_flat = middle / smallest > _EQUAL_VARIANCE_RATIO
    if is_long and is_flat:
        place = ", ".join(f"{value:.1f}" for value in points.mean(axis=0))
        raise ScanError(
            Reason.BAD_LABELS,
            f"the mask's body at ({place}) mm is no cylinder; give two that touch different values",
        )
    if not is_long and not is_flat:
        return None
    return axes[:, 2 if is_long else 0]
