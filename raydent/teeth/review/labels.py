"""Reading tables of poses, in raydent's convention or the user's own, as tooth-to-scan matrices."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from raydent.archive.tables import Table
from raydent.errors import UsageError
from raydent.teeth import numbering
from raydent.teeth.poses.rows import POSE_COLUMNS, to_matrices

Direction = Literal["tooth-to-scan", "scan-to-tooth"]

ORIGIN_WITHIN_MM = 12.0
"""How far from its crown's centre an origin can be, if the crown is long."""

_MATRIX = tuple(f"m{row}{column}" for row in range(4) for column in range(4))
_RIGID_WITHIN = 0.02  # allows for numbers that were rounded to two decimals
_SAME_POSE_WITHIN = 1e-3  # in each entry of the matrix
_AXES = {"x": (1, 0, 0), "y": (0, 1, 0), "z": (0, 0, 1)}
_AXES |= {"buccal": (0, 1, 0), "lingual": (0, -1, 0), "occlusal": (0, 0, 1), "apical": (0, 0, -1)}


class ToothLabel(NamedTuple):
    """One tooth's pose in a table."""

    fdi: int | None
    label: int | None
    """Its number in the scan's file."""
    tooth_to_scan: np.ndarray
    """(4, 4), in millimetres."""

    def __str__(self) -> str:
        return f"tooth {self.fdi or self.label or 'with no number'}"


@dataclass
class PoseLabels:
    """The poses of a table."""

    by_scan: dict[str, list[ToothLabel]] = field(default_factory=lambda: defaultdict(list))
    left_out: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """Rows that are not used, named under the cause."""


def holds_poses(table: Table) -> bool:
    """Return whether the table has poses, as quaternions or as matrices."""
    return table.has("qw") or table.has("m00")


def read_pose_labels(
    table: Table, *, direction: Direction = "tooth-to-scan", axes: str = "x,y,z"
) -> PoseLabels:
    """Read a table's poses, and convert them to raydent's convention. Raise `UsageError` if it cannot be read.

    `direction` is the way that the table's poses map. `axes` names its axes in terms of ours; see `parse_axes`.
    """
    if not (table.has("fdi") or table.has("label")):
        raise UsageError(f"{table.name} needs a column named fdi or label")
    fdis = _whole_numbers(table, "fdi")
    file_labels = _whole_numbers(table, "label")
    for row, fdi in enumerate(fdis):
        if fdi is not None and not numbering.is_fdi(fdi):
            raise table.error(row, f"{fdi} is not an FDI number; put other numbers in a column named label")
    poses, is_rigid = _converted_poses(table, fdis, direction, axes)

    labels = PoseLabels()
    rows_of_tooth: dict[tuple[str, int | None, int | None], list[int]] = defaultdict(list)
    for row, scan in enumerate(table.paths("scan")):
        if not scan:
            raise table.error(row, "scan is empty")
        if not is_rigid[row]:
            cause = "rows with empty cells, a quaternion far from unit length or a matrix that is not rigid"
            labels.left_out[cause].append(f"{scan}, {table.places[row]}")
        elif file_labels[row]:
            rows_of_tooth[scan, file_labels[row], None].append(row)
        else:
            rows_of_tooth[scan, file_labels[row], fdis[row]].append(row)
    for (scan, *_), (first, *others) in rows_of_tooth.items():
        tooth = ToothLabel(fdis[first], file_labels[first], poses[first])
        if others and not np.allclose(poses[others], poses[first], atol=_SAME_POSE_WITHIN):
            labels.left_out["teeth with duplicate rows that disagree"].append(f"{scan}, {tooth}")
            continue
        labels.by_scan[scan].append(tooth)
        for row in others:
            labels.left_out["duplicate rows"].append(f"{scan}, {tooth}, {table.places[row]}")
    return labels


