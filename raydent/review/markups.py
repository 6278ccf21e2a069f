"""3D Slicer's markups files, written and read back. Each stage gives the geometry of its own markups.

Slicer does not save a markup's name, so all that identifies it is in its first control point's description.
The format is followed as Slicer's code has it, which differs from its schema.
"""

import json
import re
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from posixpath import basename, dirname

import numpy as np

from raydent.archive import storage
from raydent.archive.listing import list_files, locate
from raydent.archive.tables import Table
from raydent.errors import UsageError
from raydent.review.edits import parse_proposal
from raydent.stages.corrections import Corrections
from raydent.stages.labelling import LeftOut
from raydent.stages.modality import Row
from raydent.stages.registry import stages
from raydent.stages.stage import Stage

SUFFIX = ".mrk.json"
MAX_FILE_BYTES = 20_000_000
RAS_TO_LPS = np.array([-1.0, -1.0, 1.0])
_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/main/Modules/Loadable/Markups/Resources/Schema/"
    "markups-schema-v1.0.3.json#"
)
_IDENTITY = ("scan", "case", "fingerprint", "proposed", "reviewed")
_READ_THREADS = 16


def markups_for(rows: list[Row], corrections: Corrections, *, together: bool) -> list[Row]:
    """Return the markups of one scan's exported rows. With `together`, each also lists the others."""
    name = corrections.name_column
    markups = []
    for row in rows:
        markup = corrections.to_markup(row)
        identity = {key: row[key] for key in _identity_columns(corrections) if row.get(key)}
        identity |= markup.pop("identity", {})
        if together and (others := {other[name]: other["proposed"] for other in rows if other is not row}):
            identity["others"] = others
        points = [
            {
                "label": label,
                "description": json.dumps(identity),
                "position": "" if position is None else position.tolist(),
                "positionStatus": "undefined" if position is None else "defined",
            }
            for label, position in markup.pop("points").items()
        ]
        common = {
            "coordinateSystem": "LPS",
            "coordinateUnits": "mm",
            "locked": False,
            "controlPoints": points,
        }
        markups.append(common | markup)
    return markups


def document(markups: list[Row]) -> bytes:
    return json.dumps({"@schema": _SCHEMA, "markups": markups}).encode()


def files_under(url: str) -> list[str]:
    """Return the URL of each markups file in a folder and its subfolders."""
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


def read(urls: list[str]) -> tuple[list[tuple[Stage, Table]], LeftOut]:
    """Return each stage's markups as a table like its CSV export, and the markups that were passed over."""
    with ThreadPoolExecutor(_READ_THREADS) as pool:
        found = list(zip(urls, pool.map(_markups_in, urls), strict=True))
    tables = []
    left_out: LeftOut = defaultdict(list)
    for stage in stages():
        if not (corrections := stage.corrections):
            continue
        rows = [row for url, markups in found for row in _rows(url, markups, corrections, left_out)]
        _adopt_new_items(rows, corrections)
        rows += _unsaved_items(rows, corrections)
        if rows:
            names = (*_identity_columns(corrections), *corrections.numbers)
            columns = {
                name: ["" if row.get(name) is None else str(row[name]) for row in rows] for name in names
            }
            tables.append((stage, Table("The markups", columns, [row["file"] for row in rows])))
    return tables, left_out


def _identity_columns(corrections: Corrections) -> list[str]:
    return [*_IDENTITY, corrections.name_column, *filter(None, [corrections.number_column])]


def _markups_in(url: str) -> list[Row]:
    try:
        return list(json.loads(storage.read_bytes(url))["markups"])
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise _damaged(url, error) from None


def _damaged(url: str, error: Exception) -> UsageError:
    return UsageError(f"{url} is damaged, or is not a Slicer markups file ({error!r})")


