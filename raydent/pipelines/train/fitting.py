"""Run the training loop: on Ray Train's workers, fed by Ray Data, or in this process."""

import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Thread
from typing import Any

import ray.train
import torch
from ray.train.torch import TorchConfig, TorchTrainer

from raydent.archive import storage
from raydent.errors import RaydentError
from raydent.pipelines.cluster import ray_internals
from raydent.pipelines.train import feed, job_files
from raydent.pipelines.train.rendezvous import LocalTorchConfig
from raydent.training.loop import WORK, History, Run, Trainer

Progress = dict[str, Any]
"""The `step` reached, and the `history` so far."""

_PROGRESS = f"{WORK}/progress.json"
_ERROR = f"{WORK}/error.json"
_RESTARTS = 5
_PROGRESS_EVERY_S = 2


def fit_here(run: Run, *, gpus: bool, on_epoch: Callable[[History], None]) -> None:
    """Train in this process, as a single worker."""
    torch.set_num_threads(run.job.cpus_per_worker)
    device = torch.device("cuda" if gpus and torch.cuda.is_available() else "cpu")
    trainer = Trainer(job_files.learner_type(run.job.network)(run.job), run, device)
    trainer.fit(run.batches(len(trainer.history)), on_epoch=on_epoch)


def fit(run: Run, *, gpus: bool, scratch: Path | None, watch: Callable[[Progress], None]) -> None:
    """Train on Ray Train's workers, and call `watch` with their progress about once a second.

    `scratch` is the private Ray's scratch folder, or None on a cluster.
    """
    job = run.job
    # Checkpoints are the loop's own. Ray's run gets a new name, or Ray would resume a finished one.
    run_config = ray.train.RunConfig(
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
        run_config=run_config,
    )
    for name in (_PROGRESS, _ERROR):
        storage.remove(storage.join(run.output, name))
    try:
        with _watched(run, watch), ray_internals.keeping_ctrl_c():
            trainer.fit()
    except ray.train.TrainingFailedError as error:
        raise RaydentError(
            f"Training stopped; the same command goes on from the last epoch. {error}"
        ) from None
    error_url = storage.join(run.output, _ERROR)
    if storage.is_file(error_url):
        raise RaydentError(storage.read_json(error_url))


def _work(config: dict[str, Run]) -> None:
    """Train as one of Ray Train's workers. Progress and errors reach the driver through files."""
    run = config["run"]
    job = run.job
    is_first = ray.train.get_context().get_world_rank() == 0
    torch.set_num_threads(job.cpus_per_worker)
    last_written_s = 0.0

    def on_step(step: int, history: History) -> None:
        nonlocal last_written_s
        if is_first and time.monotonic() - last_written_s > _PROGRESS_EVERY_S:
            last_written_s = time.monotonic()
            storage.write_json(storage.join(run.output, _PROGRESS), {"step": step, "history": history})

    # A node may have a GPU that its build of torch cannot use.
    device = ray.train.torch.get_device() if torch.cuda.is_available() else torch.device("cpu")
    rows = ray.train.get_dataset_shard("train")
    batches = rows.iter_batches(
        batch_size=job.batch_size // job.workers, batch_format="pyarrow", drop_last=True
    )
    try:
        Trainer(job_files.learner_type(job.network)(job), run, device).fit(iter(batches), on_step=on_step)
    except RaydentError as error:  # if it were raised, Ray would try again and fail in the same way
        storage.write_json(storage.join(run.output, _ERROR), str(error))


@contextmanager
def _watched(run: Run, watch: Callable[[Progress], None]) -> Iterator[None]:
    """Read the run's progress file in a thread, for the length of the block."""
    done = Event()

    def poll() -> None:
        while not done.wait(_PROGRESS_EVERY_S / 2):
            with suppress(OSError):
                watch(storage.read_json(storage.join(run.output, _PROGRESS)))

    watcher = Thread(target=poll, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
