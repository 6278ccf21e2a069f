"""Pose tables, in our convention or in the user's own, to tooth-to-scan matrices."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from raydent.archive.tables import Table
from raydent.errors import UsageError
from raydent.teeth import numbering

Direction = Literal["tooth-to-scan", "scan-to-tooth"]

ORIGIN_WITHIN_MM = 12.0
"""How far from its crown's centre an origin can be, if the crown is long."""

_QUATERNION = ("qw", "qx", "qy", "qz")
_MATRIX = tuple(f"m{row}{column}" for row in range(4) for column in range(4))
_RIGID_WITHIN = 0.02
_AXES = {"x": (1, 0, 0), "y": (0, 1, 0), "z": (0, 0, 1)}
_AXES |= {"buccal": (0, 1, 0), "lingual": (0, -1, 0), "occlusal": (0, 0, 1), "apical": (0, 0, -1)}


class ToothLabel(NamedTuple):
    fdi: int | None
    label: int | None
    tooth_to_scan: np.ndarray

    def __str__(self) -> str:
        return f"tooth {self.fdi or self.label or 'with no number'}"


@dataclass
class PoseLabels:
    by_scan: dict[str, list[ToothLabel]] = field(default_factory=lambda: defaultdict(list))
    left_out: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """Rows that are not used, named under the cause."""


def holds_poses(table: Table) -> bool:
    return table.has("qw") or table.has("m00")


def read_pose_labels(
    table: Table, *, direction: Direction = "tooth-to-scan", axes: str = "x,y,z"
) -> PoseLabels:
    """`axes` names the table's three axes in terms of ours; see `parse_axes`."""
    if not (table.has("fdi") or table.has("label")):
        raise UsageError(f"{table.name} needs a column named fdi or label")
    fdis, numbers = _numbers(table, "fdi"), _numbers(table, "label")
    for row, fdi in enumerate(fdis):
        if fdi is not None and not numbering.is_fdi(fdi):
            raise table.error(row, f"{fdi} is not an FDI number; put other numbers in a column named label")
    poses, rigid = _quaternion_poses(table) if table.has("qw") else _matrix_poses(table)
    if direction == "scan-to-tooth":
        poses[:, :3, :3] = poses[:, :3, :3].mT.copy()
        poses[:, :3, 3:] = -poses[:, :3, :3] @ poses[:, :3, 3:]
    poses[:, :3, :3] = poses[:, :3, :3] @ _axes_by_row(table, fdis, axes).mT
    for row in np.flatnonzero(rigid & (np.linalg.det(poses[:, :3, :3]) < 0))[:1]:
        raise table.error(
            row, f"with --axes {axes} the pose is a reflection; a quaternion's axes are right-handed"
        )
    poses[rigid, :3, :3] = Rotation.from_matrix(poses[rigid, :3, :3]).as_matrix()

    labels = PoseLabels()
    rows_of_tooth = defaultdict(list)
    for row, scan in enumerate(table.paths("scan")):
        if not scan:
            raise table.error(row, "scan is empty")
        if rigid[row]:
            rows_of_tooth[scan, numbers[row], None if numbers[row] else fdis[row]].append(row)
        else:
            cause = "rows with empty cells, a quaternion far from unit length or a matrix that is not rigid"
            labels.left_out[cause].append(f"{scan}, {table.places[row]}")
    for (scan, *_), (first, *others) in rows_of_tooth.items():
        tooth = ToothLabel(fdis[first], numbers[first], poses[first])
        if others and not np.allclose(poses[others], poses[first], atol=1e-3):
            labels.left_out["teeth with duplicate rows that disagree"].append(f"{scan}, {tooth}")
            continue
        labels.by_scan[scan].append(tooth)
        for row in others:
            labels.left_out["duplicate rows"].append(f"{scan}, {tooth}, {table.places[row]}")
    return labels


