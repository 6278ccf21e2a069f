"""`raydent tune`: a search over a job's settings, with Ray Tune and Optuna."""

import uuid
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray.tune
import yaml

from raydent.archive import storage
from raydent.errors import RaydentError
from raydent.pipelines.cluster import capacity, connection, ray_internals, temporarily
from raydent.pipelines.progress import trial_table
from raydent.pipelines.train import job_files, output
from raydent.pipelines.tune.search_job import SearchJob, load_search
from raydent.pipelines.tune.searcher import LedgerSearch
from raydent.pipelines.tune.trial import run_trial
from raydent.review.text import columns
from raydent.search import report, study
from raydent.search.ledger import Ledger
from raydent.search.schedule import Schedule
from raydent.search.space import shown
from raydent.search.verdict import Verdict, judge
from raydent.training import dataset
from raydent.training.loop import WORK, Run

_LISTED = 10
_RESTARTS = 2
# A trial with several workers only watches them, so it leaves them the CPUs. Tune needs it to reserve something.
_WATCHING_RESOURCES: dict[str, float] = {"memory": 1 << 20}
_QUIET_TUNE = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    **ray_internals.TUNE_ENVIRONMENT,
}


@dataclass(frozen=True)
class Tuned:
    """What `tune` returns. It prints as the command's summary."""

    output: str
    objective: str
    statuses: Counter[str]
    verdict: Verdict

    @property
    def best(self) -> dict[str, Any]:
        """The winning value of each searched key."""
        return self.verdict.standings[0].point

    def __str__(self) -> str:
        rows: list[tuple[object, ...]] = [(*self.best, "seeds", self.objective, "deviation", "")]
        for standing in self.verdict.best_and_paper(_LISTED):
            values = map(shown, standing.point.values())
            remark = "paper" if standing.is_paper else ""
            rows.append((*values, len(standing.values), standing.mean, standing.deviation, remark))
        counts = ", ".join(f"{count} {status}" for status, count in self.statuses.items())
        page = storage.join(self.output, "report.html")
        return "\n".join([f"Trials: {counts}", *columns(rows), str(self.verdict), f"Report: {page}"])


def tune(job_url: str, overrides: Mapping[str, Any], *, address: str | None, cpus: int | None) -> Tuned:
    """Run the trials that the search still lacks, and write its report."""
    connection.check_cpus(address, cpus)
    job = load_search(job_url, overrides)
    base = output.with_full_paths(job.base)
    job = replace(job, base=base)
    learner = job_files.learner_type(base.network)
    [split] = dataset.open_splits(base.dataset, learner.samples, folds=None)
    # The values searched and the budget may change between runs: the trials so far stay comparable.
    settings = output.settings_of([Run(base, split, base.output)])
    settings["searched"] = list(job.space.paper)

    with output.claimed(base.output, "search", settings) as lock:
        ledger = Ledger(base.output)
        schedule = Schedule(job.space, ledger, seed=base.seed)
        if not schedule.is_finished(ledger.clock_s):
            with output.cluster_for(base, lock, address=address, cpus=cpus) as (gpus, scratch):
                output.save_settings(base.output, "search", settings)
                try:
                    _search(job, schedule, split, gpus=gpus, scratch=scratch)
                except BaseException:  # after Ctrl-C too, the report shows the trials so far
                    _publish(job, ledger, learner.objective)
                    raise
        verdict = _publish(job, ledger, learner.objective)
    storage.remove(storage.join(base.output, WORK))
    if not verdict.standings:
        raise RaydentError(f"No trial finished. The first failed with: {next(iter(ledger)).message}")
    return Tuned(base.output, learner.objective, Counter(trial.status for trial in ledger), verdict)


def _search(
    job: SearchJob, schedule: Schedule, split: dataset.Split, *, gpus: bool, scratch: Path | None
) -> None:
    base = job.base
    per_worker: dict[str, float] = {"CPU": base.cpus_per_worker, "GPU": gpus}
    room = capacity.room_for(per_worker) // base.workers
    at_once = min(job.space.search.at_once or room, room)
    per_trial = per_worker if base.workers == 1 else _WATCHING_RESOURCES
    trainable = ray.tune.with_parameters(run_trial, split=split, gpus=gpus, scratch=scratch)
    with (
        trial_table(schedule.ledger) as show,
        temporarily.environment(_QUIET_TUNE | {"TUNE_MAX_PENDING_TRIALS_PG": str(room)}),
    ):
        searcher = LedgerSearch(job, schedule, at_once=at_once, on_change=show)
        ray.tune.Tuner(
            ray.tune.with_resources(trainable, ray.tune.PlacementGroupFactory([per_trial])),
            tune_config=ray.tune.TuneConfig(search_alg=searcher, num_samples=-1, reuse_actors=True),
            run_config=ray.tune.RunConfig(
                name=uuid.uuid4().hex,
                storage_path=str(scratch or storage.join(base.output, WORK)),
                failure_config=ray.tune.FailureConfig(max_failures=_RESTARTS),
                verbose=0,
            ),
        ).fit()


def _publish(job: SearchJob, ledger: Ledger, objective: str) -> Verdict:
    """Judge the trials so far, and write the table, the study, the report and the winner's job."""
    trials = list(ledger)
    verdict = judge(trials, job.space)
    folder = job.base.output
    if trials:
        report.write_trials(storage.join(folder, "trials.csv"), trials, objective)
        study.write_study(storage.join(folder, "study.db"), trials, job.space)
        report.write_report(storage.join(folder, "report.html"), trials, verdict, objective)
    if verdict.standings:
        best = job.at(verdict.standings[0].point, output=storage.join(folder, "best"))
        text = yaml.safe_dump(best.model_dump(mode="json"), sort_keys=False, default_flow_style=None)
        storage.write_bytes(storage.join(folder, "best.yaml"), text.encode())
    return verdict
