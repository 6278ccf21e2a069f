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
from raydent.pipelines.cluster import capacity, ray_internals, temporarily
from raydent.pipelines.progress import trial_table
from raydent.pipelines.train import job_files
from raydent.pipelines.train import output as training_folder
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

_SETTINGS = "search.json"
_LISTED = 10
_QUIET_TUNE = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    **ray_internals.TUNE_ENVIRONMENT,
}


@dataclass(frozen=True)
class Tuned:
    output: str
    objective: str
    statuses: Counter[str]
    verdict: Verdict

    @property
    def best(self) -> dict[str, Any]:
        """The winning value of each searched key."""
        return self.verdict.standings[0].point

    def __str__(self) -> str:
        rows = [
            (
                *map(shown, each.point.values()),
                len(each.values),
                each.mean,
                each.deviation,
                "paper" * each.is_paper,
            )
            for rank, each in enumerate(self.verdict.standings)
            if rank < _LISTED or each.is_paper
        ]
        return "\n".join(
            [
                f"Trials: {', '.join(f'{count} {status}' for status, count in self.statuses.items())}",
                *columns([(*self.best, "seeds", self.objective, "deviation", ""), *rows]),
                str(self.verdict),
                f"Report: {storage.join(self.output, 'report.html')}",
            ]
        )


def tune(job_url: str, overrides: Mapping[str, Any], *, address: str | None, cpus: int | None) -> Tuned:
    job = load_search(job_url, overrides)
    job = replace(job, base=training_folder.located(job.base))
    base, learner = job.base, job_files.learner_type(job.base.network)
    [split] = dataset.open_splits(base.dataset, learner.samples, folds=None)
    # The values searched and the budget may change between runs: the trials so far stay comparable.
    settings = training_folder.settings_of([Run(base, split, base.output)]) | {
        "searched": list(job.space.paper)
    }

    with training_folder.claim(base.output, _SETTINGS, settings) as lock:
        ledger = Ledger(base.output)
        schedule = Schedule(job.space, ledger, seed=base.seed)
        try:
            if not schedule.is_finished(ledger.clock_s):
                with training_folder.cluster_for(base, lock, address=address, cpus=cpus) as (gpus, scratch):
                    storage.write_json(storage.join(base.output, _SETTINGS), settings)
                    _search(job, schedule, split, gpus=gpus, scratch=scratch)
        finally:
            verdict = _publish(job, ledger, learner.objective)
    storage.remove(storage.join(base.output, WORK))
    if not verdict.standings:
        raise RaydentError(f"No trial finished. The first failed with: {next(iter(ledger)).message}")
    return Tuned(base.output, learner.objective, Counter(trial.status for trial in ledger), verdict)


def _search(
    job: SearchJob, schedule: Schedule, split: dataset.Split, *, gpus: bool, scratch: Path | None
) -> None:
    base = job.base
    each: dict[str, float] = {"CPU": base.cpus_per_worker, "GPU": gpus}
    room = capacity.room_for(each) // base.workers
    # A distributed trial only watches its workers, which need the CPUs themselves.
    resources = each if base.workers == 1 else {"memory": 1 << 20}
    trainable = ray.tune.with_parameters(run_trial, split=split, gpus=gpus, scratch=scratch)
    with (
        trial_table(schedule.ledger) as show,
        temporarily.environment(_QUIET_TUNE | {"TUNE_MAX_PENDING_TRIALS_PG": str(room)}),
    ):
        searcher = LedgerSearch(
            job, schedule, at_once=min(job.space.search.at_once or room, room), on_change=show
        )
        ray.tune.Tuner(
            ray.tune.with_resources(trainable, ray.tune.PlacementGroupFactory([resources])),
            tune_config=ray.tune.TuneConfig(search_alg=searcher, num_samples=-1, reuse_actors=True),
            run_config=ray.tune.RunConfig(
                name=uuid.uuid4().hex,
                storage_path=str(scratch or storage.join(base.output, WORK)),
                failure_config=ray.tune.FailureConfig(max_failures=2),
                verbose=0,
            ),
        ).fit()


def _publish(job: SearchJob, ledger: Ledger, objective: str) -> Verdict:
    trials, verdict, output = list(ledger), judge(ledger, job.space), job.base.output
    if trials:
        report.write_trials(storage.join(output, "trials.csv"), trials, objective)
        study.write_study(storage.join(output, "study.db"), trials, job.space)
        report.write_report(storage.join(output, "report.html"), trials, verdict, objective)
    if verdict.standings:
        best = job.at(verdict.standings[0].point, output=storage.join(output, "best"))
        text = yaml.safe_dump(best.model_dump(mode="json"), sort_keys=False, default_flow_style=None)
        storage.write_bytes(storage.join(output, "best.yaml"), text.encode())
    return verdict
