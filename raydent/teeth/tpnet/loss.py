"""TP-Net's loss, a weighted sum of rotation, translation and geodesic terms, and the refiner's."""

from collections.abc import Mapping
from typing import Self

import torch
from pydantic import NonNegativeFloat, model_validator
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from raydent.teeth.tpnet.network import Prediction
from raydent.teeth.tpnet.refiner import Refinement
from raydent.training.job import Section

_REACH_RAD = 1.0  # from a start that is further off, the refiner is not asked to find the pose
_FLIPPED_RAD = 0.6  # an answer that is further off counts as flipped

# The weights of the refiner's other terms, beside a `pose_loss` of weight 1.
_VOTE_WEIGHT = 0.08
_FLIP_WEIGHT = 0.15
_TOOTH_ID_WEIGHT = 0.06
_ERROR_WEIGHT = 0.03
_POINT_TO_POINT_WEIGHT = (
    0.3  # within the votes' term: a point cannot know as well where it is along the surface
)
_LIKELIHOOD_OFFSET = 3  # keeps the error's term positive down to about 1°; it has no gradient


class LossWeights(Section):
    """The paper's λ1, λ2 and λ3."""

    rotation: NonNegativeFloat = 10
    translation: NonNegativeFloat = 100
    geodesic: NonNegativeFloat = 10

    @property
    def total(self) -> float:
        return self.rotation + self.translation + self.geodesic

    @model_validator(mode="after")
    def _not_all_zero(self) -> Self:
        if not self.total:
            raise ValueError("the three weights cannot all be 0")
        return self


def geodesic(first: Tensor, second: Tensor) -> Tensor:
    """Return the angle in radians between (..., 3, 3) rotations.

    It equals arccos((trace - 1) / 2), whose gradient is infinite at 0° and 180°; this one's is finite.

    >>> geodesic(torch.eye(3), torch.tensor([-1.0, -1, 1]).diag())
    tensor(3.1416)
    """
    with torch.autocast(first.device.type, enabled=False):
        relative = first.mT @ second
    sine = torch.linalg.matrix_norm(relative - relative.mT) / 8**0.5
    cosine = (relative.diagonal(dim1=-2, dim2=-1).sum(-1) - 1) / 2
    return torch.atan2(sine, cosine)


def pose_loss(
    answer: Prediction | Refinement, rotation: Tensor, origin: Tensor, weights: LossWeights
) -> Tensor:
    """Return each crown's loss against its true (crowns, 3, 3) rotation and (crowns, 3) origin in millimetres.

    The weights are scaled to a sum of 1, so that only their ratios matter.
    """
    return (
        weights.rotation * (answer.rotation - rotation).square().sum((1, 2))
        + weights.translation * (answer.origin - origin).square().sum(1)
        + weights.geodesic * geodesic(answer.rotation, rotation)
    ) / weights.total


def refiner_loss(
    start: Tensor, answer: Refinement, batch: Mapping[str, Tensor], weights: LossWeights
) -> Tensor:
    """Return each crown's loss for one pass of the refiner from the rotation `start`, on a `training_batch`.

    From a start that is out of reach, the refiner learns only to say that its answer is flipped.
    """
    rotation = batch["rotation"]
    origin = batch["origin"]
    points = batch["points"]
    with torch.autocast(rotation.device.type, enabled=False):
        residuals = answer.votes @ rotation.mT + origin[:, None] - points[..., :3]
    point_to_plane = (residuals * points[..., 3:]).sum(2).abs().mean(1)
    vote_loss = point_to_plane + _POINT_TO_POINT_WEIGHT * residuals.abs().mean((1, 2))

    in_reach = geodesic(start, rotation) < _REACH_RAD
    error = geodesic(answer.rotation, rotation).detach()
    is_unflipped = error < _FLIPPED_RAD
    id_loss = torch.where(
        batch["given_ids"] > 0,
        _binary_cross_entropy(answer.id_match_logit, batch["given_ids"] == batch["true_ids"]),
        cross_entropy(answer.id_logits, batch["true_ids"], reduction="none"),
    )
    # An exponential distribution's negative log-likelihood, which is least when it predicts the mean error.
    error_loss = answer.log_error + error * torch.exp(-answer.log_error) + _LIKELIHOOD_OFFSET
    return (
        in_reach * (pose_loss(answer, rotation, origin, weights) + _VOTE_WEIGHT * vote_loss)
        + _FLIP_WEIGHT * _binary_cross_entropy(answer.unflipped_logit, is_unflipped)
        + is_unflipped * (_TOOTH_ID_WEIGHT * id_loss + _ERROR_WEIGHT * error_loss)
    )


def _binary_cross_entropy(logits: Tensor, truth: Tensor) -> Tensor:
    return binary_cross_entropy_with_logits(logits, truth.to(logits.dtype), reduction="none")
