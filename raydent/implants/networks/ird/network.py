"""A detector after the YOLOv7 paper (Wang et al., arXiv 2207.02696): ELAN backbone, PAN neck, three heads."""

import math
from functools import partial

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from raydent.implants.networks.layers import ConvNorm
from raydent.training.job import Section

STRIDES = (8, 16, 32)
ANCHOR_CELLS = 4
"""Every box is one square in millimetres, so each head has one anchor, this many of its cells wide."""
# Most cells hold no box, so the confidence starts at this probability.
_PRIOR = 0.01

_conv = partial(ConvNorm, activation=nn.SiLU)


class Sizes(Section):
    """IRD's architecture. The defaults give about the size of YOLOv7-X."""

    width: PositiveInt = 40
    """The channels of the first convolution; the others scale with it."""
    depth: PositiveInt = 3
    """Pairs of convolutions in each ELAN block."""


class ELAN(nn.Module):
    """An efficient layer aggregation block: a chain of convolutions, each of whose stages reaches the output."""

    def __init__(self, inputs: int, hidden: int, outputs: int, depth: int) -> None:
        super().__init__()
        self.split = _conv(inputs, 2 * hidden)
        self.chain = nn.ModuleList(
            nn.Sequential(_conv(hidden, hidden, 3), _conv(hidden, hidden, 3)) for _ in range(depth)
        )
        self.merge = _conv((2 + depth) * hidden, outputs)

    def forward(self, maps: Tensor) -> Tensor:
        stages = list(self.split(maps).chunk(2, dim=1))
        for pair in self.chain:
            stages.append(pair(stages[-1]))
        return self.merge(torch.cat(stages, dim=1))


class Downsample(nn.Module):
    """Halve a map's size, by pooling and by a strided convolution side by side."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        half = outputs // 2
        self.pooled = nn.Sequential(nn.MaxPool2d(2), _conv(inputs, half))
        self.strided = nn.Sequential(_conv(inputs, half), _conv(half, half, 3, stride=2))

    def forward(self, maps: Tensor) -> Tensor:
        return torch.cat([self.pooled(maps), self.strided(maps)], dim=1)


class PyramidPooling(nn.Module):
    """Spatial pyramid pooling on one path of a cross-stage partial block."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.before = nn.Sequential(_conv(inputs, width), _conv(width, width, 3), _conv(width, width))
        self.after = nn.Sequential(_conv(4 * width, width), _conv(width, width, 3))
        self.bypass = _conv(inputs, width)
        self.merge = _conv(2 * width, width)

    def forward(self, maps: Tensor) -> Tensor:
        pyramid = [self.before(maps)]
        for _ in range(3):
            pyramid.append(functional.max_pool2d(pyramid[-1], 5, 1, 2))
        return self.merge(torch.cat([self.after(torch.cat(pyramid, dim=1)), self.bypass(maps)], dim=1))


class IRD(nn.Module):
    """The implant region detector. It maps (batch, 1, H, W) slices to (batch, cells, 6).

    The cells of all heads come in the order of `cell_grid`. Each gives a box's centre and size in pixels,
    then the logits of confidence and of class.

    >>> IRD(Sizes(width=4, depth=1))(torch.zeros(1, 1, 64, 64)).shape
    torch.Size([1, 84, 6])
    """

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()

        def channels(multiple: float) -> int:
            """Scale the base width, and round it up to a multiple of 8."""
            return 8 * math.ceil(sizes.width * multiple / 8)

        def elan(inputs: int, hidden: float, outputs: int) -> ELAN:
            return ELAN(inputs, channels(hidden), outputs, sizes.depth)

        # The channels of the backbone's stages (c) and of the neck's levels (n).
        c2 = channels(8)
        c3 = channels(16)
        c4 = channels(32)
        n3 = channels(4)
        n4 = channels(8)
        n5 = channels(16)
        self.stem = nn.Sequential(
            _conv(1, channels(1), 3),
            _conv(channels(1), channels(2), 3, stride=2),
            _conv(channels(2), channels(2), 3),
            _conv(channels(2), channels(4), 3, stride=2),
            elan(channels(4), 1.6, c2),
        )
        self.stages = nn.ModuleList(
            nn.Sequential(Downsample(inputs, inputs), elan(inputs, hidden, outputs))
            for inputs, hidden, outputs in [(c2, 3.2, c3), (c3, 6.4, c4), (c4, 6.4, c4)]
        )
        self.pooling = PyramidPooling(c4, n5)
        self.narrow = nn.ModuleList([_conv(n5, n4), _conv(n4, n3)])
        self.lateral = nn.ModuleList([_conv(c4, n4), _conv(c3, n3)])
        self.top_down = nn.ModuleList([elan(2 * n4, 6.4, n4), elan(2 * n3, 3.2, n3)])
        self.halve = nn.ModuleList([Downsample(n3, n4), Downsample(n4, n5)])
        self.bottom_up = nn.ModuleList([elan(2 * n4, 6.4, n4), elan(2 * n5, 12.8, n5)])
        self.heads = nn.ModuleList(map(_head, [n3, n4, n5]))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor) -> Tensor:
        backbone = [self.stem(images)]
        for stage in self.stages:
            backbone.append(stage(backbone[-1]))
        coarse_first = [self.pooling(backbone.pop())]
        for narrow, lateral, block in zip(self.narrow, self.lateral, self.top_down, strict=True):
            enlarged = functional.interpolate(narrow(coarse_first[-1]), scale_factor=2)
            coarse_first.append(block(torch.cat([enlarged, lateral(backbone.pop())], dim=1)))
        levels = [coarse_first.pop()]
        for halve, block in zip(self.halve, self.bottom_up, strict=True):
            levels.append(block(torch.cat([halve(levels[-1]), coarse_first.pop()], dim=1)))
        raw = torch.cat([head(maps).flatten(2) for head, maps in zip(self.heads, levels, strict=True)], dim=2)
        return _boxes(raw.mT.float(), cell_grid(images.shape[-1], images.device))


def cell_grid(size_px: int, device: torch.device | None = None) -> Tensor:
    """Return (cells, 3): the column and row on which each cell is centred, and its stride."""
    levels = []
    for stride in STRIDES:
        centres = (torch.arange(size_px // stride, device=device) + 0.5) * stride - 0.5
        columns, rows = torch.meshgrid(centres, centres, indexing="xy")
        levels.append(torch.stack([columns, rows, torch.full_like(rows, stride)], dim=2).flatten(0, 1))
    return torch.cat(levels)


def _boxes(raw: Tensor, grid: Tensor) -> Tensor:
    """Turn raw outputs into boxes: centred within 1.5 cells of their own, and up to four times the anchor."""
    shares = raw[..., :4].sigmoid()
    strides = grid[:, 2:]
    centres = grid[:, :2] + (3 * shares[..., :2] - 1.5) * strides
    return torch.cat([centres, (2 * shares[..., 2:]) ** 2 * ANCHOR_CELLS * strides, raw[..., 4:]], dim=-1)


def _head(width: int) -> nn.Module:
    last = nn.Conv2d(2 * width, 6, 1)
    # At first a box is the anchor, centred on its cell. There is only one class, so that starts as likely.
    last.bias = nn.Parameter(torch.tensor([0.5, 0.5, 0.5, 0.5, _PRIOR, 1 - _PRIOR]).logit())
    return nn.Sequential(_conv(width, 2 * width, 3), last)
