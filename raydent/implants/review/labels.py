"""Implant labels from a table: `scan, site, x, y, z`, and optionally `dx, dy, dz`."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from raydent.archive.tables import Table
from raydent.implants.volume import Axis

SITE_WITHIN_MM = 70.0
"""Of the middle of the arch, to the tip of a third molar's root. A label beyond it is in other coordinates."""
# Points closer together than this say more about the labeller's hand than about the axis.
_SHORTEST_SPAN_MM = 1.0

_Fault = tuple[int, str]


def read_implant_labels(table: Table) -> dict[str, list[Axis]]:
    """The sites of each labelled scan. An empty list says that the scan was checked and has none."""
    table.require("scan", "site", "x", "y", "z")
    points, directions = table.numbers("x", "y", "z"), table.numbers("dx", "dy", "dz")
    rows_of: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for row, (scan, site) in enumerate(zip(table.paths("scan"), table.texts("site"), strict=True)):
        rows_of[scan][site].append(row)

    faults = dict(_conflicts(rows_of, points, directions, table.places)) | dict(
        _gaps(table, points, directions)
    )
    if faults:
        others = f" ({len(faults) - 1:,} more lines have faults)" if len(faults) > 1 else ""
        raise table.error(min(faults), faults[min(faults)] + others)
    return {
        scan: [_axis(site, points[rows], directions[rows[0]]) for site, rows in sites.items() if site]
        for scan, sites in rows_of.items()
    }


def _gaps(table: Table, points: np.ndarray, directions: np.ndarray) -> Iterator[_Fault]:
    """Rows that are only half filled in."""
    has_site = np.array([bool(site) for site in table.texts("site")], bool)
    in_point, in_direction = np.isfinite(points).sum(axis=1), np.isfinite(directions).sum(axis=1)
    rules = {
        "dx, dy and dz are all zero": (directions == 0).all(axis=1),
        "give all of dx, dy and dz, or none": in_direction % 3 > 0,
        "a site needs x, y and z": has_site & (in_point < 3),
        "a point needs a site; leave both empty for a scan with none": ~has_site
        & (in_point + in_direction > 0),
        "scan is empty": np.array([not scan for scan in table.texts("scan")], bool),
    }
    for cause, broken in rules.items():
        yield from ((int(row), cause) for row in np.flatnonzero(broken))


def _conflicts(
    rows_of: dict[str, dict[str, list[int]]], points: np.ndarray, directions: np.ndarray, places: list[str]
) -> Iterator[_Fault]:
    """Rows that repeat or contradict another."""
    has_direction = np.isfinite(directions).any(axis=1)
    for scan, sites in rows_of.items():
        if "" in sites and len(sites) > 1:
            yield sites[""][0], f"says that {scan} has no site, but other lines give it one"
        for site, rows in sites.items():
            first_at: dict[bytes, int] = {}
            for row in rows:
                if (first := first_at.setdefault(points[row].tobytes(), row)) != row:
                    yield row, f"repeats {places[first]}"
                elif row != rows[0] and (has_direction[row] or has_direction[rows[0]]):
                    yield (
                        row,
                        f"site {site} is also on {places[rows[0]]}; with dx, dy, dz it takes one line",
                    )


def _axis(site: str, points: np.ndarray, direction: np.ndarray) -> Axis:
    """With no direction given, the least-squares line through the points."""
    centre = points.mean(axis=0)
    if np.isfinite(direction).all():
        return Axis(site, centre, direction / np.linalg.norm(direction))
    along = np.linalg.svd(points - centre, full_matrices=False)[2][0]
    return Axis(site, centre, along if np.ptp(points @ along) >= _SHORTEST_SPAN_MM else None)
