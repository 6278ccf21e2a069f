"""`raydent annotate`: answer what is missing with Ray Data, then publish the tables from the journal."""

import time
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version

from raydent.archive import storage
from raydent.archive.lock import Lock
from raydent.errors import RaydentError
from raydent.pipelines.annotate.plan import Plan
from raydent.pipelines.annotate.tally import Tally
from raydent.pipelines.revisit import pictures_for
from raydent.results.folder import REPORT, Results
from raydent.results.journal import Journal
from raydent.results.publish import publish
from raydent.review.corrections import Corrections
from raydent.review.labels import Labels
from raydent.review.report.overview import Overview, overview_of
from raydent.review.report.run import write_report
from raydent.review.text import named_counts
from raydent.scans import models
from raydent.scans.tasks import Task
from raydent.training.folder import STARTERS

_JUDGED_AFTER = 200
_NEARLY_ALL = 0.95


@dataclass(frozen=True)
class Annotated:
    results: str
    tried: int
    """The scans that this run worked on."""
    failed: int
    """Those of them that failed."""
    overview: Overview
    """The tables as they now stand."""
    notes: dict[str, list[str]]
    """Scans that are gone or could not be fetched, and the like."""
    seconds: float

    def __str__(self) -> str:
        tried = (
            f"Worked on {self.tried:,} scan(s) in {self.seconds:.0f} s."
            if self.tried
            else "No scan needed work."
        )
        return "\n".join(
            [
                tried,
                str(self.overview),
                *named_counts(self.notes),
                f"Report: {storage.join(self.results, REPORT)}",
            ]
        )


def annotate(
    plan: Plan, corrected: Labels | None, *, device: str, address: str | None, cpus: int | None
) -> Annotated:
    results, start = plan.results, time.monotonic()
    with Lock(results.path("lock"), after=Journal(results).last_run_number) as lock:
        if results.settings() != plan.remembered:
            raise RaydentError(f"Another run changed the settings of {results.url} just now; try again")
        corrections = Corrections(results, corrected)
        run = f"{lock.number:06d}-{datetime.now(UTC):%Y%m%dT%H%M%SZ}"
        results.remember(plan.settings, models.patients_learned_from(plan.settings))
        tasks = plan.missing(Journal(results).answers())
        tally = (
            _answer(plan, tasks, run, lock, device=device, address=address, cpus=cpus) if tasks else Tally()
        )

        journal = Journal(results)
        answers = journal.answers()
        gone = plan.gone(answers)
        for source in gone if plan.prune else ():
            del answers[source]
        not_scans = publish(
            results,
            journal,
            answers,
            run_number=lock.number,
            check_lock=lock.check,
            correct=corrections.apply,
        )
        corrections.save(prune=plan.prune and not plan.archive.listing_errors)
        overview = overview_of(results, not_scans=not_scans + plan.archive.not_scans)
        write_report(
            results, overview, run=run, draw=partial(pictures_for, results, timeout_s=plan.timeout_s)
        )
        summary = Annotated(
            results.url,
            tally.statuses.total(),
            tally.statuses["failed"],
            overview,
            _notes(plan, gone, tally) | corrections.notes,
            time.monotonic() - start,
        )
        _record(results, run, plan, tally, summary, gone=len(gone))

    if tally.sources < len(tasks):
        raise RaydentError(_why_stopped(tally, left=len(tasks) - tally.sources))
    if plan.archive.listing_errors:
        raise RaydentError(
            f"Part of the archive could not be listed. The rest is done, and nothing was removed.\n{summary}"
        )
    return summary


def _answer(
    plan: Plan, tasks: list[Task], run: str, lock: Lock, *, device: str, address: str | None, cpus: int | None
) -> Tally:
    # Here, so that a run with nothing to do never waits for Ray.
    from raydent.pipelines.annotate import workers
    from raydent.pipelines.cluster import batches, capacity, connection
    from raydent.pipelines.progress import progress

    results, total = plan.results, Tally()
    assignment = workers.Assignment(results, plan.settings, run, lock.number, plan.timeout_s)
    if len(tasks) == 1 and connection.is_private(address) and cpus is None and device != "cuda":
        return workers.answer_here(assignment, tasks)  # starting Ray would take longer than the scan
    with connection.connect(address, log=results.path("runs", f"{run}.log"), cpus=cpus) as scratch:
        if scratch is None:
            own_models = [
                url for url in models.parts(plan.settings).values() if not url.startswith(str(STARTERS))
            ]
            capacity.require_shared([*plan.archive.landmarks(), lock.url, *own_models])
        steps = workers.steps(assignment, gpus=capacity.uses_gpus(device))
        with progress("Annotating", len(tasks)) as show, closing(batches.run(tasks, steps)) as tallies:
            for tally in tallies:
                total.add(tally)
                show(total.sources, f"{total.statuses['failed']:,} failed")
                tried = total.statuses.total()
                # Scans that have been tried before are expected to fail again.
                if (
                    tried >= _JUDGED_AFTER
                    and total.statuses["failed"] >= _NEARLY_ALL * tried
                    and not plan.retry_failed
                ):
                    break
    return total


def _why_stopped(tally: Tally, *, left: int) -> str:
    reason, count = tally.reasons.most_common(1)[0]
    return (
        f"Stopped early, with {left:,} scans not tried, since {tally.statuses['failed']:,} of the first "
        f"{tally.statuses.total():,} failed; {count:,} as {reason}, such as {tally.examples[reason]}. "
        "Mend that, or pass --retry-failed to go through them all"
    )


def _notes(plan: Plan, gone: list[str], tally: Tally) -> dict[str, list[str]]:
    notes = {
        "gone from the archive, and erased"
        if plan.prune
        else "gone from the archive, and kept until --prune": gone,
        "folder(s) could not be listed": plan.archive.listing_errors,
        "could not be fetched; any earlier answer stands, and the next run tries again": tally.unavailable,
    }
    return {cause: names for cause, names in notes.items() if names}


def _record(results: Results, run: str, plan: Plan, tally: Tally, summary: Annotated, *, gone: int) -> None:
    """It names no scan, so that pruning one leaves no trace of it."""
    flags = [flag for flag, on in (("--retry-failed", plan.retry_failed), ("--prune", plan.prune)) if on]
    record = {
        "run": run,
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "seconds": round(summary.seconds, 1),
        "command": ["annotate", plan.archive.root, results.url, *flags],
        "version": version("raydent"),
        "settings": plan.settings.model_dump(),
        "counts": {
            "done": 0,
            "failed": 0,
            "skipped": 0,
            **tally.statuses,
            "pruned" if plan.prune else "gone": gone,
        },
        "reasons": tally.reasons,
        "nodes": tally.nodes,
    }
    storage.write_json(results.path("runs", f"{run}.json"), record)
