"""The training loop, run by Ray Train's workers and fed by Ray Data, or run in this process."""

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
_TELL_EVERY_S = 2


def fit_here(run: Run, *, gpus: bool, on_epoch: Callable[[History], None]) -> None:
    torch.set_num_threads(run.job.cpus_per_worker)
    device = torch.device("cuda" if gpus and torch.cuda.is_available() else "cpu")
    trainer = Trainer(job_files.learner_type(run.job.network)(run.job), run, device)
    trainer.fit(run.batches(len(trainer.history)), on_epoch=on_epoch)


def fit(run: Run, *, gpus: bool, scratch: Path | None, watch: Callable[[Progress], None]) -> None:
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
    for name in (_PROGRESS, _ERROR):
        storage.remove(storage.join(run.output, name))
    try:
        with _watched(run, watch), ray_internals.keeping_ctrl_c():
            trainer.fit()
    except ray.train.TrainingFailedError as error:
        raise RaydentError(
            f"Training stopped; the same command goes on from the last epoch. {error}"
        ) from None
    if storage.is_file(url := storage.join(run.output, _ERROR)):
        raise RaydentError(storage.read_json(url))


def _work(config: dict[str, Run]) -> None:
    run = config["run"]
    job, is_first = run.job, ray.train.get_context().get_world_rank() == 0
    torch.set_num_threads(job.cpus_per_worker)
    told = 0.0

    def on_step(step: int, history: History) -> None:
        nonlocal told
        if is_first and time.monotonic() - told > _TELL_EVERY_S:
            told = time.monotonic()
            storage.write_json(storage.join(run.output, _PROGRESS), {"step": step, "history": history})

    # A node may have a GPU that its build of torch cannot use.
    device = ray.train.torch.get_device() if torch.cuda.is_available() else torch.device("cpu")
    rows = ray.train.get_dataset_shard("train")
    batches = rows.iter_batches(
        batch_size=job.batch_size // job.workers, batch_format="pyarrow", drop_last=True
    )
    try:
        Trainer(job_files.learner_type(job.network)(job), run, device).fit(iter(batches), on_step=on_step)
    except RaydentError as error:  # raising would have Ray try again, to the same end
        storage.write_json(storage.join(run.output, _ERROR), str(error))


@contextmanager
def _watched(run: Run, watch: Callable[[Progress], None]) -> Iterator[None]:
    done = Event()

    def poll() -> None:
        while not done.wait(_TELL_EVERY_S / 2):
            with suppress(OSError):
                watch(storage.read_json(storage.join(run.output, _PROGRESS)))

    (watcher := Thread(target=poll, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
