"""The two frames that the networks work in. Axes are the columns of a right-handed (3, 3) matrix."""

from typing import NamedTuple

import numpy as np


class Frame(NamedTuple):
    origin: np.ndarray
    axes: np.ndarray


def principal_frame(positions: np.ndarray, areas: np.ndarray) -> Frame:
    """Return a surface's principal axes, longest first. They turn with it, so its position makes no difference."""
    weights = areas / areas.sum(dtype=float)
    centred = np.array(positions.T, float, order="C")  # a row an axis, which is several times faster
    origin = centred @ weights
    centred -= origin[:, None]
    axes = np.linalg.eigh((centred * weights) @ centred.T)[1][:, ::-1].copy()
    for axis in axes.T[1:]:
        along = axis @ centred
        if (along * along * along) @ weights < 0:
            axis *= -1
    # An arch is nearly symmetric along its longest axis, so that sign comes from the other two.
    axes[:, 0] = np.cross(axes[:, 1], axes[:, 2])
    return Frame(origin, axes)


def arch_frame(positions: np.ndarray, tooth_areas: np.ndarray, places: np.ndarray, up: np.ndarray) -> Frame:
    """Return the frame at the teeth's centroid, with z towards the bite and y towards the front teeth.

    `places` run from 1 at a central incisor to 8 at a third molar. On a piece of an arch, y is the
    direction in which they fall. Quadrants 1 and 3 then lie at negative x.
    """
    weights = tooth_areas / tooth_areas.sum(dtype=float)
    origin = weights @ positions
    z = unit(up)
    forward = (weights * (weights @ places - places)) @ (positions - origin)
    # One tooth alone has no front: any direction serves.
    x = unit(np.cross(forward + 1e-6 * np.eye(3)[np.abs(z).argmin()], z))
    return Frame(origin, np.stack([x, np.cross(z, x), z], 1))


def unit(vector: np.ndarray) -> np.ndarray:
    return vector / max(float(np.linalg.norm(vector)), 1e-30)
