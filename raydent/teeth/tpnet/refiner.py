"""A small PointNet that corrects a rough pose: each point votes, and least squares pools the votes.

A head on one pooled code has to learn the geometry of rotations from a few numbers a crown. Here each point
only says where it lies in the tooth's frame, and how far to trust it; that takes far fewer crowns and steps.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from raydent.teeth.numbering import IDENTITIES, KINDS
from raydent.teeth.tpnet import graph
from raydent.teeth.tpnet.network import UNIT_MM

_CONTEXT = 128
_VOTE_SCALE = 0.25
_DAMPING = 1e-3


class Refinement(NamedTuple):
    rotation: Tensor
    """(crowns, 3, 3), tooth to input frame."""
    origin: Tensor
    """(crowns, 3) millimetres, in the input frame."""
    votes: Tensor
    """(crowns, points, 3): where each point takes itself to be, in the tooth's frame."""
    right_way: Tensor
    """(crowns,) logit of the pose not being flipped."""
    log_error: Tensor
    """(crowns,) logarithm of its expected error in radians, if it is not."""
    as_told: Tensor
    """(crowns,) logit of the crown being the tooth that it was said to be."""
    identities: Tensor
    """(crowns, IDENTITIES) logits of which tooth it is, where that was not said."""


class Refiner(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.kinds, self.mirrored = nn.Embedding(1 + KINDS, _CONTEXT), nn.Embedding(2, _CONTEXT)
        self.first, self.told_to_points = nn.Linear(6, width), nn.Linear(_CONTEXT, width)
        self.second, self.third, self.fourth = (nn.Linear(width, width) for _ in range(3))
        self.context = nn.Sequential(nn.LayerNorm(2 * width), nn.Linear(2 * width, _CONTEXT), nn.SiLU())
        self.context_to_points = nn.Linear(_CONTEXT, 3 * width)
        self.vote = nn.Linear(width, 5)
        self.judge = nn.Sequential(
            nn.Linear(_CONTEXT + 2 * width + 3, 2 * _CONTEXT),
            nn.LayerNorm(2 * _CONTEXT),
            nn.SiLU(),
            nn.Dropout(0.15),
            nn.Linear(2 * _CONTEXT, 3 + IDENTITIES),
        )
        for layer, scale in ((self.kinds, 0.3), (self.mirrored, 0), (self.first, 3), (self.vote, 0.1)):
            layer.weight.data *= scale

    def forward(
        self, points: Tensor, rotation: Tensor, origin: Tensor, identities: Tensor, mirrored: Tensor
    ) -> Refinement:
        """Correct the rough `rotation` and `origin` of (crowns, points, 6) positions and normals.

        `identities` is (crowns,), 0 where unknown. `mirrored` marks the crowns that augmentation mirrored,
        so that labels which treat left and right differently can still be learned.
        """
        # Both sides of the mouth are learned as one, by showing each tooth with its x pointing mesially.
        is_distal = identities > KINDS
        signs = functional.pad(1 - 2 * is_distal[:, None, None].to(points.dtype), (0, 2), value=1)
        shown = rotation * signs
        positions, normals = (points[..., :3] - origin[:, None]) @ shown / UNIT_MM, points[..., 3:] @ shown
        told = self.kinds(identities - KINDS * is_distal) + self.mirrored((is_distal ^ mirrored).long())
        # A closed crown's base faces down. Every program draws it in its own way, so it has no say.
        seen = (2 + normals[..., 2] / 0.3).clamp(0, 1)

        features = self.first(torch.cat([positions, normals], 2)) + self.told_to_points(told)[:, None]
        features = self.second(features.relu_()).relu_()
        context = self.context(_pooled(features, seen)) + told
        gain, shift, last_shift = self.context_to_points(context)[:, None].chunk(3, 2)
        features = torch.addcmul(shift, self.third(features), 1 + gain).relu_()
        features = (self.fourth(features) + last_shift).relu_()
        moves, along_normal, all_ways = self.vote(features).split([3, 1, 1], 2)

        moves = moves * _VOTE_SCALE
        weights = (seen * functional.softplus(logit[..., 0]) for logit in (along_normal, all_ways - 3))
        middle = positions.mean(1, keepdim=True)
        turn, slide = best_motion(positions - middle, normals, moves, *weights)
        back = _rotation(-turn)
        new_origin = middle - (middle + slide[:, None]) @ back.mT
        verdicts = self.judge(torch.cat([context, _pooled(features, seen), 5 * turn.detach().abs()], 1))
        return Refinement(
            rotation=shown @ back * signs,
            origin=origin + UNIT_MM * (new_origin @ shown.mT)[:, 0],
            votes=(positions + moves) * (UNIT_MM * signs),
            right_way=verdicts[:, 0],
            log_error=verdicts[:, 1] - 2.5,
            as_told=verdicts[:, 2],
            identities=verdicts[:, 3:],
        )


def best_motion(
    positions: Tensor, normals: Tensor, moves: Tensor, along_normal: Tensor, all_ways: Tensor
) -> tuple[Tensor, Tensor]:
    """The small turn (a rotation vector) and slide nearest the (crowns, points, 3) `moves`.

    Each point has two (crowns, points) weights: for its miss along its normal, and for its whole miss.
    """
    rows = torch.cat([torch.linalg.cross(positions, normals), normals], 2)
    weighted = (rows * along_normal[..., None]).mT
    matrix, wanted = weighted @ rows, weighted @ (moves * normals).sum(2, keepdim=True)

    # A whole miss has three rows a point, but their sums need only the points' first and second moments.
    levers, eye = positions * all_ways[..., None], torch.eye(6, dtype=rows.dtype, device=rows.device)
    spread, lever = levers.mT @ positions, _cross_matrix(levers.sum(1))
    inertia = spread.diagonal(dim1=1, dim2=2).sum(1)[:, None, None] * eye[:3, :3] - spread
    mass = all_ways.sum(1)[:, None, None] * eye[:3, :3]
    matrix = matrix + torch.cat([torch.cat([inertia, lever], 2), torch.cat([lever.mT, mass], 2)], 1)
    pulls = torch.cat([torch.linalg.cross(levers, moves), moves * all_ways[..., None]], 2)
    motion = torch.linalg.solve_ex(matrix + _DAMPING * eye, wanted[..., 0] + pulls.sum(1)).result
    return motion[:, :3], motion[:, 3:]


def _pooled(features: Tensor, seen: Tensor) -> Tensor:
    features = features * seen[..., None]
    return torch.cat([graph.cloud_max(features), features.sum(1) / (1 + seen.sum(1, keepdim=True))], 1)


def _cross_matrix(vectors: Tensor) -> Tensor:
    return torch.linalg.cross(
        torch.eye(3, dtype=vectors.dtype, device=vectors.device)[None], vectors[:, None]
    )


def _rotation(turns: Tensor) -> Tensor:
    """Cayley's map: a true rotation, near the rotation vector's own, with no special case at 0."""
    half = _cross_matrix(turns / 2)
    eye = torch.eye(3, dtype=turns.dtype, device=turns.device)
    return eye + 2 * (half + half @ half) / (1 + turns.square().sum(1)[:, None, None] / 4)
