"""`raydent train`: a job to a model folder."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raydent.archive import storage
from raydent.pipelines.progress import progress
from raydent.pipelines.train import fitting, job_files
from raydent.pipelines.train import output as training_folder
from raydent.training import dataset, folder
from raydent.training.job import Job
from raydent.training.loop import WORK, Run

_SETTINGS = "job.json"


@dataclass(frozen=True)
class Trained:
    output: str
    metrics: dict[str, float | None]
    """On the validation patients; with folds, the mean over them."""
    spreads: dict[str, float]
    """The standard deviation over folds."""

    def __str__(self) -> str:
        lines = [
            f"  {name:24}{value:8.4g}" + (f" ± {self.spreads[name]:.2g}" if name in self.spreads else "")
            for name, value in self.metrics.items()
            if value is not None
        ]
        return "\n".join(["On the validation patients:", *lines, f"Saved in {self.output}"])


def train(job_url: str, overrides: Mapping[str, Any], *, address: str | None, cpus: int | None) -> Trained:
    job = training_folder.located(job_files.load_job(job_url, overrides))
    splits = dataset.open_splits(job.dataset, job_files.learner_type(job.network).samples, folds=job.folds)
    outputs = [storage.join(job.output, f"fold-{fold + 1}") for fold in range(job.folds or 0)] or [job.output]
    runs = [Run(job, split, output) for split, output in zip(splits, outputs, strict=True)]
    settings = training_folder.settings_of(runs)

    with training_folder.claim(job.output, _SETTINGS, settings) as lock:
        if unfinished := [run for run in runs if not run.is_finished()]:
            with training_folder.cluster_for(job, lock, address=address, cpus=cpus) as (gpus, scratch):
                storage.write_json(storage.join(job.output, _SETTINGS), settings)
                for run in unfinished:
                    _fit(run, gpus=gpus, scratch=scratch)
    for output in {job.output, *outputs}:
        storage.remove(storage.join(output, WORK))
    return _summary(job, outputs)


def _fit(run: Run, *, gpus: bool, scratch: Path | None) -> None:
    job, names = run.job, ("loss", job_files.learner_type(run.job.network).objective)

    def watch(told: fitting.Progress) -> None:
        latest = {name: value for record in told["history"] for name, value in record.items()}
        figures = "".join(f", {name} {latest[name]:.3g}" for name in names if name in latest)
        show(told["step"], f"epoch {len(told['history']) + 1} of {job.epochs}{figures}")

    with progress("Training", job.epochs * run.steps_per_epoch) as show:
        fitting.fit(run, gpus=gpus, scratch=scratch, watch=watch)


def _summary(job: Job, outputs: list[str]) -> Trained:
    each = [folder.describe(output).metrics for output in outputs]
    if not job.folds:
        return Trained(job.output, each[0], {})
    values = {name: [value for fold in each if (value := fold[name]) is not None] for name in each[0]}
    means: dict[str, float | None] = {
        name: statistics.fmean(some) if some else None for name, some in values.items()
    }
    spreads = {name: statistics.stdev(some) for name, some in values.items() if len(some) > 1}
    storage.write_json(
        storage.join(job.output, "cross-validation.json"),
        {"mean": means, "deviation": spreads, "folds": each},
    )
    return Trained(job.output, means, spreads)
