"""How a reviewer's decisions are matched to teeth, and what they do to the table `teeth`."""

import math

import numpy as np
import pyarrow as pa

from raydent.archive.tables import Table
from raydent.stages.corrections import Corrections, UnusableEdit, point_of
from raydent.stages.modality import Kind, Row
from raydent.teeth import numbering

_QUATERNION = ("qw", "qx", "qy", "qz")
# Enough for a quaternion that was rounded to one decimal.
_UNIT_WITHIN = 0.1
# Neighbouring origins are at least 5 mm apart.
_SAME_TOOTH_MM = 3.5


class PoseCorrections(Corrections):
    aspect = "pose"
    numbers = ("x", "y", "z", *_QUATERNION)
    name_column = "label"
    number_column = "fdi"
    markup_types = ("Plane",)

    def describe(self, row: Row) -> str:
        return f"tooth {row['fdi'] or row['label'] or 'with no number'}"

    def distance(self, record: Row, first: Row, second: Row) -> float:
        """A label from the file is part of the scan's content. One from the segmenter may change with the model."""
        if record.get("kind") == Kind.TOOTH:
            return 0  # its label comes from its file's name, which may change
        if record.get("segmented_by") != "raydent":
            return 0 if first["label"] == second["label"] else math.inf
        gap_mm = math.dist(point_of(first), point_of(second))
        return gap_mm if gap_mm < _SAME_TOOTH_MM else math.inf

    def find(self, record: Row, row: Row, items: list[Row]) -> Row | None:
        """The place comes first where the segmenter may have misnumbered. Then the label, as `fdi` may be edited."""
        if record.get("kind") == Kind.TOOTH and items:
            return items[0]
        is_placed = record.get("segmented_by") == "raydent" and None not in point_of(row)
        if is_placed and (nearest := self.nearest(record, row, items)):
            return nearest
        matches = (
            item for name in ("label", "fdi") for item in items if row[name] and item[name] == row[name]
        )
        return next(matches, None)

    def as_exported(self, table: Table) -> Table:
        from raydent.teeth.poses.rows import matrix_to_row
        from raydent.teeth.review.labels import read_pose_labels

        labels = read_pose_labels(table)  # which also refuses a faulty table
        if table.has(*self.numbers):
            return table
        rows = [
            {"scan": scan, "label": tooth.label, "fdi": tooth.fdi, **matrix_to_row(tooth.tooth_to_scan)}
            for scan, teeth in labels.by_scan.items()
            for tooth in teeth
        ]
        return Table.from_arrow(table.name, pa.Table.from_pylist(rows))

    def checked(self, record: Row | None, row: Row, seen: Row | None) -> Row:
        from raydent.teeth.review.labels import ORIGIN_WITHIN_MM

        if row["fdi"] is not None and not numbering.is_fdi(row["fdi"]):
            raise UnusableEdit("row(s) have an `fdi` that is not an FDI number, and are not used")
        if any(row[name] is None for name in self.numbers):
            raise UnusableEdit(
                "row(s) have only part of a pose, and are not used; to reject a tooth, clear all of it"
            )
        length = math.hypot(*(row[name] for name in _QUATERNION))
        if abs(length - 1) > _UNIT_WITHIN:
            raise UnusableEdit("row(s) have a quaternion far from unit length, and are not used")
        if seen and math.dist(point_of(row), point_of(seen)) > 2 * ORIGIN_WITHIN_MM:
            raise UnusableEdit("corrected teeth lie far from their crown, and are not used")
        return row | {name: row[name] / math.copysign(length, row["qw"]) for name in _QUATERNION}

    def tables(self, record: Row, rows: list[Row]) -> dict[str, list[Row]]:
        return {"teeth": rows}

    def to_markup(self, row: Row) -> Row:
        from raydent.teeth.review.planes import to_plane

        return to_plane(row)

    def from_markup(self, markup: Row, identity: Row, points: np.ndarray, to_lps: np.ndarray) -> Row:
        from raydent.teeth.review.planes import from_plane

        return from_plane(markup, identity, points[0], to_lps)
