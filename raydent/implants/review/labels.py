"""Read implant labels from a table with `scan, site, x, y, z`, and optionally `dx, dy, dz`."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from raydent.archive.tables import Table
from raydent.implants.volume import Axis

SITE_WITHIN_MM = 70.0
"""The reach from the arch's middle to a third molar's root tip. A label beyond it is in other coordinates."""
# Points closer together than this say more about the labeller's hand than about the axis.
_MIN_SPAN_MM = 1.0

# A row's index, and what is wrong with it.
_Fault = tuple[int, str]


def read_implant_labels(table: Table) -> dict[str, list[Axis]]:
    """Return the sites of each labelled scan, in LPS millimetres. A faulty row raises, with its line.

    An empty list says that the scan was checked and has no site.
    """
    table.require("scan", "site", "x", "y", "z")
    points = table.numbers("x", "y", "z")
    directions = table.numbers("dx", "dy", "dz")
    rows_of: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for row, (scan, site) in enumerate(zip(table.paths("scan"), table.texts("site"), strict=True)):
        rows_of[scan][site].append(row)

    faults = dict(_conflicting_rows(rows_of, points, directions, table.places))
    faults.update(_incomplete_rows(table, points, directions))
    if faults:
        others = f" ({len(faults) - 1:,} more lines have faults)" if len(faults) > 1 else ""
        raise table.error(min(faults), faults[min(faults)] + others)
    return {
        scan: [_axis(site, points[rows], directions[rows[0]]) for site, rows in sites.items() if site]
        for scan, sites in rows_of.items()
    }


def _incomplete_rows(table: Table, points: np.ndarray, directions: np.ndarray) -> Iterator[_Fault]:
    """Find the rows that are only half filled in."""
    has_site = np.array([bool(site) for site in table.texts("site")], bool)
    point_cells = np.isfinite(points).sum(axis=1)
    direction_cells = np.isfinite(directions).sum(axis=1)
    has_numbers = point_cells + direction_cells > 0
    rules = {
        "dx, dy and dz are all zero": (directions == 0).all(axis=1),
        "give all of dx, dy and dz, or none": (direction_cells > 0) & (direction_cells < 3),
        "a site needs x, y and z": has_site & (point_cells < 3),
        "a point needs a site; leave both empty for a scan with none": ~has_site & has_numbers,
        "scan is empty": np.array([not scan for scan in table.texts("scan")], bool),
    }
    for cause, broken in rules.items():
        yield from ((int(row), cause) for row in np.flatnonzero(broken))


def _conflicting_rows(
    rows_of: dict[str, dict[str, list[int]]], points: np.ndarray, directions: np.ndarray, places: list[str]
) -> Iterator[_Fault]:
    """Find the rows that repeat or contradict another."""
    has_direction = np.isfinite(directions).any(axis=1)
    for scan, sites in rows_of.items():
        if "" in sites and len(sites) > 1:
            yield sites[""][0], f"says that {scan} has no site, but other lines give it one"
        for site, rows in sites.items():
            first_at: dict[bytes, int] = {}
            for row in rows:
                first = first_at.setdefault(points[row].tobytes(), row)
                if first != row:
                    yield row, f"repeats {places[first]}"
                elif row != rows[0] and (has_direction[row] or has_direction[rows[0]]):
                    cause = f"site {site} is also on {places[rows[0]]}; with dx, dy, dz it takes one line"
                    yield row, cause


def _axis(site: str, points: np.ndarray, direction: np.ndarray) -> Axis:
    """Make a site's axis. With no direction given, it is the least-squares line through the (n, 3) points."""
    centre = points.mean(axis=0)
    if np.isfinite(direction).all():
        return Axis(site, centre, direction / np.linalg.norm(direction))
    along = np.linalg.svd(points - centre, full_matrices=False).Vh[0]
    if np.ptp(points @ along) < _MIN_SPAN_MM:
        return Axis(site, centre, None)
    return Axis(site, centre, along)