def match(labels: list[ToothLabel], teeth: list[tuple[int | None, int | None]]) -> list[int | None]:
    """For each label, the index of its tooth among a scan's (fdi, label) pairs, or None.

    The number in the file comes first, since a reviewer may have corrected the FDI number.
    """
    by_fdi = {fdi: index for index, (fdi, _) in enumerate(teeth) if fdi is not None}
    by_label = {label: index for index, (_, label) in enumerate(teeth) if label is not None}
    if len(labels) == len(teeth) == 1 and None in (labels[0].fdi, teeth[0][0]):
        return [0]
    return [by_label.get(label.label or 0, by_fdi.get(label.fdi or 0)) for label in labels]


def parse_axes(text: str) -> dict[int, np.ndarray]:
    """By quadrant, the matrix whose columns are the user's axes in our tooth frame.

    `-y,x,z` holds for every tooth, and `13:x,y,z 24:-x,-y,z` differs by quadrant. An axis may also be
    buccal, lingual, occlusal, apical, or mesial or distal, which differ by quadrant themselves.
    """
    matrices = {}
    for part in re.split(r"[;\s]+", re.sub(r"\s*([,:])\s*", r"\1", text.strip().lower())):
        quadrants, _, names = part.rpartition(":")
        for quadrant in quadrants or "1234":
            mesial = (1 if quadrant in "13" else -1, 0, 0)
            known = _AXES | {"mesial": mesial, "distal": (-mesial[0], 0, 0)}
            columns = [
                np.multiply(known.get(name.lstrip("+-"), (0, 0, 0)), -1 if name.startswith("-") else 1)
                for name in names.split(",")
            ]
            matrices[quadrant] = np.array(columns).T
    if set(matrices) != set("1234") or any(
        m.shape != (3, 3) or not np.linalg.det(m) for m in matrices.values()
    ):
        raise UsageError(
            "--axes must give three different signed axes for each quadrant, "
            f"such as '-y,x,z' or '13:x,y,z 24:-x,-y,z'; got {text!r}"
        )
    return {int(quadrant): matrix for quadrant, matrix in matrices.items()}


def _axes_by_row(table: Table, fdis: list[int | None], axes: str) -> np.ndarray:
    matrices = np.stack([matrix for _, matrix in sorted(parse_axes(axes).items())])
    if (matrices == matrices[0]).all():
        return matrices[0]
    if None in fdis:
        raise table.error(fdis.index(None), "axes that differ by quadrant need an fdi number")
    return matrices[[numbering.quadrant(fdi) - 1 for fdi in fdis if fdi]]


def _numbers(table: Table, name: str) -> list[int | None]:
    values = table.numbers(name)[:, 0]
    for row in np.flatnonzero(values % 1 > 0)[:1]:
        raise table.error(row, f"{name} must be a whole number, got {values[row]}")
    return [None if value != value else int(value) for value in values.tolist()]


def _quaternion_poses(table: Table) -> tuple[np.ndarray, np.ndarray]:
    table.require(*_QUATERNION, "x", "y", "z")
    quaternions, origins = table.numbers(*_QUATERNION), table.numbers("x", "y", "z")
    rigid = (np.abs(np.linalg.norm(quaternions, axis=1) - 1) < _RIGID_WITHIN) & np.isfinite(origins).all(1)
    poses = np.tile(np.eye(4), (len(table), 1, 1))
    poses[rigid, :3, :3] = Rotation.from_quat(quaternions[rigid], scalar_first=True).as_matrix()
    poses[rigid, :3, 3] = origins[rigid]
    return poses, rigid


def _matrix_poses(table: Table) -> tuple[np.ndarray, np.ndarray]:
    table.require(*_MATRIX[:12])
    poses = table.numbers(*_MATRIX).reshape(-1, 4, 4)
    for row in np.flatnonzero((np.abs(poses[:, 3, :3]) > 1e-6).any(1))[:1]:
        raise table.error(row, "the last row of the matrix is not 0, 0, 0, 1; mRC is row R, column C")
    poses[:, 3] = (0, 0, 0, 1)
    skew = np.abs(poses[:, :3, :3].mT @ poses[:, :3, :3] - np.eye(3)).max((1, 2))
    rigid = (skew < _RIGID_WITHIN) & np.isfinite(poses).all((1, 2))
    poses[~rigid] = np.eye(4)
    return poses, rigid
