"""`raydent train`: a job to a model folder, with Ray Train fed by Ray Data."""

import statistics
import threading
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import ray.data
import ray.train
import torch
from ray.train.torch import TorchConfig, TorchTrainer

from raydent.archive import storage
from raydent.archive.lock import Lock
from raydent.errors import RaydentError, UsageError
from raydent.pipelines import capacity, cluster, feed, jobs
from raydent.pipelines.progress import progress
from raydent.pipelines.rendezvous import LocalTorchConfig
from raydent.training import dataset, folder
from raydent.training.job import Job
from raydent.training.loop import WORK, History, Run, Trainer

_SETTINGS = "job.json"
_PROGRESS = f"{WORK}/progress.json"
_RESTARTS = 5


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
    job = _located(jobs.load_job(job_url, overrides))
    splits = dataset.open_splits(job.dataset, jobs.learner_type(job.network).samples, folds=job.folds)
    outputs = [storage.join(job.output, f"fold-{fold + 1}") for fold in range(job.folds or 0)] or [job.output]
    runs = [Run(job, split, output) for split, output in zip(splits, outputs, strict=True)]
    _refuse_other_work(job.output, settings := _settings(job, runs))

    if unfinished := [
        run for run in runs if not storage.is_file(storage.join(run.output, folder.DESCRIPTION))
    ]:
        work = storage.join(job.output, WORK)
        with (
            Lock(storage.join(work, "lock")) as lock,
            cluster.connect(address, log=storage.join(work, "ray.log"), cpus=cpus) as scratch,
        ):
            gpus = capacity.uses_gpus(job.device)
            capacity.require(job.workers, {"CPU": job.cpus_per_worker, "GPU": gpus})
            if scratch is None:
                capacity.require_shared([*job.dataset, lock.url, *filter(None, [job.start_from])])
            storage.write_json(storage.join(job.output, _SETTINGS), settings)
            for run in unfinished:
                _fit(run, gpus=gpus, scratch=scratch)
    for output in {job.output, *outputs}:
        storage.remove(storage.join(output, WORK))
    return _summary(job, outputs)


def _located(job: Job) -> Job:
    if not job.dataset or not job.output:
        raise UsageError("A job needs a dataset and an output: add dataset=FOLDER output=FOLDER")
    start_from = job.start_from and folder.locate(job.start_from, network=job.network)
    paths = {
        "dataset": [storage.absolute(url) for url in job.dataset],
        "output": storage.absolute(job.output),
    }
    if start_from:
        folder.describe(start_from, network=job.network)
        folder.load_weights(start_from, jobs.learner_type(job.network)(job).build())
    return job.model_copy(update={**paths, "start_from": start_from})


def _settings(job: Job, runs: list[Run]) -> dict[str, Any]:
    return {
        **job.portable(),
        "dataset": runs[0].split.digest,
        "start_from": job.start_from and folder.digest(job.start_from),
        "steps_per_epoch": [run.steps_per_epoch for run in runs],
    }


def _refuse_other_work(output: str, settings: dict[str, Any]) -> None:
    names = set(storage.names_in(output)) - {WORK}
    if _SETTINGS not in names:
        if visible := sorted(name for name in names if not name.startswith(".")):
            raise UsageError(
                f"{output} already holds other files, such as {visible[0]}; choose another output"
            )
        return
    before, now = jobs.flattened(storage.read_json(storage.join(output, _SETTINGS))), jobs.flattened(settings)
    if changes := [
        f"{key} was {before.get(key)!r}, now {value!r}"
        for key, value in now.items()
        if before.get(key) != value
    ]:
        raise UsageError(
            f"{output} holds a run with other settings ({'; '.join(changes)}). Choose another output"
        )


def _fit(run: Run, *, gpus: bool, scratch: Path | None) -> None:
    job = run.job
    # Checkpoints are the loop's own. Ray's record gets a new name, or a finished one would be resumed.
    record = ray.train.RunConfig(
        name=uuid.uuid4().hex,
        storage_path=str(scratch or storage.join(run.output, WORK)),
        failure_config=ray.train.FailureConfig(max_failures=_RESTARTS),
    )
    # With no name given, torch takes NCCL if it has a GPU to use, and Gloo otherwise.
    backend = "undefined" if gpus else "gloo"
    trainer = TorchTrainer(
        _work,
        train_loop_config={"run": run},
        torch_config=LocalTorchConfig(backend, folder=str(scratch)) if scratch else TorchConfig(backend),
        scaling_config=ray.train.ScalingConfig(
            num_workers=job.workers, use_gpu=gpus, resources_per_worker={"CPU": job.cpus_per_worker}
        ),
        datasets={"train": feed.epochs(run)},
        dataset_config=feed.data_config(),
        run_config=record,
    )
    storage.remove(storage.join(run.output, _PROGRESS))
    try:
        # Ray's own handler of Ctrl-C waits for the workers, then exits as if all were well.
        with _watched(run), mock.patch.object(TorchTrainer, "_register_sigint_handler"):
            trainer.fit()
    except ray.train.TrainingFailedError as error:
        raise RaydentError(
            f"Training stopped; the same command goes on from the last epoch. {error}"
        ) from None
    if not storage.is_file(storage.join(run.output, folder.DESCRIPTION)):
        raise RaydentError(storage.read_json(storage.join(run.output, _PROGRESS))["note"])


def _work(config: dict[str, Run]) -> None:
    run = config["run"]
    job, is_first = run.job, ray.train.get_context().get_world_rank() == 0
    torch.set_num_threads(job.cpus_per_worker)
    told = 0.0

    def tell(step: int, note: str) -> None:
        if is_first:
            storage.write_json(storage.join(run.output, _PROGRESS), {"step": step, "note": note})

    def on_step(step: int, history: History) -> None:
        nonlocal told
        if time.monotonic() - told > 2:
            told = time.monotonic()
            tell(step, _note(job, history, learner.objective))

    learner = jobs.learner_type(job.network)(job)
    # A node may have a GPU that its build of torch cannot use.
    device = ray.train.torch.get_device() if torch.cuda.is_available() else torch.device("cpu")
    rows = ray.train.get_dataset_shard("train")
    batches = rows.iter_batches(
        batch_size=job.batch_size // job.workers, batch_format="pyarrow", drop_last=True
    )
    try:
        Trainer(learner, run, device).fit(iter(batches), on_step)
    except RaydentError as error:
        tell(0, str(error))  # raising would have Ray try again, to the same end


def _note(job: Job, history: History, objective: str) -> str:
    latest = {name: value for record in history for name, value in record.items()}
    figures = "".join(f", {name} {latest[name]:.3g}" for name in ("loss", objective) if name in latest)
    return f"epoch {len(history) + 1} of {job.epochs}{figures}"


@contextmanager
def _watched(run: Run) -> Iterator[None]:
    done = threading.Event()

    def watch() -> None:
        while not done.wait(2):
            with suppress(OSError):
                told = storage.read_json(storage.join(run.output, _PROGRESS))
                show(told["step"], told["note"])

    with progress("Training", run.job.epochs * run.steps_per_epoch) as show:
        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            done.set()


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
