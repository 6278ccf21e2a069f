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

_REACH_RAD = 1.0
_FLIPPED_RAD = 0.6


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
    """The angle in radians between (..., 3, 3) rotations.

    It equals arccos((trace - 1) / 2), whose gradient is infinite at 0° and 180°; this one's is finite.
    """
    with torch.autocast(first.device.type, enabled=False):
        relative = first.mT @ second
    sine = torch.linalg.matrix_norm(relative - relative.mT) / 8**0.5
    cosine = (relative.diagonal(dim1=-2, dim2=-1).sum(-1) - 1) / 2
    return torch.atan2(sine, cosine)


def pose_loss(
    answer: Prediction | Refinement, rotation: Tensor, origin: Tensor, weights: LossWeights
) -> Tensor:
    """(crowns,). The weights are scaled to a sum of 1, so that only their ratios matter."""
    return (
        weights.rotation * (answer.rotation - rotation).square().sum((1, 2))
        + weights.translation * (answer.origin - origin).square().sum(1)
        + weights.geodesic * geodesic(answer.rotation, rotation)
    ) / weights.total


def refiner_loss(
    start: Tensor, answer: Refinement, batch: Mapping[str, Tensor], weights: LossWeights
) -> Tensor:
    """(crowns,). From a `start` that is out of reach, the refiner learns only to say that it is lost."""
    rotation, origin, points = batch["rotation"], batch["origin"], batch["points"]
    with torch.autocast(rotation.device.type, enabled=False):
        misses = answer.votes @ rotation.mT + origin[:, None] - points[..., :3]
    votes = (misses * points[..., 3:]).sum(2).abs().mean(1) + 0.3 * misses.abs().mean((1, 2))
    in_reach, error = geodesic(start, rotation) < _REACH_RAD, geodesic(answer.rotation, rotation).detach()
    right_way, was_told, identities = error < _FLIPPED_RAD, batch["told"] > 0, batch["identities"]

    def doubt(logits: Tensor, truth: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(logits, truth.to(logits.dtype), reduction="none")

    which_tooth = torch.where(
        was_told,
        doubt(answer.as_told, batch["told"] == identities),
        cross_entropy(answer.identities, identities, reduction="none"),
    )
    # An exponential distribution's log-likelihood, which is least when it predicts the mean error.
    surprise = answer.log_error + error * torch.exp(-answer.log_error) + 3
    return (
        in_reach * (pose_loss(answer, rotation, origin, weights) + 0.08 * votes)
        + 0.15 * doubt(answer.right_way, right_way)
        + right_way * (0.06 * which_tooth + 0.03 * surprise)
    )
