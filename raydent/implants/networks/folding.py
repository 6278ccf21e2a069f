"""Prepare a trained network for fast inference. It can no longer be trained afterwards."""

import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

# A smaller network is quick anyway, so it keeps its precision.
_MIN_BFLOAT16_PARAMETERS = 4_000_000


def for_inference(network: nn.Module, device: str) -> nn.Module:
    """Fold each batch norm into the convolution before it, in place, and move the network to `device`.

    On a CPU that has bfloat16, a large network is converted to it. So give the result inputs of its
    parameters' type.

    >>> for_inference(nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4)), "cpu")[1]
    Identity()
    """
    in_bfloat16 = device == "cpu" and _gains_from_bfloat16(network)
    for layers in list(network.eval().requires_grad_(False).modules()):
        if isinstance(layers, nn.Sequential) and len(layers) > 1:
            _fold_batch_norm(layers)
    return network.to(device, torch.bfloat16 if in_bfloat16 else torch.float32)


def _gains_from_bfloat16(network: nn.Module) -> bool:
    is_large = sum(weights.numel() for weights in network.parameters()) >= _MIN_BFLOAT16_PARAMETERS
    return is_large and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _fold_batch_norm(layers: nn.Sequential) -> None:
    convolution = layers[0]
    norm = layers[1]
    if isinstance(convolution, nn.Conv2d | nn.ConvTranspose2d) and isinstance(norm, nn.BatchNorm2d):
        layers[0] = fuse_conv_bn_eval(convolution, norm, transpose=convolution.transposed)
        layers[1] = nn.Identity()
