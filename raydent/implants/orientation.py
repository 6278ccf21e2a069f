"""Views of a volume in another storage order. No voxel is copied, and no point moves."""

import numpy as np

from raydent.implants.volume import Volume


def spacing_mm(volume: Volume) -> np.ndarray:
    """Return the (3,) distances between neighbouring columns, rows and slices.

    >>> spacing_mm(Volume(np.zeros((2, 2, 2)), np.diag([0.2, -0.3, 0.4, 1]))).tolist()
    [0.2, 0.3, 0.4]
    """
    return np.linalg.norm(volume.index_to_patient[:3, :3], axis=0)


def transform(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Apply a 4x4 matrix to (..., 3) points.

    >>> transform(np.diag([2, 2, 2, 1]), np.array([1, 2, 3])).tolist()
    [2, 4, 6]
    """
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def axial(volume: Volume) -> Volume:
    """View a volume as slices along the stored axis nearest the patient's z. The other two keep their order."""
    counts = volume.voxels.shape[::-1]
    cosines_with_z = np.abs(volume.index_to_patient[2, :3]) / spacing_mm(volume)
    # A lone slice stays a slice, whichever way it faces.
    slice_axis = counts.index(1) if 1 in counts else int(cosines_with_z.argmax())
    in_plane_axes = [axis for axis in range(3) if axis != slice_axis]
    return _reordered(volume, [*in_plane_axes, slice_axis])


def upright(volume: Volume) -> Volume:
    """View a volume as axial, with columns running to the patient's left, rows to the back and slices up.

    >>> head_first = Volume(np.arange(8).reshape(2, 2, 2), np.diag([1, 1, -1, 1]))
    >>> upright(head_first).voxels[:, 0, 0].tolist()
    [4, 0]
    """
    volume = axial(volume)
    cosines_with_x = np.abs(volume.index_to_patient[0, :3]) / spacing_mm(volume)
    if cosines_with_x[1] > cosines_with_x[0]:
        volume = _reordered(volume, [1, 0, 2])
    voxels = volume.voxels
    matrix = volume.index_to_patient.astype(float)
    for axis in np.flatnonzero(np.diag(matrix)[:3] < 0).tolist():
        matrix[:, 3] += matrix[:, axis] * (voxels.shape[2 - axis] - 1)
        matrix[:, axis] *= -1
        voxels = np.flip(voxels, 2 - axis)
    return Volume(voxels, matrix, volume.flags)


def _reordered(volume: Volume, order: list[int]) -> Volume:
    """Permute the (column, row, slice) axes."""
    voxels = volume.voxels.T.transpose(order).T
    return Volume(voxels, volume.index_to_patient[:, [*order, 3]], volume.flags)
