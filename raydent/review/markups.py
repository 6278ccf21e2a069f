"""3D Slicer's markups: a plane for a tooth and a line for an implant, written and read back.

Slicer does not save a markup's name, so all that identifies it is in its first control point's description.
The format is followed as Slicer's code has it, which differs from its schema.
"""

import json
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from posixpath import dirname
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from raydent.archive import storage
from raydent.archive.listing import list_files, locate
from raydent.archive.options import MILLIMETRES
from raydent.archive.tables import Table
from raydent.errors import UsageError
from raydent.review.proposals import AXIS, POSE

SUFFIX = ".mrk.json"
MAX_FILE_BYTES = 20_000_000
_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/main/Modules/Loadable/Markups/Resources/Schema/"
    "markups-schema-v1.0.3.json#"
)
_LINE_MM = 10.0
_PLANE_REACH_MM = 4.0
_FLIP = np.array([-1.0, -1.0, 1.0])
_IDENTITY = (
    "scan",
    "case",
    "fingerprint",
    "fdi",
    "label",
    "site",
    "proposed",
    "reviewed",
    "unit",
    "ras",
    "others",
)

Row = dict[str, Any]


def document(teeth: list[Row], sites: list[Row]) -> bytes:
    """One scan's markups. Rows also hold its `unit`, and whether its mesh is tagged `ras`."""
    places = {site["site"]: site["proposed"] for site in sites}
    lines = [
        _line(
            site | {"others": {number: place for number, place in places.items() if number != site["site"]}}
        )
        for site in sites
    ]
    return json.dumps({"@schema": _SCHEMA, "markups": [*map(_plane, teeth), *lines]}).encode()


def _plane(tooth: Row) -> Row:
    signs, scale = _mesh_to_lps(tooth)
    pose = np.eye(4)
    quaternion = [tooth[name] for name in POSE[3:]]
    pose[:3, :3] = signs[:, None] * Rotation.from_quat(quaternion, scalar_first=True).as_matrix()
    pose[:3, 3] = signs * scale * [tooth[name] for name in "xyz"]
    reach = _PLANE_REACH_MM * scale
    # No objectToBase: an identity there would turn the plane by 180°.
    return _markup("Plane", tooth, str(tooth["fdi"] or tooth["label"] or "tooth"), pose[None, :3, 3]) | {
        "planeType": "pointNormal",
        "sizeMode": "absolute",
        "baseToNode": pose.ravel().tolist(),
        "planeBounds": [-reach, reach, -reach, reach],
        "display": {
            "handlesInteractive": True,
            "rotationHandleVisibility": True,
            "translationHandleVisibility": True,
        },
    }


def _line(site: Row) -> Row:
    point, name = np.array([site[name] for name in "xyz"]), f"site {site['site']}"
    if site["dx"] is None:
        return _markup("Fiducial", site, name, point[None])
    return _markup("Line", site, name, point + np.outer([0, _LINE_MM], [site[name] for name in AXIS[3:]]))


def _markup(kind: str, row: Row, name: str, points: np.ndarray) -> Row:
    identity = json.dumps({key: row[key] for key in _IDENTITY if row.get(key)})
    return {
        "type": kind,
        "name": name,
        "coordinateSystem": "LPS",
        "coordinateUnits": "mm",
        "locked": False,
        "controlPoints": [
            {
                "label": name + " apex" * index,
                "description": identity,
                "position": point,
                "positionStatus": "defined",
            }
            for index, point in enumerate(points.tolist())
        ],
    }


def _mesh_to_lps(row: Row) -> tuple[np.ndarray, float]:
    """Slicer shows a mesh's raw numbers as millimetres, and as LPS unless the file says that they are RAS."""
    return _FLIP if row.get("ras") else np.ones(3), 1 / MILLIMETRES[row.get("unit") or "mm"]


def files_under(url: str) -> list[str]:
    listing = list_files(url)
    if listing.errors:
        raise UsageError(f"Part of {url} cannot be listed: {listing.errors[0]}")
    found = [
        file for files in listing.folders.values() for file in files if file.name.lower().endswith(SUFFIX)
    ]
    if large := next((file for file in found if file.size > MAX_FILE_BYTES), None):
        raise UsageError(
            f"{locate(url, large.path)} has {large.size:,} bytes; the limit is {MAX_FILE_BYTES:,}"
        )
    return sorted(locate(url, file.path) for file in found if not file.name.startswith("."))


