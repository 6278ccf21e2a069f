"""The `optimiser` section of a job, and the optimiser and schedule that it describes.

torch is imported only when an optimiser is built, so that reading a job does not wait for it.
"""

import math
from functools import partial
from typing import TYPE_CHECKING, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from raydent.training.section import Section

if TYPE_CHECKING:
    import torch

_WARM_UP_SHARE = 0.03
# The TSIPR paper divides the learning rate by 10 at epochs 60 and 100 of 140.
_DROP_EPOCHS = (60, 100)
_DROP_RUN_EPOCHS = 140
_DROP_FACTOR = 0.1
_SGD_MOMENTUM = 0.937  # YOLO's value
_SOAP_STEPS_BETWEEN_BASES = 25
_SOAP_LARGEST_DIMENSION = 300


class Optimiser(Section):
    """How the weights are updated. Every network has these keys; its presets give their values."""

    method: Literal["adam", "sgd", "soap"] = "adam"
    """SOAP is Adam in the eigenbasis of the gradients. It needs several times fewer steps."""
    learning_rate: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0
    """Biases and the scales of normalisation layers are not decayed."""
    schedule: Literal["constant", "cosine", "steps"] = "constant"
    """`cosine` warms up, then falls to 0. `steps` divides the rate by 10 at 43% and 71% of the run."""
    lookahead_steps: PositiveInt | None = None
    """Use Lookahead, which updates its slow weights once in this many steps. Null leaves it out."""
    lookahead_alpha: float = Field(0.5, gt=0, lt=1)
    """How far Lookahead moves the slow weights towards the fast ones."""


def build(
    network: "torch.nn.Module", settings: Optimiser, *, steps: int
) -> tuple["torch.optim.Optimizer", "torch.optim.lr_scheduler.LambdaLR"]:
    """Return the optimiser and the schedule for a run of `steps` batches. Step both after each batch.

    >>> import torch
    >>> optimiser, schedule = build(torch.nn.Linear(2, 1), Optimiser(method="sgd"), steps=100)
    >>> type(optimiser).__name__, schedule.get_last_lr()
    ('SGD', [0.001, 0.001])
    """
    from torch.optim.lr_scheduler import LambdaLR

    optimiser = _without_lookahead(network, settings)
    if settings.lookahead_steps:
        from pytorch_optimizer import Lookahead

        optimiser = Lookahead(optimiser, k=settings.lookahead_steps, alpha=settings.lookahead_alpha)
    return optimiser, LambdaLR(optimiser, partial(rate_factor, settings.schedule, steps=steps))


def rate_factor(schedule: str, step: int, *, steps: int) -> float:
    """Return what a schedule multiplies the learning rate by at `step`, counted from 0, of `steps`.

    >>> [round(rate_factor("steps", step, steps=140), 2) for step in (59, 60, 100)]
    [1.0, 0.1, 0.01]
    >>> [round(rate_factor("cosine", step, steps=100), 2) for step in (0, 3, 50, 99)]
    [0.25, 1.0, 0.5, 0.0]
    """
    if schedule == "cosine":
        warm_up = min((step + 1) / (_WARM_UP_SHARE * steps + 1), 1)
        return warm_up * (1 + math.cos(math.pi * step / steps)) / 2
    if schedule == "steps":
        drops = sum(_DROP_RUN_EPOCHS * step >= epoch * steps for epoch in _DROP_EPOCHS)
        return _DROP_FACTOR**drops
    return 1.0


def _without_lookahead(network: "torch.nn.Module", settings: Optimiser) -> "torch.optim.Optimizer":
    import torch

    matrices = [parameter for parameter in network.parameters() if parameter.ndim > 1]
    vectors = [parameter for parameter in network.parameters() if parameter.ndim <= 1]
    groups = [
        {"params": matrices, "weight_decay": settings.weight_decay},
        {"params": vectors, "weight_decay": 0.0},
    ]
    if settings.method == "soap":
        from pytorch_optimizer import SOAP

        return SOAP(
            groups,
            settings.learning_rate,
            precondition_frequency=_SOAP_STEPS_BETWEEN_BASES,
            max_precondition_dim=_SOAP_LARGEST_DIMENSION,
        )
    if settings.method == "sgd":
        return torch.optim.SGD(groups, settings.learning_rate, momentum=_SGD_MOMENTUM, nesterov=True)
    return torch.optim.AdamW(groups, settings.learning_rate, foreach=True)
