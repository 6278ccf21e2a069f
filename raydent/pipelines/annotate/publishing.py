"""The end of a run: from the journal and the log of decisions to the published tables."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from raydent.archive import storage, tables
from raydent.archive.lock import Lock
from raydent.archive.patients import Patients
from raydent.errors import UsageError
from raydent.pipelines.annotate.plan import Plan
from raydent.results.folder import Results
from raydent.results.journal import Entry, Journal
from raydent.results.publish import publish, remove_unused_attachments
from raydent.review.decisions import format_1, upkeep
from raydent.review.decisions.applying import Applier
from raydent.review.decisions.importing import Import, log_import
from raydent.review.decisions.log import DecisionLog
from raydent.stages.labelling import LeftOut

IMPORT_NOTES = "import-notes.csv"


@dataclass(frozen=True)
class Published:
    not_scans: int
    gone: int
    imported: int | None
    """The decisions that `--corrections` added."""
    notes: LeftOut
    refusal: UsageError | None
    """Why nothing was pruned, although that was asked for."""


def publish_all(
    plan: Plan, lock: Lock, given: Import | None, *, reviewer: str, answered_any: bool
) -> Published:
    """Log any new decisions, prune if asked to, and replace the tables."""
    results, journal, log = plan.results, Journal(plan.results), DecisionLog(plan.results)
    entries = journal.entries()
    for source in plan.mended(entries):
        del entries[source]
    scans = _scans(plan, journal, entries)
    format_1.widen_fingerprints(log, scans)
    imported, notes = log_import(given, log, journal, entries, scans, reviewer) if given else (None, {})

    gone, refusal = plan.gone(entries), None
    if plan.prunes:
        kept = _without(scans, gone)
        refusal = _refusal(plan, log, scans, kept)
        if refusal is None:
            lock.check()
            upkeep.forget(log, scans, kept)
            _forget_statements(plan)
            scans = kept
            for source in gone:
                del entries[source]
    is_pruned = plan.prunes and refusal is None
    if given or is_pruned:
        _write_import_notes(results, notes, forgotten=gone if is_pruned else [])

    results.remember(plan.settings.model_copy(update={"decision_files": log.names}))
    applier = Applier(log)

    def finish(records: pa.Table) -> Iterator[tuple[pa.Table, pa.Table]]:
        cases = scans["case"].take(pc.index_in(records["scan"], scans["scan"].combine_chunks()))
        return applier(records.set_column(records.column_names.index("case"), "case", cases))

    not_scans = publish(
        results, journal, entries, run_number=lock.number, check_lock=lock.check, finish=finish
    )
    if answered_any or is_pruned:
        remove_unused_attachments(results)
    fate = "their results were removed" if is_pruned else "their results are kept until --prune"
    notes |= applier.notes | {
        f"scan(s) are no longer in the archive, and {fate}": gone,
        "scan(s) have changed, so their decisions are set aside until they are restored": upkeep.set_aside(
            log, scans
        ),
    }
    return Published(not_scans, len(gone), imported, notes, refusal)


def refuse_early(plan: Plan, entries: Mapping[str, Entry]) -> None:
    """Refuse a `--prune` that would erase decisions. Call it only if no scan is new, as one may be a renamed one."""
    scans = _scans(plan, Journal(plan.results), entries)
    if refusal := _refusal(plan, DecisionLog(plan.results), scans, _without(scans, plan.gone(entries))):
        raise refusal


def _write_import_notes(results: Results, notes: LeftOut, *, forgotten: list[str]) -> None:
    """List every conflict and unused row of the last import, since the summary names only the first few."""
    forgotten_sources = set(forgotten)
    rows = [
        {"note": cause, "about": about}
        for cause, abouts in notes.items()
        for about in abouts
        if not _is_about(about, forgotten_sources)
    ]
    if rows:
        tables.write_csv(results.path(IMPORT_NOTES), pa.Table.from_pylist(rows))
    else:
        storage.remove(results.path(IMPORT_NOTES))


def _is_about(note: str, sources: set[str]) -> bool:
    """Say whether a note starts with one of these sources, as in `a.stl, tooth 11` or `cbct#series`."""
    # A source's own name may hold a comma or a #, so each is tried as its end.
    return any(note[: end.start()] in sources for end in re.finditer(r", |#|$", note))


def _refusal(plan: Plan, log: DecisionLog, scans: pa.Table, kept: pa.Table) -> UsageError | None:
    return None if plan.switches.erase_decisions else upkeep.refusal_to_erase(log, scans, kept)


def _scans(plan: Plan, journal: Journal, entries: Mapping[str, Entry]) -> pa.Table:
    """Return the `source`, `scan`, `fingerprint` and `case` of each scan in the journal."""
    scans = journal.current(entries, ["fingerprint", "case"])
    sources, names, in_files = (scans[name].to_pylist() for name in ("source", "scan", "case"))
    # What a manifest leaves out may still show that a folder holds several patients.
    unanswered = [
        each.name for folder in plan.archive.folders.values() for each in folder if each.name not in entries
    ]
    patients = Patients([*sources, *unanswered], plan.archive.stated, plan.settings.case_pattern)
    cases = [
        patients.case_of(source, name, in_file=in_file)
        for source, name, in_file in zip(sources, names, in_files, strict=True)
    ]
    return scans.set_column(scans.column_names.index("case"), "case", pa.array(cases, pa.string()))


def _without(scans: pa.Table, sources: list[str]) -> pa.Table:
    return scans.filter(pc.invert(pc.is_in(scans["source"], pa.array(sources, pa.string()))))


def _forget_statements(plan: Plan) -> None:
    if stated := plan.archive.stated:
        present = {source.name for source in plan.archive.sources}
        plan.results.remember_stated({name: each for name, each in stated.items() if name in present})
