"""A trained network, rewritten to give the same answers sooner. It can no longer be trained."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

# A smaller network is quick anyway, so it keeps its precision.
_BFLOAT16_PARAMETERS = 4_000_000
# Under this, transforming the tiles costs more than it saves.
_WINOGRAD_CHANNELS = 64
# Lavin and Gray's F(4x4, 3x3), arXiv 1509.09308: the transforms of a tile, a kernel and their product.
_OF_TILE = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
_OF_KERNEL_24THS = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]
_OF_PRODUCT = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
_TILES_AT_ONCE = 200


def for_inference(network: nn.Module, device: str) -> nn.Module:
    """Batch norms are merged into their convolutions. Give it inputs of its parameters' type.

    On a CPU, a large network runs in bfloat16 if the processor has it, and else its wide layers in Winograd's form.
    """
    in_bfloat16 = device == "cpu" and _gains_from_bfloat16(network)
    for layers in list(network.eval().requires_grad_(False).modules()):
        if isinstance(layers, nn.Sequential) and len(layers) > 1:
            _fold(layers, winograd=device == "cpu" and not in_bfloat16)
    return network.to(device, torch.bfloat16 if in_bfloat16 else torch.float32)


def _gains_from_bfloat16(network: nn.Module) -> bool:
    is_large = sum(weights.numel() for weights in network.parameters()) >= _BFLOAT16_PARAMETERS
    return is_large and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _fold(layers: nn.Sequential, *, winograd: bool) -> None:
    convolution, norm = layers[0], layers[1]
    if isinstance(convolution, nn.Conv2d | nn.ConvTranspose2d) and isinstance(norm, nn.BatchNorm2d):
        fused = fuse_conv_bn_eval(convolution, norm, transpose=convolution.transposed)
        plain = (fused.kernel_size, fused.stride, fused.groups) == ((3, 3), (1, 1), 1)
        wide = min(fused.in_channels, fused.out_channels) >= _WINOGRAD_CHANNELS
        layers[0], layers[1] = Winograd(fused) if winograd and plain and wide else fused, nn.Identity()


class Winograd(nn.Module):
    """A padded 3x3 convolution with a quarter of the multiplications, as 36 matrix products over 4x4 tiles."""

    def __init__(self, convolution: nn.Conv2d | nn.ConvTranspose2d) -> None:
        super().__init__()
        self.of_tile, self.of_product = _both_ways(_OF_TILE), _both_ways(_OF_PRODUCT)
        kernels = convolution.weight.permute(2, 3, 1, 0).flatten(0, 1)
        self.kernels = torch.tensordot(_both_ways(_OF_KERNEL_24THS) / 24**2, kernels, 1)
        self.bias = convolution.bias

    def forward(self, maps: Tensor) -> Tensor:
        assert self.bias is not None
        count, _, height, width = maps.shape
        padded = functional.pad(maps.permute(0, 2, 3, 1), (0, 0, 1, 1 + -width % 4, 1, 1 + -height % 4))
        tiles = padded.unfold(1, 6, 4).unfold(2, 6, 4).permute(4, 5, 0, 1, 2, 3)
        rows, columns = tiles.shape[3:5]
        answer = maps.new_empty(count, rows, 4, columns, 4, len(self.bias))
        # A few rows of tiles at a time stay in the cache.
        step = max(1, _TILES_AT_ONCE // (count * columns))
        for some, into in zip(
            tiles.split(step, 3), answer.permute(2, 4, 0, 1, 3, 5).split(step, 3), strict=True
        ):
            transformed = (self.of_tile @ some.reshape(36, -1)).view(36, -1, some.shape[-1])
            products = self.of_product @ (transformed @ self.kernels).view(36, -1)
            torch.add(products.view(into.shape), self.bias, out=into)
        return (
            answer.view(count, 4 * rows, 4 * columns, -1)[:, :height, :width].contiguous().permute(0, 3, 1, 2)
        )


def _both_ways(rows: list[list[int]]) -> Tensor:
    matrix = torch.tensor(rows, dtype=torch.float32)
    return torch.kron(matrix, matrix)
