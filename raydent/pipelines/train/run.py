"""`raydent train`: train a job's network, and write a model folder."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raydent.archive import storage
from raydent.pipelines.cluster import connection
from raydent.pipelines.progress import progress
from raydent.pipelines.train import fitting, job_files, output
from raydent.training import dataset, folder
from raydent.training.job import Job
from raydent.training.loop import WORK, Run


@dataclass(frozen=True)
class Trained:
    """What `train` returns. It prints as the command's summary."""

    output: str
    metrics: dict[str, float | None]
    """On the validation patients; with folds, the mean over them."""
    spreads: dict[str, float]
    """The standard deviation over folds."""

    def __str__(self) -> str:
        lines = ["On the validation patients:"]
        for name, value in self.metrics.items():
            if value is not None:
                spread = f" ± {self.spreads[name]:.2g}" if name in self.spreads else ""
                lines.append(f"  {name:24}{value:8.4g}{spread}")
        return "\n".join([*lines, f"Saved in {self.output}"])


def train(job_url: str, overrides: Mapping[str, Any], *, address: str | None, cpus: int | None) -> Trained:
    """Train the job's model, or one for each fold. Finished ones are kept, and an interrupted one goes on."""
    connection.check_cpus(address, cpus)
    job = output.with_full_paths(job_files.load_job(job_url, overrides))
    splits = dataset.open_splits(job.dataset, job_files.learner_type(job.network).samples, folds=job.folds)
    models = _model_folders(job)
    runs = [Run(job, split, model) for split, model in zip(splits, models, strict=True)]
    settings = output.settings_of(runs)

    with output.claimed(job.output, "model", settings) as lock:
        if unfinished := [run for run in runs if not run.is_finished()]:
            with output.cluster_for(job, lock, address=address, cpus=cpus) as (gpus, scratch):
                output.save_settings(job.output, "model", settings)
                for run in unfinished:
                    _fit(run, gpus=gpus, scratch=scratch)
    for url in {job.output, *models}:
        storage.remove(storage.join(url, WORK))
    metrics = [folder.describe(model).metrics for model in models]
    if job.folds:
        return _cross_validated(job.output, metrics)
    return Trained(job.output, metrics[0], spreads={})


def _model_folders(job: Job) -> list[str]:
    if not job.folds:
        return [job.output]
    return [storage.join(job.output, f"fold-{fold + 1}") for fold in range(job.folds)]


def _fit(run: Run, *, gpus: bool, scratch: Path | None) -> None:
    job = run.job
    shown = ("loss", job_files.learner_type(job.network).objective)

    def watch(reached: fitting.Progress) -> None:
        latest = {name: value for record in reached["history"] for name, value in record.items()}
        figures = "".join(f", {name} {latest[name]:.3g}" for name in shown if name in latest)
        show(reached["step"], f"epoch {len(reached['history']) + 1} of {job.epochs}{figures}")

    with progress("Training", job.epochs * run.steps_per_epoch) as show:
        fitting.fit(run, gpus=gpus, scratch=scratch, watch=watch)


def _cross_validated(url: str, folds: list[dict[str, float | None]]) -> Trained:
    """Write each metric's mean and standard deviation over the folds, and return them."""
    means: dict[str, float | None] = {}
    spreads: dict[str, float] = {}
    for name in folds[0]:
        values = [value for fold in folds if (value := fold[name]) is not None]
        means[name] = statistics.fmean(values) if values else None
        if len(values) > 1:
            spreads[name] = statistics.stdev(values)
    summary = {"mean": means, "deviation": spreads, "folds": folds}
    storage.write_json(storage.join(url, "cross-validation.json"), summary)
    return Trained(url, means, spreads)
