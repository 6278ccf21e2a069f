"""A small PointNet that corrects a rough pose: each point votes, and least squares pools the votes.

A head on one pooled code has to learn the geometry of rotations from a few numbers a crown. Here each point
only predicts its own position in the tooth's frame, and a weight; that takes far fewer crowns and steps.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from raydent.teeth.numbering import IDENTITIES, KINDS
from raydent.teeth.tpnet import graph
from raydent.teeth.tpnet.network import UNIT_MM

# Stored weights were trained with these values, so changing one needs a new model.
_CONTEXT = 128  # the width of the code for a whole crown
_VOTE_SCALE = 0.25  # so that an output of 1 moves a point by 1 mm
_POINT_WEIGHT_BIAS = -3  # a point starts by trusting its vote only along its normal, as in point-to-plane ICP
_NORMAL_FADE = 0.3  # a point's weight fades from 1 to 0 as its normal's z falls from -0.3 to -0.6
_TURN_GAIN = 5  # brings a usual turn, in radians, to the size of the other features
_LOG_ERROR_BIAS = -2.5  # so that the predicted error starts near 5°
_DROPOUT = 0.15
_DAMPING = 1e-3  # keeps the least squares solvable when all weights are near 0


class Refinement(NamedTuple):
    """The refiner's pose for each crown, and its scores of that pose."""

    rotation: Tensor
    """(crowns, 3, 3), tooth to input frame."""
    origin: Tensor
    """(crowns, 3) millimetres, in the input frame."""
    votes: Tensor
    """(crowns, points, 3) predicted position of each point in the tooth's frame, in millimetres."""
    unflipped_logit: Tensor
    """(crowns,) logit that the pose is not flipped."""
    log_error: Tensor
    """(crowns,) logarithm of its expected error in radians, if it is not flipped."""
    id_match_logit: Tensor
    """(crowns,) logit that the given tooth ID is right."""
    id_logits: Tensor
    """(crowns, IDENTITIES) logits of the tooth's ID, where none was given."""


class Refiner(nn.Module):
    """Corrects rough poses. `width` is the number of features of each point."""

    def __init__(self, width: int) -> None:
        super().__init__()
        # These attributes' names are the keys of stored weights.
        self.kinds = nn.Embedding(1 + KINDS, _CONTEXT)
        self.mirrored = nn.Embedding(2, _CONTEXT)
        self.first = nn.Linear(6, width)
        self.told_to_points = nn.Linear(_CONTEXT, width)  # from the embedding of the given tooth ID
        self.second = nn.Linear(width, width)
        self.third = nn.Linear(width, width)
        self.fourth = nn.Linear(width, width)
        self.context = nn.Sequential(nn.LayerNorm(2 * width), nn.Linear(2 * width, _CONTEXT), nn.SiLU())
        self.context_to_points = nn.Linear(_CONTEXT, 3 * width)
        self.vote = nn.Linear(width, 5)  # a move, and two weights
        self.judge = nn.Sequential(  # the scores of `Refinement`
            nn.Linear(_CONTEXT + 2 * width + 3, 2 * _CONTEXT),
            nn.LayerNorm(2 * _CONTEXT),
            nn.SiLU(),
            nn.Dropout(_DROPOUT),
            nn.Linear(2 * _CONTEXT, 3 + IDENTITIES),
        )
        # Training starts with the shape counting for more than the ID, no left or right, and small votes.
        for layer, scale in ((self.kinds, 0.3), (self.mirrored, 0), (self.first, 3), (self.vote, 0.1)):
            layer.weight.data *= scale

    def forward(
        self, points: Tensor, rotation: Tensor, origin: Tensor, given_ids: Tensor, mirrored: Tensor
    ) -> Refinement:
        """Correct a rough pose of each crown.

        Args:
            points: (crowns, points, 6) positions in millimetres, then unit normals.
            rotation: (crowns, 3, 3), tooth to input frame.
            origin: (crowns, 3) millimetres, in the input frame.
            given_ids: (crowns,) tooth IDs from `numbering.identity`, 0 where unknown.
            mirrored: (crowns,) whether augmentation mirrored the crown. With it, labels that treat left and
                right differently can still be learned.
        """
        # Both sides of the mouth are learned as one, by reflecting the frame until x points mesially.
        x_is_distal = given_ids > KINDS
        signs = functional.pad(1 - 2 * x_is_distal[:, None, None].to(points.dtype), (0, 2), value=1)
        frame = rotation * signs
        positions = (points[..., :3] - origin[:, None]) @ frame / UNIT_MM
        normals = points[..., 3:] @ frame
        id_code = self.kinds(given_ids - KINDS * x_is_distal) + self.mirrored((x_is_distal ^ mirrored).long())
        # A closed crown's base faces down. Every program draws it in its own way, so it is masked out.
        mask = (2 + normals[..., 2] / _NORMAL_FADE).clamp(0, 1)

        features = self.first(torch.cat([positions, normals], 2)) + self.told_to_points(id_code)[:, None]
        features = self.second(features.relu_()).relu_()
        context = self.context(_pooled(features, mask)) + id_code
        gain, shift, last_shift = self.context_to_points(context)[:, None].chunk(3, 2)
        features = torch.addcmul(shift, self.third(features), 1 + gain).relu_()
        features = (self.fourth(features) + last_shift).relu_()
        moves, plane_logits, point_logits = self.vote(features).split([3, 1, 1], 2)

        moves = moves * _VOTE_SCALE
        point_logits = point_logits + _POINT_WEIGHT_BIAS
        mean = positions.mean(1, keepdim=True)
        turn, translation = best_motion(
            positions - mean,
            normals,
            moves,
            plane_weights=mask * functional.softplus(plane_logits[..., 0]),
            point_weights=mask * functional.softplus(point_logits[..., 0]),
        )
        # The points would move one way, so the frame moves the other.
        inverse_turn = _rotation(-turn)
        new_origin = mean - (mean + translation[:, None]) @ inverse_turn.mT
        scores = self.judge(
            torch.cat([context, _pooled(features, mask), _TURN_GAIN * turn.detach().abs()], 1)
        )
        return Refinement(
            rotation=frame @ inverse_turn * signs,
            origin=origin + UNIT_MM * (new_origin @ frame.mT)[:, 0],
            votes=(positions + moves) * (UNIT_MM * signs),
            unflipped_logit=scores[:, 0],
            log_error=scores[:, 1] + _LOG_ERROR_BIAS,
            id_match_logit=scores[:, 2],
            id_logits=scores[:, 3:],
        )


