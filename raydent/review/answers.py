"""The published answers, as those who review them need them: by stage, or by scan."""

from collections.abc import Collection, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from raydent.archive.tables import clean_path
from raydent.errors import UsageError
from raydent.results.folder import Results
from raydent.results.journal import Journal
from raydent.review.decisions.log import WHOLE_SCAN
from raydent.stages.registry import stages
from raydent.stages.review import Review, ScanAnswer
from raydent.stages.stage import Stage


def reviewed_stages() -> Iterator[tuple[Stage, Review]]:
    """Yield each stage whose answers people review."""
    for stage in stages():
        if review := stage.review:
            yield stage, review


def items_of(results: Results, stage: Stage, review: Review, columns: list[str] | None = None) -> pa.Table:
    """Return a stage's rows, and a blank row for each scan in which finding nothing is an answer to review."""
    items = results.table(review.table, columns)
    if not review.whole_scan_kinds:
        return items
    answered = (pc.field("status") == "done") & pc.field("kind").isin(list(review.whole_scan_kinds))
    scans = results.table("scans", ["scan", "kind", "status"]).filter(answered)["scan"]
    empty = scans.filter(pc.invert(pc.is_in(scans, items["scan"].combine_chunks()))).to_pylist()
    decisions = results.table("decisions", ["scan", "stage", "aspect"], scans=empty)
    confirmed = decisions.filter((pc.field("stage") == stage.name) & (pc.field("aspect") == WHOLE_SCAN))
    reviewed = set(confirmed["scan"].to_pylist())
    blanks = [
        {"scan": scan, "reviewed": scan in reviewed, "flags": [] if scan in reviewed else [review.none_found]}
        for scan in empty
    ]
    return pa.concat_tables([items, pa.Table.from_pylist(blanks, items.schema)])


def answers_of(results: Results, scans: Collection[str], tables: Collection[str]) -> list[ScanAnswer]:
    """Gather the rows of some `tables` for each of a few scans, in the order of `scans`."""
    records = Journal(results).latest(["scan", "fingerprint", "source", "opening", "attachments"], scans)
    found = {}
    for scan, record in records.items():
        record["attachments"] = record["attachments"] or []
        found[scan] = ScanAnswer(**record, rows={name: [] for name in tables})
    if found:
        for name in tables:
            for row in results.table(name, scans=list(found)).to_pylist():
                found[row["scan"]].rows[name].append(row)
    return [found[scan] for scan in scans if scan in found]


def named_scans(results: Results, names: Collection[str]) -> list[str]:
    """Return the results' own spelling of each name. A name with no answer is refused."""
    scans = results.table("scans", ["scan", "status", "message"])
    rows = {clean_path(scan): row for row, scan in enumerate(scans["scan"].to_pylist())}
    for name in names:
        if (row := rows.get(clean_path(name))) is None:
            raise UsageError(f"{results.url} has no scan {name!r}; it has such as {next(iter(rows), None)!r}")
        if scans["status"][row].as_py() != "done":
            raise UsageError(f"{name} has no answer: {scans['message'][row]}")
    return [scans["scan"][rows[clean_path(name)]].as_py() for name in names]


def only(table: pa.Table, scans: Collection[str]) -> pa.Table:
    """Return the rows of some scans."""
    return table.filter(pc.is_in(table["scan"], pa.array(list(scans), pa.string())))
