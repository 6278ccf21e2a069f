"""The LABELS argument: a table, a folder of tables or of Slicer markups, or the masks beside the volumes."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from posixpath import dirname
from typing import NamedTuple

import numpy as np

from raydent.archive import storage
from raydent.archive.listing import RESULTS_MARKER
from raydent.archive.tables import Table, clean_path, read_table
from raydent.errors import UsageError
from raydent.implants.review.labels import read_implant_labels
from raydent.implants.volume import Axis
from raydent.results.folder import Results
from raydent.review import markups, proposals
from raydent.review.proposals import AXIS, POSE, State
from raydent.teeth.review.labels import Direction, ToothLabel, holds_poses, read_pose_labels

MASKS = "masks"
UNREVIEWED = "proposals that nobody changed or accepted"
PARTLY_REVIEWED = "CBCT scans with sites still to review"
_IN_A_FOLDER = [f"{name}.{suffix}" for name in ("teeth", "implants") for suffix in ("csv", "parquet")]


class SomeSites(NamedTuple):
    """The reviewed part of a scan's sites."""

    axes: list[Axis]
    replaced: list[list[float]]
    """Where the model had proposed them, and those that were rejected."""


@dataclass
class Labels:
    """By scan, as `clean_path` spells it."""

    teeth: dict[str, list[ToothLabel]] = field(default_factory=dict)
    implants: dict[str, list[Axis]] = field(default_factory=dict)
    some_sites: dict[str, SomeSites] = field(default_factory=dict)
    cases: dict[str, str] = field(default_factory=dict)
    fingerprints: dict[str, str] = field(default_factory=dict)
    """Of the scan as it was when its labels were exported."""
    left_out: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    from_masks: bool = False
    are_proposals: bool = False
    """They are an export that nobody has touched."""

    @property
    def scans(self) -> set[str]:
        return self.teeth.keys() | self.implants.keys()

    def of(self, scans: Iterable[str]) -> "Labels":
        part = Labels(from_masks=self.from_masks)
        for scan in scans:
            for name in ("teeth", "implants", "cases", "fingerprints"):
                if scan in getattr(self, name):
                    getattr(part, name)[scan] = getattr(self, name)[scan]
        return part

    def is_stale(self, scan: str, fingerprint: str | None) -> bool:
        return fingerprint is not None and self.fingerprints.get(scan, fingerprint) != fingerprint


def read_labels(
    url: str, *, direction: Direction = "tooth-to-scan", axes: str = "x,y,z", or_proposals: bool = False
) -> Labels:
    """An export's untouched rows are left out, unless there are no others and `or_proposals` is set."""
    if url == MASKS:
        return Labels(from_masks=True)
    tables = _tables(storage.absolute(url))
    results = Results(dirname(tables[0].name)) if tables else None
    is_results = bool(results and results.url and storage.is_file(results.path(RESULTS_MARKER)))
    states = [
        proposals.states(table, POSE if holds_poses(table) else AXIS, is_results=is_results)
        for table in tables
    ]
    labels = Labels(are_proposals=any(map(len, states)) and not any(state.any() for state in states))
    if labels.are_proposals and not or_proposals:
        raise UsageError(
            f"{url} holds only the model's own proposals: nobody has changed or accepted any. To accept one as it "
            "is, put yes in its `reviewed` cell, or lock its markup in Slicer"
        )
    if results and is_results:
        answered = results.table("scans", ["scan", "fingerprint"]).to_pydict()
        labels.fingerprints = dict(
            zip(map(clean_path, answered["scan"]), answered["fingerprint"], strict=True)
        )
    for table, state in zip(tables, states, strict=True):
        _add_by_scan(table, "case", labels.cases)
        _add_by_scan(table, "fingerprint", labels.fingerprints)
        state = np.maximum(state, labels.are_proposals)
        if holds_poses(table):
            _add_poses(labels, table, state, direction, axes)
        else:
            _add_sites(labels, table, state)
    if not labels.scans and not labels.some_sites:
        causes = "".join(f"; {len(rows)} {cause}" for cause, rows in labels.left_out.items())
        raise UsageError(f"{url} holds no label that can be used{causes}")
    return labels


def _add_poses(labels: Labels, table: Table, state: np.ndarray, direction: Direction, axes: str) -> None:
    stands = proposals.standing(table, state, ("label", "fdi"))
    poses = read_pose_labels(table.where(stands & (state > State.PROPOSED)), direction=direction, axes=axes)
    labels.teeth = dict(poses.by_scan)
    labels.left_out |= poses.left_out
    for row in np.flatnonzero(stands & (state == State.PROPOSED)):
        labels.left_out[UNREVIEWED].append(f"{table.columns['scan'][row]}, {table.places[row]}")


def _add_sites(labels: Labels, table: Table, state: np.ndarray) -> None:
    """A scan's sites are labels only when all are reviewed, or a true gap would be learned as none."""
    scans, stands = np.array(table.paths("scan"), object), proposals.standing(table, state, ("site",))
    exported = np.array([bool(cell) for cell in table.texts("proposed")], bool)
    proposed, has_point = proposals.proposals(table, AXIS)[:, :3], np.isfinite(table.numbers(*"xyz")).any(1)
    # An exported row with no point says only that there is no site there.
    is_blank, reviewed = exported & ~has_point, stands & (state > State.PROPOSED)
    sites = read_implant_labels(table.where(reviewed & ~is_blank))
    still_open = set(scans[stands & ~reviewed & has_point])
    replaced = defaultdict(list)
    for row in np.flatnonzero(reviewed & np.isfinite(proposed).all(1)):
        replaced[scans[row]].append(proposed[row].tolist())
    for scan in dict.fromkeys(scans[reviewed]):
        if scan in still_open:
            labels.some_sites[scan] = SomeSites(sites.get(scan, []), replaced[scan])
            labels.left_out[PARTLY_REVIEWED].append(scan)
        else:
            labels.implants[scan] = sites.get(scan, [])
    for scan in sorted(set(scans) - set(scans[reviewed])):
        labels.left_out[UNREVIEWED].append(scan)


def _tables(url: str) -> list[Table]:
    if not storage.exists(url):
        raise UsageError(f"The labels {url} do not exist")
    if storage.is_file(url):
        return markups.read([url]) if url.lower().endswith(".json") else [_table(url)]
    names, files = [name for name in storage.names_in(url) if name in _IN_A_FOLDER], []
    if not names and (files := markups.files_under(url)):
        return markups.read(files)
    if not names or len({name.partition(".")[0] for name in names}) < len(names):
        raise UsageError(
            "A folder of labels holds one table named teeth or implants, one of each, or Slicer's .mrk.json files; "
            f"{url} has {', '.join(names) or 'none of these'}"
        )
    return [_table(storage.join(url, name)) for name in names]


def _table(url: str) -> Table:
    if not holds_poses(table := read_table(url)) and not table.has("site"):
        raise UsageError(
            f"{table.name} holds neither tooth poses (columns qw qx qy qz x y z, or m00 to m23) "
            f"nor implant sites (site x y z); it has {', '.join(table.columns)}"
        )
    return table


def _add_by_scan(table: Table, name: str, found: dict[str, str]) -> None:
    for row, (scan, value) in enumerate(zip(table.paths("scan"), table.texts(name), strict=True)):
        if value and found.setdefault(scan, value) != value:
            raise table.error(row, f"{scan} has the {name} {value!r} here, and {found[scan]!r} before")
