"""Views of a volume in another storage order. No voxel is copied, and no point moves."""

import numpy as np

from raydent.implants.volume import Volume


def spacing_mm(volume: Volume) -> np.ndarray:
    """Between neighbouring columns, rows and slices."""
    return np.linalg.norm(volume.index_to_patient[:3, :3], axis=0)


def transform(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Apply a 4x4 matrix to (..., 3) points."""
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def axial(volume: Volume) -> Volume:
    """Sliced along the stored axis nearest the patient's z, with the other two in their stored order."""
    counts = volume.voxels.shape[::-1]
    upwardness = np.abs(volume.index_to_patient[2, :3]) / spacing_mm(volume)
    through = counts.index(1) if 1 in counts else int(upwardness.argmax())
    return _reordered(volume, [*(axis for axis in range(3) if axis != through), through])


def upright(volume: Volume) -> Volume:
    """Axial, with columns running to the patient's left, rows to the back and slices up."""
    volume = axial(volume)
    leftwardness = np.abs(volume.index_to_patient[0, :3]) / spacing_mm(volume)
    if leftwardness[1] > leftwardness[0]:
        volume = _reordered(volume, [1, 0, 2])
    voxels, matrix = volume.voxels, volume.index_to_patient.astype(float)
    for axis in np.flatnonzero(np.diag(matrix)[:3] < 0).tolist():
        matrix[:, 3] += matrix[:, axis] * (voxels.shape[2 - axis] - 1)
        matrix[:, axis] *= -1
        voxels = np.flip(voxels, 2 - axis)
    return Volume(voxels, matrix, volume.flags)


def _reordered(volume: Volume, order: list[int]) -> Volume:
    voxels = volume.voxels.T.transpose(order).T
    return Volume(voxels, volume.index_to_patient[:, [*order, 3]], volume.flags)
