"""The U-Net over a pyramid of cells that both of the segmenter's networks are built on."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from raydent.teeth.segmentation.geometry.pyramid import FEATURES, Level
from raydent.teeth.tpnet import graph
from raydent.teeth.tpnet.products import linear

_ARCH_MM = 20.0
_HEAD_WIDTH = 16


class Linear(nn.Linear):
    def forward(self, rows: Tensor) -> Tensor:
        return linear(rows, self.weight, self.bias)


def perceptron(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.LayerNorm(inputs), Linear(inputs, hidden), nn.ReLU(), Linear(hidden, outputs))


def pool(values: Tensor, weights: Tensor, groups: Tensor, count: int) -> Tensor:
    """Return (count, channels): the weighted mean of the rows in each group, in float32."""
    totals = weights.new_zeros(count).index_add_(0, groups, weights)
    shares = weights / totals[groups].clamp_min(1e-12)
    return weights.new_zeros(count, values.shape[1]).index_add_(0, groups, values.float() * shares[:, None])


class EdgeBlock(nn.Module):
    """A residual EdgeConv on a fixed graph, whose edges also carry the step from one cell to the other.

    As in TP-Net's, an edge is a sum of one term for each of its ends, so no tensor of edges is built.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.of_neighbour = Linear(width, width, bias=False)
        self.of_centre = Linear(width, width)
        self.of_step = nn.Parameter(torch.randn(3, width) * 0.5)
        self.out = Linear(width, width)

    def forward(self, features: Tensor, positions: Tensor, neighbours: Tensor) -> Tensor:
        """`positions` are in units of the cells' size."""
        normed = self.norm(features)
        # A step is a small difference of large positions, which half precision would lose.
        with torch.autocast(positions.device.type, enabled=False):
            placed = positions @ self.of_step
        best = graph.neighbour_max((placed + self.of_neighbour(normed))[None], neighbours[None])[0]
        return features + self.out(functional.relu_(best - placed + self.of_centre(normed)))


class Attention(nn.Module):
    """A transformer layer, in which every cell of an arch sees all the others and where they lie."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = max(1, width // _HEAD_WIDTH)
        self.of_position = nn.Sequential(nn.Linear(3, width), nn.ReLU(), nn.Linear(width, width))
        self.norm = nn.LayerNorm(width)
        self.project = nn.Linear(width, 3 * self.heads * _HEAD_WIDTH)
        self.out = nn.Linear(self.heads * _HEAD_WIDTH, width)
        self.mix = perceptron(width, 2 * width, width)

    def forward(self, features: Tensor, positions_mm: Tensor, arches: Tensor) -> Tensor:
        features = features + self.of_position(positions_mm / _ARCH_MM)
        projected = self.project(self.norm(features)).view(1, len(features), 3, self.heads, _HEAD_WIDTH)
        queries, keys, values = projected.permute(2, 0, 3, 1, 4)
        seen = functional.scaled_dot_product_attention(queries, keys, values, arches[:, None] == arches)
        features = features + self.out(seen[0].transpose(0, 1).flatten(1))
        return features + self.mix(features)


class UNet(nn.Module):
    """`down` and `up` are how many blocks each level has on the way to the coarsest, and on the way back."""

    def __init__(
        self, sizes_mm: Sequence[float], widths: Sequence[int], down: Sequence[int], up: Sequence[int]
    ) -> None:
        super().__init__()
        self.sizes_mm = sizes_mm
        self.embed = nn.ModuleList(nn.Linear(FEATURES, width) for width in widths)
        self.widen = nn.ModuleList(Linear(fine, coarse) for fine, coarse in pairwise(widths))
        self.narrow = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(coarse), Linear(coarse, fine)) for fine, coarse in pairwise(widths)
        )
        self.of_offset = nn.ModuleList(nn.Linear(3, width, bias=False) for width in widths[:-1])
        self.down, self.up = (
            nn.ModuleList(
                nn.ModuleList(EdgeBlock(width) for _ in range(count))
                for width, count in zip(widths, counts, strict=True)
            )
            for counts in (down, up)
        )
        self.attention = Attention(widths[-1])

    def forward(self, levels: list[Level]) -> tuple[list[Tensor], list[Tensor]]:
        """Return each level's features twice: as known from nearby alone, and from the whole arch."""
        local: list[Tensor] = []
        for depth, level in enumerate(levels):
            features = self.embed[depth](level.features).float()
            if depth:
                finer = levels[depth - 1]
                features = features + self.widen[depth - 1](
                    pool(local[-1], finer.areas, finer.parents, len(features))
                )
            local.append(self._through(self.down, depth, features, level))

        features = self.attention(local[-1], levels[-1].positions, levels[-1].parents)
        informed = [self._through(self.up, len(levels) - 1, features, levels[-1])]
        for depth in reversed(range(len(levels) - 1)):
            level = levels[depth]
            offsets = (level.positions - levels[depth + 1].positions[level.parents]) / self.sizes_mm[depth]
            inherited = self.narrow[depth](informed[0]).float().index_select(0, level.parents)
            features = local[depth] + inherited + self.of_offset[depth](offsets)
            informed.insert(0, self._through(self.up, depth, features, level))
        return local, informed

    def _through(self, blocks: nn.ModuleList, depth: int, features: Tensor, level: Level) -> Tensor:
        positions = level.positions / self.sizes_mm[depth]
        for block in blocks[depth].children():
            features = block(features, positions, level.neighbours)
        return features
