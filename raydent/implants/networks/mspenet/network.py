"""MSPENet (Yang et al., arXiv 2305.10044, section 3.2)."""

import math
from typing import Self

import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn
from torch.nn import functional

from raydent.implants.networks.layers import ConvNorm
from raydent.training.job import Section

STRIDE = 4
"""The input pixels along one side of a heatmap's cell."""
# Most cells hold no site, so the heatmap starts at this probability.
_PRIOR = 0.01


class Sizes(Section):
    """MSPENet's architecture. The defaults are the paper's, where it gives them."""

    patch_sizes: list[PositiveInt] = Field([5, 8, 10], min_length=1)
    branches: str = Field("CTTT", pattern="^[CT]+$")
    """The branches of every GLFIB: C for a convolution, T for a transformer."""
    width: PositiveInt = 32
    """The channels of the patch embedding. Each GLFIB doubles it."""
    attention_heads: PositiveInt = 4
    expansion: PositiveInt = 4
    """How many times wider a transformer's feed-forward layer is than its input."""
    decoder_widths: tuple[PositiveInt, PositiveInt, PositiveInt] = (256, 128, 64)
    skips: bool = False
    """Add each GLFIB's output to the decoder's map of its size, which the paper does not."""

    @model_validator(mode="after")
    def _heads_divide(self) -> Self:
        if self.width % self.attention_heads:
            raise ValueError(
                f"width ({self.width}) must be a multiple of attention_heads ({self.attention_heads})"
            )
        return self


