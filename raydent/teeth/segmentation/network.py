"""The segmenter's two networks.

The finder sees the whole scan coarsely, in any position, and says where the teeth are and which way they point.
The labeller sees the teeth and the gum next to them, upright and finely, and says which tooth each face is.
"""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from raydent.teeth.numbering import KINDS
from raydent.teeth.segmentation.geometry.pyramid import (
    FINDER_CELLS_MM,
    LABELLER_CELLS_MM,
    QUERY_FEATURES,
    Level,
    Queries,
)
from raydent.teeth.segmentation.layers import Linear, UNet, perceptron
from raydent.teeth.segmentation.slots import SLOTS
from raydent.training.section import Section

VOTE_SPREAD_MM2 = 8.0
"""A vote is for a tooth with odds of exp(-d² / this), where d is its distance from the centroid."""
_OFFSET_MM = 3.0
_MIDDLE_PLACE = 4.5
_USUAL_TOOTH_MM2 = 130.0


class Sizes(Section):
    """Channels at each size of cell, finest first."""

    finder_widths: tuple[PositiveInt, PositiveInt, PositiveInt] = (32, 48, 64)
    widths: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt] = (32, 64, 96, 128)
    blocks: PositiveInt = 2
    """In each of the labeller's middle levels, on the way down."""


class Findings(NamedTuple):
    """For each of the finder's n finest cells."""

    tooth_logits: Tensor
    places: Tensor
    """(n,): from 1 at a central incisor to 8 at a third molar."""
    ups: Tensor
    """(n, 3): the direction from the roots to the bite."""


class Votes(NamedTuple):
    """For each of n cells or faces."""

    tooth_logits: Tensor
    offsets: Tensor
    """(n, 3): to the centroid of its tooth, in mm."""


class Identities(NamedTuple):
    """Logits for each of t teeth."""

    slots: Tensor
    """(t, SLOTS), from the whole arch."""
    kinds: Tensor
    """(t, KINDS), from the crown and what is next to it. It cannot count the teeth."""
    prepared: Tensor
    """(t,): the tooth has been ground down for a crown."""


class Finder(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.body = UNet(FINDER_CELLS_MM, sizes.finder_widths, down=(1, 2, 1), up=(1, 1, 0))
        self.head = perceptron(sizes.finder_widths[0], sizes.finder_widths[0], 5)

    def forward(self, levels: list[Level]) -> Findings:
        _, informed = self.body(levels)
        outputs = self.head(informed[0]).float()
        return Findings(outputs[:, 0], _MIDDLE_PLACE + 2 * outputs[:, 1], outputs[:, 2:])


class Labeller(nn.Module):
    """Call `body` first. The other methods take the features that it gives."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        fine, second, third, coarse = sizes.widths
        self.body = UNet(
            LABELLER_CELLS_MM, sizes.widths, down=(2, sizes.blocks, sizes.blocks, 1), up=(1, 2, 1, 1)
        )
        self.norm = nn.LayerNorm(fine)
        self.cell_head = Linear(fine, 4)
        self.of_cell = Linear(fine, fine)
        self.of_face = Linear(QUERY_FEATURES, fine, bias=False)
        self.face_head = nn.Sequential(Linear(fine, 2 * fine), nn.ReLU(), Linear(2 * fine, 4))
        self.slot_head = perceptron(second + third + 1, coarse, SLOTS)
        self.kind_head = perceptron(second + third + 1, coarse, KINDS + 1)

    def cell_votes(self, informed: list[Tensor]) -> Votes:
        return _as_votes(self.cell_head(self.norm(informed[0])))

    def face_votes(self, informed: list[Tensor], queries: Queries, *, rows_at_once: int) -> Votes:
        """Place the margin within a cell, from each face's own position and normal."""
        normed = self.norm(informed[0])
        cell_features = self.of_cell(normed).float()
        cell_outputs = self.cell_head(normed).float()
        outputs = []
        for cells, features, weights in zip(*(values.split(rows_at_once) for values in queries), strict=True):
            gathered = cell_features.index_select(0, cells.flatten()).unflatten(0, cells.shape)
            hidden = functional.relu_(gathered + self.of_face(features))
            correction = self.face_head((hidden * weights[..., None]).sum(1))
            blended = functional.embedding_bag(cells, cell_outputs, per_sample_weights=weights, mode="sum")
            outputs.append(blended + correction)
        return _as_votes(torch.cat(outputs))

    def identities(
        self, levels: list[Level], local: list[Tensor], informed: list[Tensor], teeth: Tensor, count: int
    ) -> Identities:
        """`teeth` (n,) gives each finest cell's tooth, from 0 to `count` - 1, or `count` for gum."""
        # (count, cells): each tooth's area in each cell of the second level, and then of the third.
        areas = levels[0].areas
        second = areas.new_zeros(count + 1, len(levels[1].areas))
        second = second.index_put_((teeth, levels[0].parents), areas, accumulate=True)[:count]
        third = areas.new_zeros(count, len(levels[2].areas)).index_add_(1, levels[1].parents, second)
        totals = second.sum(1, keepdim=True).clamp_min(1e-3)
        sizes = 3 * torch.log(totals / _USUAL_TOOTH_MM2)

        def pooled(features: list[Tensor]) -> Tensor:
            return torch.cat([second / totals @ features[1], third / totals @ features[2], sizes], 1)

        by_shape = self.kind_head(pooled(local)).float()
        return Identities(self.slot_head(pooled(informed)).float(), by_shape[:, :KINDS], by_shape[:, KINDS])


def _as_votes(outputs: Tensor) -> Votes:
    outputs = outputs.float()
    return Votes(2 * outputs[:, 0], _OFFSET_MM * outputs[:, 1:])


class SegmenterNetworks(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.finder = Finder(sizes)
        self.labeller = Labeller(sizes)

    def forward(self, batch: Mapping[str, Tensor]) -> tuple[Findings, Votes, Votes, Identities]:
        """One training pass of both: the findings, the cells' votes, the faces' votes and the identities."""
        findings = self.finder(_levels(batch, "finder", len(FINDER_CELLS_MM)))
        levels = _levels(batch, "labeller", len(LABELLER_CELLS_MM))
        local, informed = self.labeller.body(levels)
        queries = Queries(*(batch[f"queries.{name}"] for name in Queries._fields))
        return (
            findings,
            self.labeller.cell_votes(informed),
            self.labeller.face_votes(informed, queries, rows_at_once=len(queries.cells)),
            self.labeller.identities(levels, local, informed, batch["cell_teeth"], len(batch["slots"])),
        )


def _levels(batch: Mapping[str, Tensor], network: str, count: int) -> list[Level]:
    return [Level(*(batch[f"{network}.{depth}.{name}"] for name in Level._fields)) for depth in range(count)]
