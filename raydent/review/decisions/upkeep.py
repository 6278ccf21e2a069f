"""Keep the log in step with the archive: notice lost files, changed scans, and what `--prune` would erase.

`scans` is always a table with the `scan`, `case` and `fingerprint` of each scan in the results.
"""

import pyarrow as pa
import pyarrow.compute as pc

from raydent.archive import storage
from raydent.errors import UsageError
from raydent.results import format_1
from raydent.results.folder import Results
from raydent.results.settings import Settings
from raydent.review.answers import reviewed_stages
from raydent.review.decisions import log as decision_log
from raydent.review.decisions.log import DecisionLog
from raydent.review.text import first_few

ERASE_OPTION = "--erase-decisions"


def require_whole(results: Results, settings: Settings) -> None:
    """Raise `UsageError` if decisions that have been published are no longer stored."""
    if settings.format_version == 1:
        is_lost = not storage.is_file(results.path(format_1.CORRECTIONS)) and _has_reviewed_rows(results)
        missing = [format_1.CORRECTIONS] if is_lost else []
    else:
        stored = set(storage.names_in(results.path(decision_log.FOLDER)))
        missing = [f"{decision_log.FOLDER}/{name}" for name in settings.decision_files if name not in stored]
    if missing:
        raise UsageError(
            f"{len(missing):,} file(s) of reviewers' decisions are missing from {results.url}: {first_few(missing)}. "
            f"Nothing was changed. Restore them, or add {ERASE_OPTION} to go on without their decisions"
        )


def _has_reviewed_rows(results: Results) -> bool:
    tables = [review.table for _, review in reviewed_stages()]
    return any(
        pc.any(results.table(name, ["reviewed"])["reviewed"]).as_py()
        for name in tables
        if storage.is_file(results.path(f"{name}.parquet"))
    )


def set_aside(log: DecisionLog, scans: pa.Table) -> list[str]:
    """Return the scans whose decisions do not apply, because they were made on other content."""
    decisions = log.table.select(["scan", "fingerprint"])
    unmatched = decisions.filter(pc.invert(_is_in(decisions, scans, "fingerprint")))
    return sorted(pc.unique(unmatched.filter(_is_in(unmatched, scans, "scan"))["scan"]).to_pylist())


def refusal_to_erase(log: DecisionLog, scans: pa.Table, kept: pa.Table) -> UsageError | None:
    """Return the error to raise if keeping only `kept` of the scans would erase any decision."""
    decisions = log.table
    lost = decisions.filter(_is_orphan(decisions, scans, kept))
    if not len(lost):
        return None
    patients = pc.unique(pc.coalesce(lost["case"], lost["scan"])).to_pylist()
    reviewers = pc.unique(lost["reviewer"].fill_null("an unknown reviewer")).to_pylist()
    return UsageError(
        f"--prune would erase {len(lost):,} decision(s) by {first_few(reviewers)}, on scans of "
        f"{len(patients):,} patient(s) that are no longer in the archive: {first_few(patients)}. Nothing was erased. "
        f"Check that all of the archive is there; to forget these patients for good, add {ERASE_OPTION}"
    )


def forget(log: DecisionLog, scans: pa.Table, kept: pa.Table) -> None:
    """Erase the decisions on scans that are gone, and the old names of those that were renamed or copied."""
    log.remove_unfinished_files()
    for name, decisions in list(log.files.items()):
        stays = pc.invert(_is_orphan(decisions, scans, kept))
        if pc.all(pc.and_(stays, _is_in(decisions, kept, "scan")), min_count=0).as_py():
            continue
        decisions = decisions.filter(stays)
        has_name = _is_in(decisions, kept, "scan")
        now = kept.take(pc.index_in(decisions["fingerprint"], kept["fingerprint"].combine_chunks()))
        for column in ("scan", "case"):
            values = pc.if_else(has_name, decisions[column], now[column])
            decisions = decisions.set_column(decisions.column_names.index(column), column, values)
        # An emptied file stays, or it would be missed.
        log.rewrite(name, decisions)


def _is_orphan(decisions: pa.Table, scans: pa.Table, kept: pa.Table) -> pa.ChunkedArray:
    """Find the decisions whose scan is not among those kept.

    One with a kept scan's name and no scan's content is only set aside, since that scan may be restored.
    """
    is_set_aside = pc.and_not(_is_in(decisions, kept, "scan"), _is_in(decisions, scans, "fingerprint"))
    return pc.invert(pc.or_(_is_in(decisions, kept, "fingerprint"), is_set_aside))


def _is_in(decisions: pa.Table, scans: pa.Table, column: str) -> pa.ChunkedArray:
    return pc.is_in(decisions[column], scans[column].combine_chunks())