class PatchEmbedding(nn.Module):
    """Overlapping patches of several sizes at stride 2, concatenated and fused by a 1x1 convolution.

    Patches of odd and of even size are centred half a pixel apart. Both steps are linear, so their
    weights are multiplied into one kernel, and the wide concatenated map is never made.
    """

    def __init__(self, patch_sizes: list[int], width: int) -> None:
        super().__init__()
        self.patches = nn.ModuleList(
            nn.Conv2d(1, width, size, 2, (size - 1) // 2, bias=False) for size in patch_sizes
        )
        self.fuse = nn.Linear(len(patch_sizes) * width, width, bias=False)
        self.norm = nn.BatchNorm2d(width)
        self.kernel_size = max(patch_sizes) + max(patch_sizes) % 2

    def forward(self, images: Tensor) -> Tensor:
        kernels = torch.cat([self._padded(kernel) for kernel in self.patches.parameters()])
        fused = torch.tensordot(self.fuse.weight, kernels, dims=1)
        # Convolutions of one channel are slow. This is the same one, with each 2x2 block as four channels.
        blocks = functional.pixel_unshuffle(functional.pad(images, (self.kernel_size // 2 - 1,) * 4), 2)
        maps = functional.conv2d(
            blocks.contiguous(memory_format=torch.channels_last), functional.pixel_unshuffle(fused, 2)
        )
        return self.norm(maps).relu_()

    def _padded(self, kernel: Tensor) -> Tensor:
        """Pad a patch's kernel with zeros to the common size."""
        before = self.kernel_size // 2 - 1 - (kernel.shape[-1] - 1) // 2
        return functional.pad(kernel, (before, self.kernel_size - kernel.shape[-1] - before) * 2)


class FactorizedAttention(nn.Module):
    """CoaT's attention, linear in the number of patches, with its convolutional relative position term."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.qkv = ConvNorm(width, 3 * width)
        self.position = nn.Conv2d(width, width, 3, padding=1, groups=width)
        self.project = nn.Conv2d(width, width, 1)
        # One masked matrix product serves all the heads, and is faster than a small one for each.
        head = torch.arange(width) // (width // heads)
        self.same_head: Tensor
        self.register_buffer(
            "same_head", (head[:, None] == head) / math.sqrt(width // heads), persistent=False
        )

    def forward(self, maps: Tensor) -> Tensor:
        query, key, value = self.qkv(maps).permute(0, 2, 3, 1).chunk(3, dim=3)
        context = key.flatten(1, 2).softmax(dim=1).mT @ value.flatten(1, 2)
        attended = (query.flatten(1, 2) @ (context * self.same_head)).view(query.shape)
        positional = self.position(value.contiguous().permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return self.project(torch.addcmul(attended, query, positional).permute(0, 3, 1, 2))


class Transformer(nn.Module):
    """A GLFIB's global branch: attention and a feed-forward layer, each with a residual connection."""

    def __init__(self, width: int, sizes: Sizes) -> None:
        super().__init__()
        hidden = width * sizes.expansion
        self.attention = FactorizedAttention(width, sizes.attention_heads)
        self.feed_forward = nn.Sequential(
            ConvNorm(width, hidden, activation=nn.ReLU), nn.Conv2d(hidden, width, 1)
        )

    def forward(self, maps: Tensor) -> Tensor:
        maps = maps + self.attention(maps)
        return maps + self.feed_forward(maps)


class Convolution(nn.Module):
    """A GLFIB's local branch: two convolutions with a residual connection."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(ConvNorm(width, width, 3, activation=nn.ReLU), ConvNorm(width, width, 3))

    def forward(self, maps: Tensor) -> Tensor:
        return maps + self.layers(maps)


class GLFIB(nn.Module):
    """The global-local feature interaction block: halves the map and doubles the width."""

    def __init__(self, width: int, sizes: Sizes) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(width, width, 3, 2, 1, groups=width, bias=False),
                ConvNorm(width, width, activation=nn.ReLU),
                Convolution(width) if kind == "C" else Transformer(width, sizes),
            )
            for kind in sizes.branches
        )
        self.interact = ConvNorm(len(sizes.branches) * width, 2 * width, activation=nn.ReLU)

    def forward(self, maps: Tensor) -> Tensor:
        return self.interact(torch.cat([branch(maps) for branch in self.branches], dim=1))


class MSPENet(nn.Module):
    """Map (batch, 1, H, W) slices to (batch, 3, H/4, W/4): the heatmap's logit, then the offset in cells.

    >>> MSPENet(Sizes(width=4, decoder_widths=(8, 8, 8)))(torch.zeros(1, 1, 64, 64)).shape
    torch.Size([1, 3, 16, 16])
    """

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        widths = [sizes.width * 2**stage for stage in range(5)]
        self.embedding = PatchEmbedding(sizes.patch_sizes, sizes.width)
        self.encoder = nn.ModuleList(GLFIB(width, sizes) for width in widths[:4])
        self.decoder = nn.ModuleList(
            map(_deconvolution, [widths[4], *sizes.decoder_widths], sizes.decoder_widths)
        )
        self.skips = nn.ModuleList(map(ConvNorm, widths[3:0:-1], sizes.decoder_widths) if sizes.skips else [])
        self.heatmap = _head(sizes.decoder_widths[-1], 1, bias=math.log(_PRIOR / (1 - _PRIOR)))
        self.offset = _head(sizes.decoder_widths[-1], 2, bias=0.0)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor) -> Tensor:
        stages = [self.embedding(images)]
        for block in self.encoder:
            stages.append(block(stages[-1]))
        maps = stages.pop()
        for level, deconvolution in enumerate(self.decoder):
            maps = deconvolution(maps)
            if self.skips:
                maps = maps + self.skips[level](stages.pop())
            maps = maps.relu()
        return torch.cat([self.heatmap(maps), self.offset(maps)], dim=1)


def _deconvolution(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.ConvTranspose2d(inputs, outputs, 4, 2, 1, bias=False), nn.BatchNorm2d(outputs))


def _head(width: int, outputs: int, *, bias: float) -> nn.Module:
    last = nn.Conv2d(width, outputs, 1)
    last.bias = nn.Parameter(torch.full((outputs,), bias))
    return nn.Sequential(ConvNorm(width, width, 3, activation=nn.ReLU), last)
