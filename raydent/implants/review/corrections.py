"""How a reviewer's decisions are matched to implant sites, and what they do to the tables."""

import math

import numpy as np
import pyarrow as pa

from raydent.archive.tables import Table
from raydent.implants.review.labels import SITE_WITHIN_MM, read_implant_labels
from raydent.implants.review.scoring import FOUND_WITHIN_MM
from raydent.implants.slices.bite import ROOTWARD
from raydent.implants.slices.grid import Grid, named
from raydent.implants.training.targets import CrownPlanes
from raydent.stages.corrections import Corrections, UnusableEdit, point_of
from raydent.stages.modality import Row

_DIRECTION = ("dx", "dy", "dz")
_LINE_MM = 10.0
_MOST_DIGITS = 8


class SiteCorrections(Corrections):
    aspect = "site"
    numbers = ("x", "y", "z", *_DIRECTION)
    name_column = "site"
    markup_types = ("Line", "Fiducial")
    new_markup_words = ("site", "implant")

    def describe(self, row: Row) -> str:
        return f"site {row['site']}" if row["site"] else "the whole scan"

    def distance(self, record: Row, first: Row, second: Row) -> float:
        """Sites are known by their place, since another model may number them differently."""
        gap_mm = math.dist(point_of(first), point_of(second))
        return gap_mm if gap_mm < FOUND_WITHIN_MM else math.inf

    def find(self, record: Row, row: Row, items: list[Row]) -> Row | None:
        if any(row[name] is None for name in "xyz"):
            return next((item for item in items if str(item["site"]) == row["site"]), None)
        return self.nearest(record, row, items)

    def as_exported(self, table: Table) -> Table:
        sites = read_implant_labels(table)  # which also refuses a faulty table
        if len(table) == sum(max(len(axes), 1) for axes in sites.values()):
            return table
        rows = []
        for scan, axes in sites.items():
            places = [
                {"site": axis.site} | named("x y z", axis.point) | named("dx dy dz", axis.direction)
                for axis in axes
            ]
            rows += [{"scan": scan, **place} for place in places or [dict.fromkeys(["site", *self.numbers])]]
        return Table.from_arrow(table.name, pa.Table.from_pylist(rows))

    def checked(self, record: Row | None, row: Row, seen: Row | None) -> Row:
        direction = [row[name] for name in _DIRECTION]
        if (
            any(row[name] is None for name in "xyz")
            or 0 < direction.count(None) < 3
            or direction == [0, 0, 0]
        ):
            raise UnusableEdit(
                "row(s) have only part of a site, and are not used; to reject one, clear x to dz"
            )
        if record and math.dist(point_of(row), _planes(record).points.mean(0)) > SITE_WITHIN_MM:
            raise UnusableEdit("corrected site(s) lie far from the arch, and are not used")
        name = row["site"] or ""
        checked = row | {"site": int(name) if name.isdecimal() and len(name) <= _MOST_DIGITS else None}
        if None not in direction:
            checked |= named("dx dy dz", np.divide(direction, np.linalg.norm(direction)))
        return checked

    def tables(self, record: Row, rows: list[Row]) -> dict[str, list[Row]]:
        """A reviewed site's rows in `slices` are projected from its axis."""
        planes = _planes(record)
        grid = Grid(np.reshape(record["grid"]["to_patient"], (4, 4)), record["grid"]["shape"])
        sites = [row for row in rows if not row["reviewed"]]
        taken = {site["site"] for site in sites}
        slices = [row for row in record["slices"] if row["site"] in taken]
        highest = max((row.get("site") or 0 for row in (*rows, *record["implants"])), default=0)
        for row in filter(lambda row: row["reviewed"], rows):
            number = row.get("site")
            if number is None or number in taken:
                number = highest = highest + 1
            taken.add(number)
            point = np.array(point_of(row))
            jaw = planes.jaw_at(point)
            rootward = _rootward(row, jaw)
            site = row | named("dx dy dz", rootward)
            site |= {"site": number, "jaw": jaw, "score": 1.0, "axis_uncertainty_deg": None}
            sites.append(site)
            slices += grid.slice_rows(site, point, rootward, ())
        return {"implants": sorted(sites, key=lambda site: site["site"]), "slices": slices}

    def to_markup(self, row: Row) -> Row:
        """A scan with no site gets a point that is not placed. Locking it confirms that there is none."""
        if row["x"] is None:
            return {"type": "Fiducial", "name": "no site", "points": {"no site": None}}
        name, point = f"site {row['site']}", np.array(point_of(row))
        if row["dx"] is None:
            return {"type": "Fiducial", "name": name, "points": {name: point}}
        apex = point + _LINE_MM * np.array([row[column] for column in _DIRECTION])
        return {"type": "Line", "name": name, "points": {name: point, f"{name} apex": apex}}

    def from_markup(self, markup: Row, identity: Row, points: np.ndarray, to_lps: np.ndarray) -> Row:
        along = points[-1] - points[0]
        return named("x y z", points[0]) | named(
            "dx dy dz", along / np.linalg.norm(along) if along.any() else None
        )


def _planes(record: Row) -> CrownPlanes:
    rows = record["crown_slices"]
    normal = np.array([rows[0][name] for name in ("nx", "ny", "nz")])
    return CrownPlanes.from_table(np.array(list(map(point_of, rows))), normal, rows[0]["bite"])


def _rootward(row: Row, jaw: str | None) -> np.ndarray | None:
    """Return a site's direction, turned to point from the crown to the root. People draw lines either way."""
    if row["dx"] is None:
        return None
    direction = np.array([row[name] for name in _DIRECTION])
    return -direction if jaw and direction[2] * ROOTWARD[jaw] < 0 else direction
