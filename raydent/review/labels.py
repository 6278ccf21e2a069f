"""The LABELS argument of `prepare` and `evaluate`. Only what a person made, changed or accepted is a label."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from posixpath import basename, dirname
from typing import Any

import numpy as np
import pyarrow.compute as pc

from raydent.archive import fingerprint, storage
from raydent.archive.tables import Table
from raydent.errors import UsageError
from raydent.results import format_1
from raydent.results.folder import Results
from raydent.review.answers import items_of, only
from raydent.review.edits import UNTOUCHED, Edits, Mark, comes_from_raydent, read_edits
from raydent.review.label_files import NoLabelFiles, labelled_stages, read_label_tables
from raydent.stages.corrections import Corrections
from raydent.stages.labelling import Convention, LeftOut
from raydent.stages.stage import Stage

UNREVIEWED = "proposals that nobody changed or accepted"
PARTLY_REVIEWED = "scans with answers still to review"

# Of two rows for one item, the one in the higher state stands.
_PROPOSED, _ACCEPTED, _CHANGED = range(3)


@dataclass
class Labels:
    """Scans are named as `clean_path` spells them."""

    by_stage: dict[str, dict[str, Any]] = field(default_factory=lambda: defaultdict(dict))
    """For each stage, the labels of each scan."""
    stated_cases: dict[str, str] = field(default_factory=dict)
    """From the `case` column of the user's own table."""
    exported_cases: dict[str, str] = field(default_factory=dict)
    """As raydent had worked them out when the labels were exported."""
    fingerprints: dict[str, str] = field(default_factory=dict)
    """Of the scan as it was when its labels were exported."""
    left_out: LeftOut = field(default_factory=lambda: defaultdict(list))
    in_archive: str | None = None
    """The stage whose labels are in the archive's own files."""
    results: Results | None = None
    """The results folder that they come from, if any."""
    are_proposals: bool = False
    """They are an export that nobody has touched."""

    @property
    def scans(self) -> set[str]:
        return {scan for labels in self.by_stage.values() for scan in labels}

    def of(self, scans: Iterable[str]) -> "Labels":
        """Return the part that a worker needs for some scans."""
        wanted = list(scans)

        def part(by_scan: dict[str, Any]) -> dict[str, Any]:
            return {scan: by_scan[scan] for scan in wanted if scan in by_scan}

        by_stage = {stage: part(labels) for stage, labels in self.by_stage.items()}
        return Labels(by_stage, fingerprints=part(self.fingerprints), in_archive=self.in_archive)

    def is_stale(self, scan: str, present: str | None) -> bool:
        """Say whether a scan, whose fingerprint is now `present`, has changed since its labels were exported."""
        return present is not None and not fingerprint.agree(self.fingerprints.get(scan, present), present)


def read_labels(
    given: str, convention: Convention | None = None, *, or_proposals: bool = False, scans: Iterable[str] = ()
) -> Labels:
    """Read LABELS. An export's untouched rows are left out, unless there are no others and `or_proposals` is set.

    A folder with no tables may still hold a stage's own label files for some of the `scans`.
    """
    for stage, labelling in labelled_stages():
        if given == labelling.word:
            return Labels(in_archive=stage.name)
    url = storage.absolute(given)
    labels = Labels(results=_results_at(url))
    try:
        tables, left_out = _tables(url, labels.results, or_proposals=or_proposals)
    except NoLabelFiles:
        names = list(scans)
        labels.by_stage |= {stage.name: each.read_folder(url, names) for stage, each in labelled_stages()}
        if labels.scans:
            return labels
        raise
    labels.left_out |= left_out

    edited = [_Edited(stage, table) for stage, table in tables]
    labels.are_proposals = not any(each.states.any() for each in edited) and bool(
        labels.results or any(len(each.table) for each in edited)
    )
    if labels.are_proposals and not or_proposals:
        raise UsageError(f"{url} {UNTOUCHED}")
    for each in edited:
        each.add_to(labels, convention or Convention())
    if not labels.scans and PARTLY_REVIEWED not in labels.left_out:
        causes = "".join(f"; {len(rows)} {cause}" for cause, rows in labels.left_out.items())
        raise UsageError(f"{url} holds no label that can be used{causes}")
    return labels


def _results_at(url: str) -> Results | None:
    """Return the results that `url` is, or is a table of."""
    results = Results(dirname(url) if storage.is_file(url) else url)
    return results if results.exists() and (results.url == url or url.endswith(".parquet")) else None


