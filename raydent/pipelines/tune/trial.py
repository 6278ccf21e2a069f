"""Run one trial of a search: in Ray Tune's own process if it has one worker, else under Ray Train.

A trial is never stopped from outside, which would leave Ray Train's workers holding their CPUs. It is asked to
stop, and ends after the epoch that it is in.
"""

import math
from pathlib import Path
from typing import Any

import ray.tune

from raydent.archive import storage
from raydent.errors import RaydentError
from raydent.pipelines.train import fitting, job_files
from raydent.pipelines.train.merging import merged
from raydent.training import card, folder
from raydent.training.dataset import Split
from raydent.training.loop import History, Run


def run_trial(config: dict[str, Any], *, split: Split, gpus: bool, scratch: Path | None) -> None:
    """Train, reporting each validated epoch to Tune and then the outcome. A trial with a checkpoint goes on from it."""
    try:
        job = job_files.checked(merged(config["settings"], config["point"]), "The setting is not valid")
        outcome = _train(Run(job, split, config["output"]), gpus=gpus, scratch=scratch)
    except OSError:
        raise  # storage is at fault, not the setting, so Tune tries again
    except Exception as error:
        cause = str(error) if isinstance(error, RaydentError) else f"{type(error).__name__}: {error}"
        outcome = {"status": "failed", "message": cause.strip().partition("\n")[0]}
    ray.tune.report(outcome)


def _train(run: Run, *, gpus: bool, scratch: Path | None) -> dict[str, Any]:
    objective = job_files.learner_type(run.job.network).objective
    epochs_reported = 0

    def report(history: History) -> None:
        nonlocal epochs_reported
        for record in history[epochs_reported:]:
            if math.isfinite(record.get(objective, math.nan)):
                ray.tune.report({"epoch": record["epoch"], "objective": record[objective]})
        epochs_reported = max(epochs_reported, len(history))

    if not run.is_finished():
        if run.job.workers == 1:
            fitting.fit_here(run, gpus=gpus, on_epoch=report)
        else:
            fitting.fit(run, gpus=gpus, scratch=scratch, watch=lambda reached: report(reached["history"]))
    if not run.is_finished():
        return {"status": "pruned"}
    report(storage.read_json(storage.join(run.output, card.HISTORY)))
    metrics = folder.describe(run.output).metrics
    if metrics[objective] is None:
        raise RaydentError(f"Training diverged: {objective} is not a number")
    return {"status": "done", "metrics": metrics}
