"""The optimisers and schedules that the networks share."""

import math
from typing import Literal

import torch
from torch import nn

Method = Literal["adam", "sgd", "soap"]
"""SOAP is Adam in the eigenbasis of the gradients. It needs several times fewer steps."""

_WARM_UP_SHARE = 0.03


def optimiser_for(
    network: nn.Module, method: Method, *, learning_rate: float, weight_decay: float
) -> torch.optim.Optimizer:
    """Biases and norms are not decayed."""
    groups = [
        {"params": [one for one in network.parameters() if one.ndim > 1], "weight_decay": weight_decay},
        {"params": [one for one in network.parameters() if one.ndim <= 1], "weight_decay": 0.0},
    ]
    if method == "soap":
        from pytorch_optimizer import SOAP

        return SOAP(groups, learning_rate, precondition_frequency=25, max_precondition_dim=300)
    if method == "sgd":
        return torch.optim.SGD(groups, learning_rate, momentum=0.937, nesterov=True)
    return torch.optim.AdamW(groups, learning_rate, foreach=True)


def cosine(step: int, *, steps: int) -> float:
    """The share of the learning rate: a short warm-up, then half a cosine."""
    return min((step + 1) / (_WARM_UP_SHARE * steps + 1), 1) * (1 + math.cos(math.pi * step / steps)) / 2