def best_motion(
    positions: Tensor, normals: Tensor, moves: Tensor, plane_weights: Tensor, point_weights: Tensor
) -> tuple[Tensor, Tensor]:
    """Fit a small rigid motion to each crown's `moves`, by weighted least squares.

    The first three arguments are (crowns, points, 3). The weights are (crowns, points): of each point's residual
    along its normal (point-to-plane), and of its whole residual (point-to-point).
    Return (crowns, 3) rotation vectors and (crowns, 3) translations.
    """
    jacobian = torch.cat([torch.linalg.cross(positions, normals), normals], 2)
    weighted = (jacobian * plane_weights[..., None]).mT
    plane_matrix = weighted @ jacobian
    plane_target = weighted @ (moves * normals).sum(2, keepdim=True)

    # A whole residual has three rows a point, but their sums need only the points' first and second moments.
    weighted_positions = positions * point_weights[..., None]
    eye = torch.eye(6, dtype=jacobian.dtype, device=jacobian.device)
    second_moment = weighted_positions.mT @ positions
    first_moment = _cross_matrix(weighted_positions.sum(1))
    inertia = second_moment.diagonal(dim1=1, dim2=2).sum(1)[:, None, None] * eye[:3, :3] - second_moment
    mass = point_weights.sum(1)[:, None, None] * eye[:3, :3]
    point_matrix = torch.cat(
        [torch.cat([inertia, first_moment], 2), torch.cat([first_moment.mT, mass], 2)], 1
    )
    matrix = plane_matrix + point_matrix
    point_targets = torch.cat(
        [torch.linalg.cross(weighted_positions, moves), moves * point_weights[..., None]], 2
    )
    motion = torch.linalg.solve_ex(
        matrix + _DAMPING * eye, plane_target[..., 0] + point_targets.sum(1)
    ).result
    return motion[:, :3], motion[:, 3:]


def _pooled(features: Tensor, mask: Tensor) -> Tensor:
    """Return each crown's maximum and mean features, over the points that are not masked out."""
    features = features * mask[..., None]
    return torch.cat([graph.cloud_max(features), features.sum(1) / (1 + mask.sum(1, keepdim=True))], 1)


def _cross_matrix(vectors: Tensor) -> Tensor:
    """Return the (n, 3, 3) matrices that take a cross product with (n, 3) vectors."""
    return torch.linalg.cross(
        torch.eye(3, dtype=vectors.dtype, device=vectors.device)[None], vectors[:, None]
    )


def _rotation(turns: Tensor) -> Tensor:
    """Turn small (n, 3) rotation vectors into rotations by Cayley's map, which needs no special case at 0."""
    half = _cross_matrix(turns / 2)
    eye = torch.eye(3, dtype=turns.dtype, device=turns.device)
    return eye + 2 * (half + half @ half) / (1 + turns.square().sum(1)[:, None, None] / 4)
