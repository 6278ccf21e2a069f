"""One simulated patient, and the same scan stored in other ways."""

from functools import cache

import numpy as np
from scipy import ndimage

from raydent.implants.phantoms.patient import random_patient, scan_volume
from raydent.implants.slices.crown_slices import crown_slices
from raydent.implants.volume import Volume

SEED = 3


@cache
def scanned(gaps=(1, 1), voxel_mm=0.4, field_mm=(44, 88, 88), seed=SEED):
    """A volume and its axes. The same `gaps` and `seed` give the same mouth."""
    rng = np.random.default_rng(seed)
    return scan_volume(rng, random_patient(rng, gaps=gaps), voxel_mm=voxel_mm, field_mm=field_mm)


@cache
def clean_slices():
    return crown_slices(scanned()[0])


def jaw_of(axis):
    return "upper" if axis.direction[2] > 0 else "lower"


def off_axis_mm(point, axis):
    return np.linalg.norm(np.cross(point - axis.point, axis.direction))


def restored(volume, order, flips):
    """The same voxels with their (slice, row, column) axes reordered, and some reversed."""
    new_to_old = np.zeros((4, 4))
    new_to_old[3, 3] = 1
    for new, (old, flip) in enumerate(zip(order, flips, strict=True)):
        new_to_old[2 - old, 2 - new] = -1 if flip else 1
        new_to_old[2 - old, 3] = flip * (volume.voxels.shape[old] - 1)
    voxels = np.flip(volume.voxels.transpose(order), tuple(np.flatnonzero(flips)))
    return Volume(np.ascontiguousarray(voxels), volume.index_to_patient @ new_to_old)


def resampled(volume, steps_mm, size_mm, centre=None):
    """On another grid, whose column, row and slice steps are the columns of `steps_mm`."""
    if centre is None:
        centre = volume.index_to_patient[:3] @ [*(np.array(volume.voxels.shape[::-1]) - 1) / 2, 1]
    counts = np.rint(np.divide(size_mm, np.linalg.norm(steps_mm, axis=0))).astype(int)
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([steps_mm, centre - steps_mm @ (counts - 1) / 2])
    new_to_old = np.linalg.inv(volume.index_to_patient) @ matrix
    voxels = ndimage.affine_transform(
        volume.voxels.T, new_to_old, output_shape=tuple(counts), order=1, cval=volume.voxels.min()
    )
    return Volume(voxels.T, matrix)


def cropped(volume, slices):
    matrix = volume.index_to_patient.copy()
    matrix[:3, 3] += (slices.start or 0) * matrix[:3, 2]
    return Volume(volume.voxels[slices], matrix)


def slice_at(volume, point):
    return round((np.linalg.inv(volume.index_to_patient) @ [*point, 1])[2])
