"""`raydent annotate`: answer what is missing with Ray Data, then publish the tables from the journal."""

import time
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version

from raydent.archive import scratch, storage
from raydent.archive.lock import Lock
from raydent.archive.output_folders import claimed
from raydent.errors import RaydentError, UsageError
from raydent.pipelines.annotate import upgrade
from raydent.pipelines.annotate.counts import RunCounts
from raydent.pipelines.annotate.plan import Plan
from raydent.pipelines.annotate.publishing import IMPORT_NOTES, publish_all, refuse_early
from raydent.plain_text import lines_for_terminal
from raydent.results.folder import REPORT
from raydent.results.journal import Journal
from raydent.review.decisions.importing import Import
from raydent.review.decisions.log import DecisionLog
from raydent.review.report.overview import Overview, overview_of
from raydent.review.report.run import write_report
from raydent.review.text import named_counts
from raydent.scans import models
from raydent.scans.tasks import Task
from raydent.stages.registry import stages

# A run stops early if, after this many scans, this share of them has failed.
_JUDGED_AFTER = 200
_NEARLY_ALL = 0.95


@dataclass(frozen=True)
class Machines:
    """Where the work runs: the options `--device`, `--address` and `--cpus`."""

    device: str = "auto"
    address: str | None = None
    cpus: int | None = None


@dataclass(frozen=True)
class Annotated:
    results: str
    tried: int
    """The scans that this run worked on."""
    failed: int
    """Those of them that failed."""
    overview: Overview
    """The tables as they now stand."""
    imported: int | None
    """The decisions that `corrections` added to the log."""
    notes: dict[str, list[str]]
    """Scans that are gone or could not be fetched, edits that were not used, and the like."""
    seconds: float

    def __str__(self) -> str:
        lines = [
            f"Worked on {self.tried:,} scan(s) in {self.seconds:.0f} s."
            if self.tried
            else "No scan needed work."
        ]
        if self.imported is not None:
            lines.append(
                f"Logged {self.imported:,} new decision(s). Any conflict or unused row is in {IMPORT_NOTES}."
            )
        lines.append(str(self.overview))
        if self.notes:
            lines += ["Notes:", *named_counts(self.notes)]
        return "\n".join([*lines, f"Report: {storage.join(self.results, REPORT)}"])


def annotate(plan: Plan, given: Import | None, machines: Machines, *, reviewer: str) -> Annotated:
    """Carry out a plan, and log the decisions that `reviewer` has `given`."""
    results, start = plan.results, time.monotonic()
    if machines.cpus is not None:
        from raydent.pipelines.cluster.connection import check_cpus

        check_cpus(machines.address, machines.cpus)
    scratch.clear_abandoned()
    if plan.prunes and not plan.missing(entries := Journal(results).entries()):
        refuse_early(plan, entries)

    with (
        claimed(results.url, "results"),
        Lock(results.path("lock"), after=Journal(results).last_run_number) as lock,
    ):
        if results.settings() != plan.remembered:
            raise RaydentError(f"Another run changed the settings of {results.url} just now; try again")
        run = f"{lock.number:06d}-{datetime.now(UTC):%Y%m%dT%H%M%SZ}"
        tasks = plan.missing(Journal(results).entries())
        counts = _answer(plan, tasks, run, lock, machines)
        published = publish_all(plan, lock, given, reviewer=reviewer, answered_any=bool(tasks))
        overview = overview_of(results, not_scans=published.not_scans + plan.archive.not_scans)
        write_report(results, overview, run=run, timeout_s=plan.switches.timeout_s)
        notes = published.notes | {
            "folder(s) could not be listed": plan.archive.listing_errors,
            "could not be fetched; any earlier answer stands, and the next run tries again": counts.unavailable,
        }
        summary = Annotated(
            results.url,
            counts.statuses.total(),
            counts.statuses["failed"],
            overview,
            published.imported,
            {cause: names for cause, names in notes.items() if names},
            time.monotonic() - start,
        )
        is_pruned = plan.prunes and not published.refusal
        _write_run_record(plan, run, counts, summary, {"pruned" if is_pruned else "gone": published.gone})

    if published.refusal:
        raise UsageError(f"{published.refusal}. The rest of the run is done, and its options are remembered")
    if counts.sources < len(tasks):
        raise RaydentError(_why_stopped(counts, left=len(tasks) - counts.sources))
    if plan.archive.listing_errors:
        raise RaydentError(
            f"Part of the archive could not be listed. The rest is done, and nothing was removed.\n{summary}"
        )
    return summary