def _converted_poses(
    table: Table, fdis: list[int | None], direction: Direction, axes: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return (rows, 4, 4) poses in raydent's convention, and whether each row holds a rigid pose at all."""
    poses, is_rigid = _quaternion_poses(table) if table.has("qw") else _matrix_poses(table)
    if direction == "scan-to-tooth":
        poses[:, :3, :3] = poses[:, :3, :3].mT.copy()
        poses[:, :3, 3:] = -poses[:, :3, :3] @ poses[:, :3, 3:]
    poses[:, :3, :3] = poses[:, :3, :3] @ _axes_by_row(table, fdis, axes).mT
    reflections = np.flatnonzero(is_rigid & (np.linalg.det(poses[:, :3, :3]) < 0))
    if reflections.size:
        raise table.error(
            reflections[0],
            f"with --axes {axes} the pose is a reflection; a quaternion's axes are right-handed",
        )
    poses[is_rigid, :3, :3] = Rotation.from_matrix(poses[is_rigid, :3, :3]).as_matrix()  # undoes rounding
    return poses, is_rigid


def match(labels: list[ToothLabel], teeth: list[tuple[int | None, int | None]]) -> list[int | None]:
    """Return, for each label, the index of its tooth among a scan's (fdi, label) pairs, or None.

    The number in the file comes first, since a reviewer may have corrected the FDI number.

    >>> match([ToothLabel(21, None, np.eye(4)), ToothLabel(18, None, np.eye(4))], [(11, 8), (21, 9)])
    [1, None]
    """
    by_fdi = {fdi: index for index, (fdi, _) in enumerate(teeth) if fdi is not None}
    by_label = {label: index for index, (_, label) in enumerate(teeth) if label is not None}
    if len(labels) == len(teeth) == 1 and None in (labels[0].fdi, teeth[0][0]):
        return [0]
    return [by_label.get(label.label or 0, by_fdi.get(label.fdi or 0)) for label in labels]


def parse_axes(text: str) -> dict[int, np.ndarray]:
    """Return, by quadrant, the 3x3 matrix whose columns are the user's axes in our tooth frame.

    `-y,x,z` holds for every tooth, and `13:x,y,z 24:-x,-y,z` differs by quadrant. An axis may also be
    buccal, lingual, occlusal, apical, or mesial or distal, which differ by quadrant themselves.

    >>> parse_axes("mesial,buccal,occlusal")[2].diagonal().tolist()
    [-1, 1, 1]
    """
    matrices = {}
    tidied = re.sub(r"\s*([,:])\s*", r"\1", text.strip().lower())
    for part in re.split(r"[;\s]+", tidied):
        quadrants, _, names = part.rpartition(":")
        for quadrant in quadrants or "1234":
            matrices[quadrant] = np.array([_axis(name, quadrant) for name in names.split(",")]).T
    are_independent = all(matrix.shape == (3, 3) and np.linalg.det(matrix) for matrix in matrices.values())
    if set(matrices) != set("1234") or not are_independent:
        raise UsageError(
            "--axes must give three different signed axes for each quadrant, "
            f"such as '-y,x,z' or '13:x,y,z 24:-x,-y,z'; got {text!r}"
        )
    return {int(quadrant): matrix for quadrant, matrix in matrices.items()}


def _axis(name: str, quadrant: str) -> np.ndarray:
    """Return the direction of a signed axis in our tooth frame, or zeros if its name is unknown."""
    mesial_x = 1 if quadrant in "13" else -1
    known = _AXES | {"mesial": (mesial_x, 0, 0), "distal": (-mesial_x, 0, 0)}
    direction = np.array(known.get(name.lstrip("+-"), (0, 0, 0)))
    return -direction if name.startswith("-") else direction


def _axes_by_row(table: Table, fdis: list[int | None], axes: str) -> np.ndarray:
    """Return the (rows, 3, 3) matrices of `parse_axes`, or one matrix if all quadrants have the same."""
    matrices = np.stack([matrix for _, matrix in sorted(parse_axes(axes).items())])
    if (matrices == matrices[0]).all():
        return matrices[0]
    if None in fdis:
        raise table.error(fdis.index(None), "axes that differ by quadrant need an fdi number")
    return matrices[[numbering.quadrant(fdi) - 1 for fdi in fdis if fdi]]


def _whole_numbers(table: Table, name: str) -> list[int | None]:
    """Return a column's numbers, with None for empty cells."""
    values = table.numbers(name)[:, 0]
    fractional = np.flatnonzero(values % 1 > 0)
    if fractional.size:
        raise table.error(fractional[0], f"{name} must be a whole number, got {values[fractional[0]]}")
    return [None if math.isnan(value) else int(value) for value in values.tolist()]


def _quaternion_poses(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Return (rows, 4, 4) poses, and whether each is rigid. One that is not is replaced by the identity."""
    table.require(*POSE_COLUMNS)
    numbers = table.numbers(*POSE_COLUMNS)
    has_unit_length = np.abs(np.linalg.norm(numbers[:, :4], axis=1) - 1) < _RIGID_WITHIN
    is_rigid = has_unit_length & np.isfinite(numbers).all(1)
    poses = np.tile(np.eye(4), (len(table), 1, 1))
    poses[is_rigid] = to_matrices(numbers[is_rigid])
    return poses, is_rigid


def _matrix_poses(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Return the same as `_quaternion_poses`, from columns m00 to m33. The last row may be left out."""
    table.require(*_MATRIX[:12])
    poses = table.numbers(*_MATRIX).reshape(-1, 4, 4)
    transposed = np.flatnonzero((np.abs(poses[:, 3, :3]) > 1e-6).any(1))
    if transposed.size:
        raise table.error(
            transposed[0], "the last row of the matrix is not 0, 0, 0, 1; mRC is row R, column C"
        )
    poses[:, 3] = (0, 0, 0, 1)
    skew = np.abs(poses[:, :3, :3].mT @ poses[:, :3, :3] - np.eye(3)).max((1, 2))
    is_rigid = (skew < _RIGID_WITHIN) & np.isfinite(poses).all((1, 2))
    poses[~is_rigid] = np.eye(4)
    return poses, is_rigid
