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
_TORCH_SEEDS = 1 << 62

History = list[dict[str, float]]
"""A record for each finished epoch: `epoch`, `loss`, and the metrics if it was validated."""


@dataclass(frozen=True)
class Run:
    """The training of one model: its settings, its data and its folder."""

    job: Job
    split: Split
    output: str

    @property
    def steps_per_epoch(self) -> int:
        """The number of whole batches in the training set, up to the job's limit."""
        rows = sum(shard.rows for shard in self.split.train)
        if rows < self.job.batch_size:
            raise UsageError(
                f"batch_size is {self.job.batch_size}, but there are only {rows} training samples"
            )
        return min(rows // self.job.batch_size, self.job.max_steps_per_epoch or rows)

    def batches(self, first_epoch: int) -> Iterator[pa.Table]:
        """Yield, without end and without Ray, the batches that Ray Data would feed to a single worker."""
        shards = self.split.train
        size = self.job.batch_size
        groups = dataset.group_count(shards, workers=1)
        left_over: list[pa.Table] = []
        for epoch in count(first_epoch):
            for group in range(groups):
                rows = dataset.shuffled_group(shards, group, of=groups, seed=[self.job.seed, epoch])
                rows = pa.concat_tables([*left_over, rows])
                used = len(rows) - len(rows) % size
                yield from (rows.slice(start, size) for start in range(0, used, size))
                left_over = [rows.take(np.arange(used, len(rows)))]

    def is_finished(self) -> bool:
        """Return whether the model has been written."""
        return storage.is_file(storage.join(self.output, folder.DESCRIPTION))

    def saved_state(self) -> dict[str, Any] | None:
        """Return the checkpoint of the last finished epoch, if there is one."""
        url = storage.join(self.output, _CHECKPOINT)
        return checkpoint.load(url) if storage.is_file(url) else None


class Trainer:
    """One worker's part in a run. It goes on from the run's checkpoint, if there is one."""

    def __init__(self, learner: Learner, run: Run, device: torch.device) -> None:
        self.learner = learner
        self.run = run
        self.device = device
        self.rank = distributed.get_rank() if distributed.is_initialized() else 0
        self.workers = distributed.get_world_size() if distributed.is_initialized() else 1

        torch.manual_seed(run.job.seed)
        self.network = learner.build().to(device)
        state = run.saved_state()
        if run.job.start_from and not state:
            folder.load_weights(run.job.start_from, self.network)
        steps = run.job.epochs * run.steps_per_epoch
        self.optimiser, self.schedule = optimisers.build(self.network, run.job.optimiser, steps=steps)

        # bfloat16 has float32's range, so only GPUs without it need their gradients scaled.
        needs_float16 = device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False)
        self.autocast_dtype = torch.float16 if needs_float16 else torch.bfloat16
        self.scaler = torch.GradScaler(device.type, enabled=needs_float16)

        self.history: History = []
        if state:
            self._restore(state)
        self.replica = nn.parallel.DistributedDataParallel(self.network) if self.workers > 1 else self.network

    def fit(
        self,
        batches: Iterator[pa.Table],
        on_step: Callable[[int, History], None] = lambda *_: None,
        on_epoch: Callable[[History], None] = lambda _: None,
    ) -> None:
        """Train the epochs that are left, on this worker's share of each batch, and write the model.

        `on_step` is called after each step, with its number in the whole run. `on_epoch` is called before each epoch.
        """
        job = self.run.job
        for epoch in range(len(self.history) + 1, job.epochs + 1):
            on_epoch(self.history)
            if any(self._from_all_workers([storage.is_file(storage.join(self.run.output, STOP))])):
                return
            record = {"epoch": epoch, "loss": self._train_epoch(epoch, batches, on_step)}
            is_last = epoch == job.epochs
            if is_last or epoch % job.validate_every == 0:
                outcomes = self._validate()
                record |= self.learner.metrics(outcomes)
            self.history.append(record)
            if self.rank != 0:
                continue
            if is_last:
                self._write_model(outcomes)
            else:
                self._write_checkpoint()

    def _stateful_parts(self) -> dict[str, Any]:
        return {
            "network": self.network,
            "optimiser": self.optimiser,
            "schedule": self.schedule,
            "scaler": self.scaler,
        }

    def _write_checkpoint(self) -> None:
        state = {name: part.state_dict() for name, part in self._stateful_parts().items()}
        checkpoint.save(storage.join(self.run.output, _CHECKPOINT), state | {"history": self.history})

    def _restore(self, state: dict[str, Any]) -> None:
        self.history = state["history"]
        for name, part in self._stateful_parts().items():
            if state[name]:  # a scaler that was switched off saved nothing
                part.load_state_dict(state[name])

    def _train_epoch(
        self, epoch: int, batches: Iterator[pa.Table], on_step: Callable[[int, History], None]
    ) -> float:
        """Train one epoch, and return its mean loss over all workers."""
        rng = np.random.default_rng([self.run.job.seed, epoch, self.rank])
        torch.manual_seed(int(rng.integers(_TORCH_SEEDS)))
        steps = self.run.steps_per_epoch
        total = torch.zeros((), device=self.device)
        self.replica.train()

        def next_batch() -> Batch:
            return self.learner.augment(next(batches), rng)

        with ThreadPoolExecutor(1) as pool:
            upcoming = pool.submit(next_batch)
            for step in range(1, steps + 1):
                loss = self._loss(upcoming.result())
                if step < steps:
                    # Augment during the backward pass, which releases the GIL. The forward pass needs it.
                    upcoming = pool.submit(next_batch)
                self._update_weights(loss)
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
        with torch.autocast(self.device.type, self.autocast_dtype, enabled=self.device.type == "cuda"):
            return self.learner.loss(self.replica, batch)

    def _update_weights(self, loss: torch.Tensor) -> None:
        self.optimiser.zero_grad()
        self.scaler.scale(loss).backward()
        self.scaler.unscale_(self.optimiser)
        nn.utils.clip_grad_norm_(self.network.parameters(), _MAX_GRADIENT_NORM, foreach=True)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.schedule.step()

    @torch.no_grad()
    def _validate(self) -> list[Outcome]:
        """Return the outcome of every validation sample. Workers take whole shards, so each is counted once."""
        self.network.eval()
        if self.workers > 1:
            for buffer in self.network.buffers():
                distributed.broadcast(buffer, 0)  # the running statistics that will be saved
        outcomes = []
        for shard in self.run.split.validation[self.rank :: self.workers]:
            rows = storage.read_parquet(shard.path)
            for start in range(0, len(rows), _VALIDATION_ROWS):
                outcomes += self.learner.validate(self.network, rows.slice(start, _VALIDATION_ROWS))
        return self._from_all_workers(outcomes)

    def _from_all_workers(self, items: list[Any]) -> list[Any]:
        """Return every worker's `items`, joined. All workers must call it together."""
        gathered = [items] * self.workers
        if self.workers > 1:
            distributed.all_gather_object(gathered, items)
        return [item for part in gathered for item in part]

    def _write_model(self, outcomes: list[Outcome]) -> None:
        job = self.run.job
        split = self.run.split
        shards = split.train + split.validation
        patient_digests = {patients.digest(shard.case) for shard in shards}
        fingerprints = {fingerprint for shard in shards for fingerprint in shard.fingerprints}
        if job.start_from:
            earlier = folder.describe(job.start_from)
            patient_digests.update(earlier.patients)
            fingerprints.update(earlier.fingerprints)
        metrics = {name: value for name, value in self.history[-1].items() if name not in ("epoch", "loss")}
        description = folder.Description(
            job=job.portable(),
            calibration=self.learner.calibrate(outcomes),
            metrics={name: value if math.isfinite(value) else None for name, value in metrics.items()},
            patients=sorted(patient_digests),
            fingerprints=sorted(fingerprints),
        )
        card.write(self.run.output, description, split, self.history, objective=self.learner.objective)
        folder.save(self.run.output, self.network, description)