def read(urls: list[str]) -> list[Table]:
    """The planes as a table of poses, and the lines and points as one of sites."""
    with ThreadPoolExecutor(16) as pool:
        rows = [row for own in pool.map(_rows, urls) for row in own]
    teeth, sites = ([row for row in rows if ("qw" in row) == is_tooth] for is_tooth in (True, False))
    _adopt_new_sites(sites)
    sites += _unsaved_sites(sites)
    return [
        Table(
            "The markups",
            {
                name: ["" if row.get(name) is None else str(row[name]) for row in own]
                for name in (*_IDENTITY, *numbers)
            },
            [row["file"] for row in own],
        )
        for own, numbers in ((teeth, POSE), (sites, AXIS))
        if own
    ]


def _rows(url: str) -> list[Row]:
    try:
        found = json.loads(storage.read_bytes(url))["markups"]
        return [row | {"file": url} for markup in found if (row := _row(markup, url))]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise UsageError(f"{url} is damaged, or is not a Slicer markups file ({error!r})") from None


def _row(markup: Row, url: str) -> Row | None:
    """None for other kinds of markup, such as an angle that someone measured."""
    if markup["type"] not in ("Plane", "Line", "Fiducial") or not (points := markup.get("controlPoints")):
        return None
    if markup.get("coordinateUnits", "mm") != "mm":
        raise UsageError(f"{url} is not in millimetres")
    descriptions = [point.get("description", "") for point in points]
    row: Row = json.JSONDecoder().raw_decode(next((text for text in descriptions if text[:1] == "{"), "{}"))[
        0
    ]
    if markup.get("locked") or any(point.get("locked") for point in points):
        row["reviewed"] = True
    to_lps = {"LPS": np.ones(3), "RAS": _FLIP}[markup.get("coordinateSystem", "LPS")]
    placed = [
        point for point in points if point.get("positionStatus", "defined") == "defined" and point["position"]
    ]
    positions = np.array([point["position"] for point in placed], float).reshape(-1, 3) * to_lps
    if markup["type"] == "Plane":
        if "scan" not in row:
            raise UsageError(
                f"{url} holds a plane that raydent did not export, so its scan and tooth are unknown"
            )
        return row | dict(zip(POSE, _pose(markup, row, positions, to_lps), strict=True))
    direction = positions[-1] - positions[0] if len(positions) > 1 else np.zeros(3)
    numbers = [*positions[:1].ravel(), *(direction / np.linalg.norm(direction) if direction.any() else ())]
    return row | dict(zip(AXIS, numbers, strict=False)) if row or numbers else None


def _pose(markup: Row, row: Row, positions: np.ndarray, to_lps: np.ndarray) -> list[float | None]:
    if not len(positions):
        return [None] * len(POSE)
    base = np.reshape(markup["baseToNode"], (4, 4))[:3, :3] * to_lps[:, None]
    # Slicer flips the rows of both matrices when it writes LPS, although this one does not map into space.
    offset = np.eye(4)[:3]
    if "objectToBase" in markup:
        offset = np.reshape(markup["objectToBase"], (4, 4))[:3] * (to_lps * _FLIP)[:, None]
    signs, scale = _mesh_to_lps(row)
    rotation = Rotation.from_matrix(signs[:, None] * base @ offset[:, :3])
    return [*signs * (positions[0] + base @ offset[:, 3]) / scale, *rotation.as_quat(scalar_first=True)]


def _adopt_new_sites(sites: list[Row]) -> None:
    """A line drawn in Slicer belongs to the scan whose markups share its folder."""
    scans: dict[str, set[str]] = defaultdict(set)
    for site in sites:
        scans[dirname(site["file"])].update([site["scan"]] if "scan" in site else [])
    for number, site in enumerate(site for site in sites if "scan" not in site):
        if len(beside := scans[dirname(site["file"])]) != 1:
            raise UsageError(
                f"{site['file']} holds a line or point that raydent did not export. If it is a new site, save it in "
                "its scan's own folder; if not, remove it"
            )
        site.update(scan=min(beside), site=f"new {number + 1}")


def _unsaved_sites(sites: list[Row]) -> list[Row]:
    """Slicer saves only what changed, so a site that is missing has not been reviewed, rather than removed."""
    present = {(site["scan"], str(site.get("site"))) for site in sites}
    missing = {
        (site["scan"], number): {
            "scan": site["scan"],
            "site": number,
            "proposed": place,
            "file": site["file"],
        }
        | dict(zip(AXIS, place.replace("nan", "").split(" ")[1:], strict=True))
        for site in sites
        for number, place in site.get("others", {}).items()
    }
    return [row for key, row in missing.items() if key not in present]
