"""The one conversion between a pose's columns in a table and its 4x4 tooth-to-scan matrix."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

POSE_COLUMNS = ("qw", "qx", "qy", "qz", "x", "y", "z")
"""A unit quaternion with its scalar first, then the origin in millimetres."""


def to_matrices(numbers: np.ndarray) -> np.ndarray:
    """Convert (..., 7) values of `POSE_COLUMNS` to (..., 4, 4) matrices.

    >>> to_matrices(np.array([1.0, 0, 0, 0, 5, 6, 7]))[:3, 3].tolist()
    [5.0, 6.0, 7.0]
    """
    matrices = np.zeros((*numbers.shape[:-1], 4, 4))
    matrices[..., :3, :3] = Rotation.from_quat(numbers[..., :4], scalar_first=True).as_matrix()
    matrices[..., :3, 3] = numbers[..., 4:]
    matrices[..., 3, 3] = 1
    return matrices


def row_to_matrix(row: Mapping[str, Any]) -> np.ndarray:
    """Return the 4x4 matrix of one row that has `POSE_COLUMNS`."""
    return to_matrices(np.array([row[name] for name in POSE_COLUMNS], float))


def to_rows(rotations: np.ndarray, origins: np.ndarray) -> list[dict[str, Any]]:
    """Convert (n, 3, 3) rotations and (n, 3) origins to rows of `POSE_COLUMNS`, with `qw` never negative.

    >>> to_rows(np.eye(3)[None], np.zeros((1, 3)))
    [{'qw': 1.0, 'qx': 0.0, 'qy': 0.0, 'qz': 0.0, 'x': 0.0, 'y': 0.0, 'z': 0.0}]
    """
    quaternions = Rotation.from_matrix(rotations).as_quat(canonical=True, scalar_first=True)
    numbers = np.hstack([quaternions, origins]).tolist()
    return [dict(zip(POSE_COLUMNS, pose, strict=True)) for pose in numbers]


def matrix_to_row(tooth_to_scan: np.ndarray) -> dict[str, Any]:
    """Return one 4x4 matrix as a row of `POSE_COLUMNS`."""
    [row] = to_rows(tooth_to_scan[None, :3, :3], tooth_to_scan[None, :3, 3])
    return row