def _rows(url: str, markups: list[Row], corrections: Corrections, left_out: LeftOut) -> list[Row]:
    """Return the rows of those markups that are the stage's. Others, such as an angle, are someone's measurements."""
    rows = []
    try:
        for markup in markups:
            if markup["type"] not in corrections.markup_types or not markup.get("controlPoints"):
                continue
            row = _identity(markup)
            if not row and not _is_new_item(url, markup, corrections):
                words = " or ".join(corrections.new_markup_words)
                left_out[
                    f"markup(s) are taken for measurements, since their names do not start with {words}"
                ].append(url)
                continue
            if markup.get("locked") or any(point.get("locked") for point in markup["controlPoints"]):
                row["reviewed"] = True
            rows.append(row | _numbers(url, markup, row, corrections) | {"file": url})
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise _damaged(url, error) from None
    return rows


def _identity(markup: Row) -> Row:
    """Return what raydent wrote in the description. A reviewer may have typed more after it."""
    for point in markup["controlPoints"]:
        if point.get("description", "").startswith("{"):
            return dict(json.JSONDecoder().raw_decode(point["description"])[0])
    return {}


def _is_new_item(url: str, markup: Row, corrections: Corrections) -> bool:
    """Slicer names a markup's file and its points after the markup."""
    if not corrections.new_markup_words:
        raise UsageError(
            f"{url} holds a {markup['type'].lower()} that raydent did not export, so what it stands for is unknown"
        )
    names = [
        basename(url),
        markup.get("name", ""),
        *(point.get("label", "") for point in markup["controlPoints"]),
    ]
    starts = re.compile("|".join(corrections.new_markup_words), re.IGNORECASE)
    return any(starts.match(name) for name in names)


def _numbers(url: str, markup: Row, identity: Row, corrections: Corrections) -> Row:
    if markup.get("coordinateUnits", "mm") != "mm":
        raise UsageError(f"{url} is not in millimetres")
    to_lps = {"LPS": np.ones(3), "RAS": RAS_TO_LPS}[markup.get("coordinateSystem", "LPS")]
    placed = [
        point["position"]
        for point in markup["controlPoints"]
        if point.get("positionStatus", "defined") == "defined" and point["position"]
    ]
    if not placed:
        return {}
    return corrections.from_markup(markup, identity, np.array(placed, float).reshape(-1, 3) * to_lps, to_lps)


def _adopt_new_items(rows: list[Row], corrections: Corrections) -> None:
    """Give each markup that was drawn in Slicer to the scan whose markups share its folder."""
    scans: dict[str, set[str]] = defaultdict(set)
    for row in rows:
        if "scan" in row:
            scans[dirname(row["file"])].add(row["scan"])
    rows[:] = [row for row in rows if "scan" in row or "x" in row]
    for number, row in enumerate((row for row in rows if "scan" not in row), start=1):
        beside = scans[dirname(row["file"])]
        if len(beside) != 1:
            raise UsageError(
                f"{row['file']} holds a new {corrections.aspect} of an unknown scan. "
                "Save it in its scan's own folder of the export"
            )
        row |= {"scan": min(beside), corrections.name_column: f"new {number}"}


def _unsaved_items(rows: list[Row], corrections: Corrections) -> list[Row]:
    """Slicer saves only what changed, so an item that is missing has not been reviewed, rather than removed."""
    name_column = corrections.name_column
    present = {(row["scan"], str(row.get(name_column))) for row in rows}
    missing = {}
    for row in rows:
        for name, cell in row.get("others", {}).items():
            try:
                proposal = parse_proposal(cell, len(corrections.numbers))
            except (ValueError, AttributeError, OverflowError) as error:
                raise _damaged(row["file"], error) from None
            numbers = zip(corrections.numbers, proposal.numbers, strict=True)
            missing[row["scan"], name] = {
                **{key: row.get(key) for key in ("scan", "fingerprint", "file")},
                **{column: value for column, value in numbers if not np.isnan(value)},
                name_column: name,
                "proposed": cell,
            }
    return [row for key, row in missing.items() if key not in present]
