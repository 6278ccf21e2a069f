"""Training workers on one machine meet through a file. torch's own store listens on every interface."""

import uuid
from dataclasses import dataclass
from typing import Any

import ray
from ray.train.backend import Backend
from ray.train.torch import TorchConfig
from torch import distributed


@dataclass
class LocalTorchConfig(TorchConfig):
    folder: str = ""

    @property
    def backend_cls(self) -> type[Backend]:
        return _FileBackend


class _FileBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: LocalTorchConfig) -> None:
        url, workers = f"file://{backend_config.folder}/{uuid.uuid4().hex}", len(worker_group)
        if workers > 1:
            ray.get(
                [
                    worker_group.execute_single_async(rank, _join, backend_config.backend, url, rank, workers)
                    for rank in range(workers)
                ]
            )


def _join(backend: str, url: str, rank: int, workers: int) -> None:
    distributed.init_process_group(backend, init_method=url, rank=rank, world_size=workers)
