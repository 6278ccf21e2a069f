"""Turn edited exports, label tables and other results into decisions, and add them to the log."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from raydent.archive import fingerprint, storage
from raydent.archive.tables import clean_path
from raydent.errors import UsageError
from raydent.results import schemas
from raydent.results.folder import Results
from raydent.results.journal import Entry, Journal
from raydent.review.decisions import format_1
from raydent.review.decisions.deciding import Decider
from raydent.review.decisions.log import Decision, DecisionLog, as_table
from raydent.review.edits import UNTOUCHED, Edits, Mark, comes_from_raydent, read_edits
from raydent.review.label_files import read_label_tables
from raydent.review.text import named_counts
from raydent.stages.labelling import LeftOut
from raydent.stages.modality import Row
from raydent.stages.stage import Stage

NOT_IN_RESULTS = "corrected scan(s) are not in the results"
COPIED_ROW = (
    "scan(s) have a row with another scan's `fingerprint`, which is not used; "
    "in a row that you add, leave `fingerprint` and `proposed` empty"
)
NO_ANSWER = "corrected scan(s) have no answer of that kind to correct"


@dataclass(frozen=True)
class Import:
    """The argument of `--corrections`, read and checked, but not yet compared with any results."""

    edits: list[tuple[Stage, Edits]]
    log: pa.Table
    """The decisions of another results folder."""
    notes: LeftOut


def read_import(url: str) -> Import:
    """Read an export, a table of labels or a results folder. Raises `UsageError` if it is faulty or untouched."""
    results = Results(url)
    if not storage.is_file(url) and results.exists():
        decisions = DecisionLog(results).table
        return Import([], pa.concat_tables([decisions, format_1.corrections_of(results)]), {})
    tables, notes = read_label_tables(url)
    edits = []
    for stage, table in tables:
        review, corrections = stage.review, stage.corrections
        if not review or not corrections:
            raise UsageError(f"{table.name} holds labels for {stage.name}, which takes no corrections")
        if not comes_from_raydent(table, review):
            table = corrections.as_exported(table)
        edits.append((stage, read_edits(table, review, corrections)))
    if not any(_may_decide(stage, each) for stage, each in edits):
        raise UsageError("\n".join([f"{url} {UNTOUCHED}", *named_counts(notes)]))
    return Import(edits, schemas.DECISIONS.empty_table(), notes)


def _may_decide(stage: Stage, edits: Edits) -> bool:
    if edits.is_changed.any() or None in edits.proposals or {Mark.YES, Mark.NO} & set(edits.marks):
        return True
    column = stage.corrections and stage.corrections.number_column
    numbers = edits.table.texts(column or "")
    return any(
        proposal.was_reviewed or (column and proposal.number != number.removesuffix(".0"))
        for proposal, number in zip(edits.proposals, numbers, strict=True)
        if proposal
    )


def log_import(
    given: Import,
    log: DecisionLog,
    journal: Journal,
    entries: Mapping[str, Entry],
    scans: pa.Table,
    reviewer: str,
) -> tuple[int, LeftOut]:
    """Add what an import decides to the log, as one file. Returns the number of decisions, and what was not used.

    `scans` has the `scan`, `case` and `fingerprint` of each scan in the results.
    """
    notes: LeftOut = defaultdict(list, given.notes)
    logged = [_not_yet_logged(given.log, log, scans, notes)]
    case_of = dict(zip(scans["scan"].to_pylist(), scans["case"].to_pylist(), strict=True))
    for stage, edits in given.edits:
        decider = Decider(stage, edits, reviewer, notes)
        waiting = _rows_by_content(edits, scans, notes)
        for some in _records_of(waiting, log, journal, entries):
            decisions = []
            for record, earlier in some:
                # A record with no source is of content that has changed since. Its decisions wait in the log.
                has_answer = "source" in record
                for scan, rows in waiting.pop(record["fingerprint"], {}).items():
                    named: Row = {decider.review.table: []} | record
                    named["scan"] = scan if scan in case_of else record["scan"]
                    named["case"] = case_of[named["scan"]]
                    if named[decider.review.table] is None:
                        notes[NO_ANSWER].append(scan)
                        continue
                    new = decider.decide(named, earlier, rows, has_answer=has_answer)
                    earlier.extend(new)  # the table may also have rows for an identical copy
                    decisions += new
            logged.append(as_table(decisions))
    log.append(added := pa.concat_tables(logged))
    return len(added), notes


def _records_of(
    waiting: Collection[str], log: DecisionLog, journal: Journal, entries: Mapping[str, Entry]
) -> Iterator[list[tuple[Row, list[Decision]]]]:
    """Yield the records of the fingerprints in `waiting`, and then a bare one for each that is still in it."""
    wanted = pa.array(list(waiting), pa.string())
    for part in journal.parts(entries):
        yield from log.with_decisions(part.filter(pc.is_in(part["fingerprint"], wanted)))
    yield from log.with_decisions(pa.table({"fingerprint": pa.array(list(waiting), pa.string())}))


def _rows_by_content(edits: Edits, scans: pa.Table, notes: LeftOut) -> dict[str, dict[str, list[int]]]:
    """Group a table's row numbers by fingerprint, and then by the results' name for the scan."""
    by_name: dict[str, Row] = {
        clean_path(row["scan"]): row for row in scans.select(["scan", "fingerprint"]).to_pylist()
    }
    known = {row["fingerprint"] for row in by_name.values()}
    rows_of: dict[tuple[str, str], list[int]] = defaultdict(list)
    for row, key in enumerate(zip(edits.table.paths("scan"), edits.table.texts("fingerprint"), strict=True)):
        rows_of[key].append(row)
    for scan, content in _copied_between_scans(rows_of, by_name):
        notes[COPIED_ROW].append(scan)
        del rows_of[scan, content]
    exported_as = {scan: content for scan, content in rows_of if content}
    older = format_1.Fingerprints(scans) if any(map(fingerprint.is_format_1, exported_as.values())) else None

    grouped: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for (scan, content), rows in rows_of.items():
        current = by_name.get(scan, {})
        # A row that someone added goes with the exported rows of its scan.
        content = content or exported_as.get(scan) or current.get("fingerprint") or ""
        if older:
            content = older.widened(scan, content)
        if content and (current or content in known):
            grouped[content][current.get("scan", scan)] += rows
        else:
            notes[NO_ANSWER if current else NOT_IN_RESULTS].append(scan)
    return grouped


def _copied_between_scans(
    named: Collection[tuple[str, str]], by_name: Mapping[str, Row]
) -> list[tuple[str, str]]:
    """Return those of a table's (scan, fingerprint) pairs whose fingerprint is that of another of its scans."""

    def is_current(scan: str, content: str) -> bool:
        # An export in format 1 has only the start of each fingerprint.
        return str(by_name[scan]["fingerprint"]).startswith(content)

    present = [(scan, content) for scan, content in named if content and scan in by_name]
    rightly_named = {content for scan, content in present if is_current(scan, content)}
    return [
        (scan, content)
        for scan, content in present
        if content in rightly_named and not is_current(scan, content)
    ]


def _not_yet_logged(decisions: pa.Table, log: DecisionLog, scans: pa.Table, notes: LeftOut) -> pa.Table:
    """Return those of another log's decisions that are about these scans, and that this log lacks."""

    def identities(table: pa.Table) -> pa.ChunkedArray:
        checksums = pc.utf8_slice_codeunits(table["fingerprint"], 0, fingerprint.CHECKSUM_LENGTH)
        return pc.binary_join_element_wise(
            checksums, table["logged_at"].cast(pa.string()), table["item"], " "
        )

    if not len(decisions):
        return decisions
    decisions = format_1.widened(decisions, format_1.Fingerprints(scans))
    is_here = pc.or_(
        *(pc.is_in(decisions[name], scans[name].combine_chunks()) for name in ("scan", "fingerprint"))
    )
    if elsewhere := pc.unique(decisions.filter(pc.invert(is_here))["scan"]).to_pylist():
        notes[NOT_IN_RESULTS] += elsewhere
    is_new = pc.invert(pc.is_in(identities(decisions), identities(log.table).combine_chunks()))
    return decisions.filter(pc.and_(is_here, is_new))
