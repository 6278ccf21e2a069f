"""What a network provides to join the training loop."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Protocol

import numpy as np
import pyarrow as pa
from torch import Tensor, nn

from raydent.training.job import Job

Batch = dict[str, Tensor]
Outcome = dict[str, Any]
"""What validation learned from one sample: small, and made of plain Python values."""


class Learner(Protocol):
    """A network with its settings, data and figures. The loop builds its optimiser, from the job."""

    job_type: ClassVar[type[Job]]
    presets: ClassVar[Mapping[str, Callable[[], dict[str, Any]]]]
    """Nested settings by preset name, into which a job file's own are merged."""
    samples: ClassVar[str]
    """The kind of sample that it learns from, as a dataset's shards name it."""
    objective: ClassVar[str]
    """The validation metric to watch; lower is better."""

    def __init__(self, job: Any) -> None: ...

    def build(self) -> nn.Module:
        """Return a new network with the job's sizes, on the CPU."""

    def augment(self, rows: pa.Table, rng: np.random.Generator) -> Batch:
        """Turn dataset rows into freshly augmented inputs and targets, on the CPU."""

    def loss(self, network: nn.Module, batch: Batch) -> Tensor:
        """Return the batch's mean loss, a scalar. Every parameter must take part in it, as DDP requires."""

    def validate(self, network: nn.Module, rows: pa.Table) -> list[Outcome]:
        """Return one outcome for each row. The network is in evaluation mode, on any device, with gradients off."""

    def metrics(self, outcomes: list[Outcome]) -> dict[str, float]:
        """Return the figures of the whole validation set, `objective` among them."""

    def calibrate(self, outcomes: list[Outcome]) -> dict[str, Any]:
        """Return what inference needs beyond the weights, as JSON; it is stored with the model."""