def _remember(plan: Plan) -> None:
    """Store the run's settings. Call it only once nothing can refuse the run any more."""
    results = plan.results
    for stage in stages():
        results.remember_trained_on(
            plan.settings.digests[stage.name], models.trained_on(stage, plan.settings)
        )
    if plan.archive.stated:
        results.remember_stated(plan.archive.stated)
    plan.zips.save(only_seen=plan.archive.is_whole and not plan.archive.listing_errors)
    upgrade.write(results, plan.settings, DecisionLog(results))


def _answer(plan: Plan, tasks: list[Task], run: str, lock: Lock, machines: Machines) -> RunCounts:
    if not tasks:
        _remember(plan)
        return RunCounts()
    # Imported here, so that a run with nothing to do never waits for Ray.
    from raydent.pipelines.annotate import workers
    from raydent.pipelines.cluster import batches, capacity, connection
    from raydent.pipelines.progress import progress

    assignment = workers.Assignment(plan.results, plan.settings, run, lock.number, plan.switches.timeout_s)
    asks_for_ray = (
        machines.cpus is not None or machines.device == "cuda" or not connection.is_private(machines.address)
    )
    if len(tasks) == 1 and not asks_for_ray:  # starting Ray would take longer than the scan
        _remember(plan)
        return workers.answer_here(assignment, tasks)

    total = RunCounts()
    log = plan.results.path("runs", f"{run}.log")
    with connection.connect(machines.address, log=log, cpus=machines.cpus) as private_folder:
        if private_folder is None:
            capacity.require_shared(
                [*plan.archive.sample_paths(), lock.url, *models.own_models(plan.settings)]
            )
        steps = workers.steps(assignment, gpus=capacity.uses_gpus(machines.device))
        for step in steps:
            capacity.require(1, step.resources)
        _remember(plan)
        with progress("Annotating", len(tasks)) as show, closing(batches.run(tasks, steps)) as parts:
            for counts in parts:
                total.add(counts)
                show(total.sources, f"{total.statuses['failed']:,} failed")
                # Scans that have been tried before are expected to fail again.
                if _nearly_all_fail(total) and not plan.switches.retry_failed:
                    break
    return total


def _nearly_all_fail(counts: RunCounts) -> bool:
    tried = counts.statuses.total()
    return tried >= _JUDGED_AFTER and counts.statuses["failed"] >= _NEARLY_ALL * tried


def _why_stopped(counts: RunCounts, *, left: int) -> str:
    reason, count = counts.reasons.most_common(1)[0]
    return lines_for_terminal(
        f"Stopped early, with {left:,} scans not tried, since {counts.statuses['failed']:,} of the first "
        f"{counts.statuses.total():,} failed; {count:,} as {reason}, such as {counts.examples[reason]}. "
        "Mend that, or pass --retry-failed to go through them all"
    )


def _write_run_record(
    plan: Plan, run: str, counts: RunCounts, summary: Annotated, gone: dict[str, int]
) -> None:
    """Write this run's record to `runs/`. It names no scan, so that pruning one leaves no trace of it."""
    switches = {"--retry-failed": plan.switches.retry_failed, "--prune": plan.switches.prune}
    record = {
        "run": run,
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "seconds": round(summary.seconds, 1),
        "command": ["annotate", plan.archive.root, plan.results.url, *filter(switches.get, switches)],
        "version": version("raydent"),
        "settings": plan.settings.model_dump(exclude={"decision_files"}),
        "counts": {"done": 0, "failed": 0, "skipped": 0, **counts.statuses, **gone},
        "reasons": counts.reasons,
        "nodes": counts.nodes,
    }
    storage.write_json(plan.results.path("runs", f"{run}.json"), record)
