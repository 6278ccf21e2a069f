"""Training workers on one machine meet through a file. torch's own store listens on every interface."""

import uuid
from dataclasses import dataclass
from typing import Any

from ray.train.backend import Backend
from ray.train.torch import TorchConfig
from torch import distributed

from raydent.pipelines.cluster import ray_internals


@dataclass
class LocalTorchConfig(TorchConfig):
    """Ray Train's settings for torch, with the folder in which the workers meet."""

    folder: str = ""

    @property
    def backend_cls(self) -> type[Backend]:
        return _FileBackend


class _FileBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: LocalTorchConfig) -> None:
        workers = len(worker_group)
        if workers > 1:
            url = f"file://{backend_config.folder}/{uuid.uuid4().hex}"
            ray_internals.run_on_workers(worker_group, _join, workers, backend_config.backend, url)


def _join(rank: int, workers: int, backend: str, url: str) -> None:
    distributed.init_process_group(backend, init_method=url, rank=rank, world_size=workers)
