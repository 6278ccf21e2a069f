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
    job_type: ClassVar[type[Job]]
    presets: ClassVar[Mapping[str, Callable[[], dict[str, Any]]]]
    """Nested settings by preset name, over which a job file's own are laid."""
    samples: ClassVar[str]
    """The part of a dataset that it learns from: `teeth` or `slices`."""
    objective: ClassVar[str]
    """The validation metric to watch; lower is better."""

    def __init__(self, job: Any) -> None: ...

    def build(self) -> nn.Module: ...

    def augment(self, rows: pa.Table, rng: np.random.Generator) -> Batch:
        """Dataset rows to freshly augmented inputs and targets, on the CPU."""

    def loss(self, network: nn.Module, batch: Batch) -> Tensor:
        """One forward pass, in which every parameter takes part, as DDP requires."""

    def validate(self, network: nn.Module, rows: pa.Table) -> list[Outcome]:
        """One outcome a row. The network is in evaluation mode, on any device, with gradients off."""

    def metrics(self, outcomes: list[Outcome]) -> dict[str, float]:
        """Figures over the whole validation set, `objective` among them."""

    def calibrate(self, outcomes: list[Outcome]) -> dict[str, Any]:
        """What inference needs beyond the weights, as JSON; it is stored with the model."""
