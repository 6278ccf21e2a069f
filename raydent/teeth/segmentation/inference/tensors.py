"""Arrays to the networks' device, and their answers back."""

from typing import Any, TypeVar

import torch
from torch import nn

from raydent.teeth.segmentation.geometry.pyramid import Level, Queries

Inputs = TypeVar("Inputs", Level, Queries)


def device_of(network: nn.Module) -> torch.device:
    return next(network.parameters()).device


def to_tensors(arrays: Inputs, device: torch.device) -> Inputs:
    return type(arrays)(*(torch.from_numpy(values).to(device) for values in arrays))


def to_arrays(tensors: tuple[torch.Tensor, ...]) -> list[Any]:
    return [values.cpu().numpy() for values in tensors]