def _tables(
    url: str, results: Results | None, *, or_proposals: bool
) -> tuple[list[tuple[Stage, Table]], LeftOut]:
    if results is None:
        return read_label_tables(url)
    scans = results.table("scans", ["scan", "case", "fingerprint"])
    tables = []
    for stage, _ in labelled_stages():
        review = stage.review
        if not (review and stage.corrections) or (
            results.url != url and basename(url) != f"{review.table}.parquet"
        ):
            continue
        items = items_of(results, stage, review)
        if not or_proposals:  # a large archive's other rows would only take memory
            items = only(items, pc.unique(items.filter(pc.field("reviewed"))["scan"]).to_pylist())
        owners = scans.take(pc.index_in(items["scan"], scans["scan"].combine_chunks()))
        items = items.append_column("case", owners["case"]).append_column(
            "fingerprint", owners["fingerprint"]
        )
        tables.append((stage, Table.from_arrow(results.path(f"{review.table}.parquet"), items)))
    return (tables, {}) if tables else read_label_tables(url)


class _Edited:
    """One stage's table, with the state of each row."""

    def __init__(self, stage: Stage, table: Table) -> None:
        self.stage, self.table = stage, table
        self.states = np.full(len(table), _CHANGED)
        self.edits: Edits | None = None
        review, corrections = stage.review, stage.corrections
        if review and corrections and comes_from_raydent(table, review) and table.has(*corrections.numbers):
            self.edits = edits = read_edits(table, review, corrections)
            marks = np.array(edits.marks, object)
            self.states = np.where(edits.is_changed | edits.is_own, _CHANGED, marks == Mark.YES) * (
                marks != Mark.NO
            )
            self.table = table.with_numbers(corrections.numbers, edits.values)

    def add_to(self, labels: Labels, convention: Convention) -> None:
        labelling, corrections, table = self.stage.labelling, self.stage.corrections, self.table
        assert labelling
        self._add_cases(labels)
        scans: list[str] = []
        if self.edits and corrections:
            table, scans = self._reviewed_part(self.edits, corrections, labels)
        found, left_out = labelling.read(table, convention)
        labels.by_stage[self.stage.name] |= {scan: [] for scan in scans} | found
        labels.left_out |= left_out

    def _add_cases(self, labels: Labels) -> None:
        _add_by_scan(self.table, "fingerprint", labels.fingerprints)
        _add_by_scan(self.table, "case", labels.exported_cases if self.edits else labels.stated_cases)
        for scan, content in labels.fingerprints.items():
            if fingerprint.is_format_1(content) and format_1.is_guessed_case(
                scan, labels.exported_cases.get(scan)
            ):
                del labels.exported_cases[scan]

    def _reviewed_part(
        self, edits: Edits, corrections: Corrections, labels: Labels
    ) -> tuple[Table, list[str]]:
        """Return the rows that are labels, and the scans that are wholly reviewed even if no row is left."""
        table, scans = self.table, np.array(self.table.paths("scan"), object)
        states = np.maximum(self.states, _ACCEPTED if labels.are_proposals else _PROPOSED)
        stands = _highest_of_each_item(table, states, corrections)
        is_blank = np.isnan(edits.values).all(1)
        is_reviewed = stands & (states > _PROPOSED)
        if not (self.stage.review and self.stage.review.whole_scan_kinds):
            for row in np.flatnonzero(stands & ~is_reviewed):
                labels.left_out[UNREVIEWED].append(f"{scans[row]}, {table.places[row]}")
            return table.where(is_reviewed & ~is_blank), []

        # These are labels only when all of a scan's are reviewed, or a true item would be learned as none.
        touched = set(scans[is_reviewed])
        still_open = set(scans[stands & ~is_reviewed & ~is_blank])
        for cause, names in ((PARTLY_REVIEWED, touched & still_open), (UNREVIEWED, set(scans) - touched)):
            if names:
                labels.left_out[cause] += sorted(names)
        complete = touched - still_open
        is_complete = np.array([scan in complete for scan in scans], bool)
        return table.where(is_reviewed & is_complete & ~is_blank), sorted(complete)


def _highest_of_each_item(table: Table, states: np.ndarray, corrections: Corrections) -> np.ndarray:
    """Find the rows that stand. Slicer saves a changed markup in a new file, beside the export that it came from."""
    names = (table.texts(corrections.name_column), table.texts(corrections.number_column or ""))
    items = list(zip(table.paths("scan"), *names, strict=True))
    highest: dict[tuple[str, ...], int] = defaultdict(int)
    for item, state in zip(items, states, strict=True):
        highest[item] = max(highest[item], state)
    return np.array([state == highest[item] for item, state in zip(items, states, strict=True)], bool)


def _add_by_scan(table: Table, name: str, found: dict[str, str]) -> None:
    for row, (scan, value) in enumerate(zip(table.paths("scan"), table.texts(name), strict=True)):
        if value and found.setdefault(scan, value) != value:
            raise table.error(row, f"{scan} has the {name} {value!r} here, and {found[scan]!r} before")
