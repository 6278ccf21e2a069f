"""Feed a training run's samples to its workers, as a Ray Data stream."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import ray.data
import ray.train

from raydent.pipelines.cluster import ray_internals
from raydent.training import dataset

if TYPE_CHECKING:  # the readers import this module, and should not wait for torch
    from raydent.training.loop import Run

_READ_AHEAD_BYTES = 4 * dataset.GROUP_BYTES


def epochs(run: "Run") -> ray.data.Dataset:
    """Return all the epochs that are left as one stream, so that reading never stops to start again."""
    state = run.saved_state()
    first_epoch = len(state["history"]) if state else 0
    groups = dataset.group_count(run.split.train, workers=run.job.workers)
    # One epoch spare, since an equal split between workers drops rows.
    tasks = (run.job.epochs - first_epoch + 1) * groups
    indices = ray.data.from_arrow([pa.table({"id": [index]}) for index in range(tasks)])
    # Actors, since Ray ends a task's idle process between groups, and starting another costs seconds.
    pool = ray.data.ActorPoolStrategy(size=run.job.workers, max_tasks_in_flight_per_actor=1)
    stream = indices.map_batches(
        _Reader,
        fn_constructor_args=[run.split.train, groups, run.job.seed, first_epoch],
        batch_size=None,
        num_cpus=0,  # with the workers holding every CPU, reading would wait for ever
        compute=pool,
    )
    ray_internals.pause_when_ahead(stream)
    return stream


def data_config() -> ray.train.DataConfig:
    """Return Ray Train's settings for the stream, with a limit on how far it reads ahead."""
    options = ray.train.DataConfig.default_ingest_options()
    options.resource_limits = options.resource_limits.copy(object_store_memory=_READ_AHEAD_BYTES)
    return ray.train.DataConfig(execution_options=options)


@dataclass
class _Reader:
    """An actor that turns the number of a group, counted over all the epochs left, into that group's rows."""

    shards: list[dataset.Shard]
    groups: int
    seed: int
    first_epoch: int

    def __call__(self, batch: dict[str, np.ndarray]) -> pa.Table:
        epoch, group = divmod(int(batch["id"][0]), self.groups)
        return dataset.shuffled_group(
            self.shards, group, of=self.groups, seed=[self.seed, self.first_epoch + epoch]
        )
