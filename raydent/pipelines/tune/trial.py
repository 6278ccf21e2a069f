"""One trial of a search, as Ray Tune runs it: in its own process for one worker, else under Ray Train.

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
    """Reports each validated epoch's figures, then the outcome. A trial that has a checkpoint goes on from it."""
    objective, told = job_files.learner_type(config["settings"]["network"]).objective, 0

    def tell(history: History) -> None:
        nonlocal told
        for record in history[told:]:
            if math.isfinite(record.get(objective, math.nan)):
                ray.tune.report({"epoch": record["epoch"], "objective": record[objective]})
        told = max(told, len(history))

    try:
        job = job_files.checked(merged(config["settings"], config["point"]), "The setting is not valid")
        run = Run(job, split, config["output"])
        if not run.is_finished():
            if job.workers == 1:
                fitting.fit_here(run, gpus=gpus, on_epoch=tell)
            else:
                fitting.fit(run, gpus=gpus, scratch=scratch, watch=lambda progress: tell(progress["history"]))
        outcome: dict[str, Any] = {"status": "pruned"}
        if run.is_finished():
            tell(storage.read_json(storage.join(run.output, card.HISTORY)))
            outcome = {"status": "done", "metrics": folder.describe(run.output).metrics}
            if outcome["metrics"][objective] is None:
                raise RaydentError(f"Training diverged: {objective} is not a number")
    except OSError:
        raise  # storage is at fault, not the setting
    except Exception as error:
        cause = str(error) if isinstance(error, RaydentError) else f"{type(error).__name__}: {error}"
        outcome = {"status": "failed", "message": cause.strip().partition("\n")[0]}
    ray.tune.report(outcome)
