"""The one training loop. It knows nothing of Ray, and uses DDP if torch.distributed is set up."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import distributed, nn

from raydent.archive import patients, storage
from raydent.errors import RaydentError, UsageError
from raydent.training import card, checkpoint, dataset, folder, optimisers
from raydent.training.dataset import Split
from raydent.training.job import Job
from raydent.training.protocol import Batch, Learner, Outcome

WORK = "unfinished"
"""The part of the output folder that is removed once the model is written."""
STOP = f"{WORK}/stop"
"""A file that asks a run to end after its epoch, with no model."""
_CHECKPOINT = f"{WORK}/checkpoint.safetensors"
_MAX_GRADIENT_NORM = 100.0
_VALIDATION_ROWS = 64

History = list[dict[str, float]]


@dataclass(frozen=True)
class Run:
    job: Job
    split: Split
    output: str

    @property
    def steps_per_epoch(self) -> int:
        rows = sum(shard.rows for shard in self.split.train)
        if rows < self.job.batch_size:
            raise UsageError(
                f"batch_size is {self.job.batch_size}, but there are only {rows} training samples"
            )
        return min(rows // self.job.batch_size, self.job.max_steps_per_epoch or rows)

    def batches(self, first_epoch: int) -> Iterator[pa.Table]:
        """For one worker with no Ray: the same batches that Ray Data would feed it."""
        shards, size = self.split.train, self.job.batch_size
        left: list[pa.Table] = []
        groups = dataset.group_count(shards, workers=1)
        for epoch, group in ((epoch, group) for epoch in count(first_epoch) for group in range(groups)):
            rows = dataset.shuffled_group(shards, group, of=groups, seed=[self.job.seed, epoch])
            rows = pa.concat_tables([*left, rows])
            whole = len(rows) - len(rows) % size
            yield from (rows.slice(start, size) for start in range(0, whole, size))
            left = [rows.take(np.arange(whole, len(rows)))]

    def is_finished(self) -> bool:
        return storage.is_file(storage.join(self.output, folder.DESCRIPTION))

    def saved_state(self) -> dict[str, Any] | None:
        url = storage.join(self.output, _CHECKPOINT)
        return checkpoint.load(url) if storage.is_file(url) else None


class Trainer:
    """One worker's part in a run."""

    def __init__(self, learner: Learner, run: Run, device: torch.device) -> None:
        self.learner, self.run, self.device = learner, run, device
        self.rank, self.workers = (
            (distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else (0, 1)
        )
        torch.manual_seed(run.job.seed)
        self.network = learner.build().to(device)
        state = run.saved_state()
        if run.job.start_from and not state:
            folder.load_weights(run.job.start_from, self.network)
        self.optimiser, self.schedule = optimisers.build(
            self.network, run.job.optimiser, steps=run.job.epochs * run.steps_per_epoch
        )
        # bfloat16 has float32's range, so only older cards need their gradients scaled.
        old_card = device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False)
        self.half = torch.float16 if old_card else torch.bfloat16
        self.scaler = torch.GradScaler(device.type, enabled=old_card)
        self.history: History = state["history"] if state else []
        for name, part in self._stateful().items() if state else ():
            if state and state[name]:
                part.load_state_dict(state[name])
        self.replica = nn.parallel.DistributedDataParallel(self.network) if self.workers > 1 else self.network

    def fit(
        self,
        batches: Iterator[pa.Table],
        on_step: Callable[[int, History], None] = lambda *_: None,
        on_epoch: Callable[[History], None] = lambda _: None,
    ) -> None:
        """Train the epochs that are left, on this worker's share of each batch, and write the model."""
        job = self.run.job
        for epoch in range(len(self.history) + 1, job.epochs + 1):
            on_epoch(self.history)
            if any(self._from_all_workers([storage.is_file(storage.join(self.run.output, STOP))])):
                return
            record = {"epoch": epoch, "loss": self._train_epoch(epoch, batches, on_step)}
            if epoch % job.validate_every == 0 or epoch == job.epochs:
                outcomes = self._validate()
                record |= self.learner.metrics(outcomes)
            self.history.append(record)
            if self.rank == 0 and epoch == job.epochs:
                self._write_model(outcomes)
            elif self.rank == 0:
                state = {name: part.state_dict() for name, part in self._stateful().items()}
                checkpoint.save(storage.join(self.run.output, _CHECKPOINT), state | {"history": self.history})

    def _stateful(self) -> dict[str, Any]:
        return {
            "network": self.network,
            "optimiser": self.optimiser,
            "schedule": self.schedule,
            "scaler": self.scaler,
        }

    def _train_epoch(
        self, epoch: int, batches: Iterator[pa.Table], on_step: Callable[[int, History], None]
    ) -> float:
        rng = np.random.default_rng([self.run.job.seed, epoch, self.rank])
        torch.manual_seed(int(rng.integers(1 << 62)))
        steps, total = self.run.steps_per_epoch, torch.zeros((), device=self.device)
        self.replica.train()

        def next_batch() -> Batch:
            return self.learner.augment(next(batches), rng)

        with ThreadPoolExecutor(1) as pool:
            coming = pool.submit(next_batch)
            for step in range(1, steps + 1):
                loss = self._loss(coming.result())
                if step < steps:
                    # Only now: the forward pass would fight it for the interpreter, and the backward does not.
                    coming = pool.submit(next_batch)
                self._descend(loss)
                total += loss.detach()
                on_step((epoch - 1) * steps + step, self.history)

        mean = sum(self._from_all_workers([total.item()])) / (steps * self.workers)
        if not math.isfinite(mean):
            raise RaydentError(
                f"Training diverged in epoch {epoch}: the loss is {mean}. Lower the learning rate"
            )
        return float(mean)

    def _loss(self, batch: Batch) -> torch.Tensor:
        batch = {name: tensor.to(self.device, non_blocking=True) for name, tensor in batch.items()}
        with torch.autocast(self.device.type, self.half, enabled=self.device.type == "cuda"):
            return self.learner.loss(self.replica, batch)

    def _descend(self, loss: torch.Tensor) -> None:
        self.optimiser.zero_grad()
        self.scaler.scale(loss).backward()
        self.scaler.unscale_(self.optimiser)
        nn.utils.clip_grad_norm_(self.network.parameters(), _MAX_GRADIENT_NORM, foreach=True)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.schedule.step()

    @torch.no_grad()
    def _validate(self) -> list[Outcome]:
        """Each worker reads whole shards of its own, so no sample is dropped or counted twice."""
        self.network.eval()
        for buffer in self.network.buffers() if self.workers > 1 else ():
            distributed.broadcast(buffer, 0)  # the running statistics that will be saved
        outcomes = []
        for shard in self.run.split.validation[self.rank :: self.workers]:
            rows = storage.read_parquet(shard.path)
            for start in range(0, len(rows), _VALIDATION_ROWS):
                outcomes += self.learner.validate(self.network, rows.slice(start, _VALIDATION_ROWS))
        return self._from_all_workers(outcomes)

    def _from_all_workers(self, items: list[Any]) -> list[Any]:
        gathered = [items] * self.workers
        if self.workers > 1:
            distributed.all_gather_object(gathered, items)
        return [item for part in gathered for item in part]

    def _write_model(self, outcomes: list[Outcome]) -> None:
        job, split = self.run.job, self.run.split
        shards = split.train + split.validation
        seen = {patients.digest(shard.case) for shard in shards}
        fingerprints = {fingerprint for shard in shards for fingerprint in shard.fingerprints}
        if job.start_from:
            earlier = folder.describe(job.start_from)
            seen.update(earlier.patients)
            fingerprints.update(earlier.fingerprints)
        figures = {name: value if math.isfinite(value) else None for name, value in self.history[-1].items()}
        description = folder.Description(
            job=job.portable(),
            calibration=self.learner.calibrate(outcomes),
            metrics={name: value for name, value in figures.items() if name not in ("epoch", "loss")},
            patients=sorted(seen),
            fingerprints=sorted(fingerprints),
        )
        card.write(self.run.output, description, split, self.history, objective=self.learner.objective)
        folder.save(self.run.output, self.network, description)
