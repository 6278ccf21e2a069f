"""TP-Net's loss: a weighted sum of rotation, translation and geodesic terms."""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from raydent.teeth.tpnet.network import Prediction
from raydent.training.job import Section

# Learning to predict the error should not cost accuracy.
_ERROR_WEIGHT = 0.01


class LossWeights(Section):
    """The paper's λ1, λ2 and λ3."""

    rotation: NonNegativeFloat = 10
    translation: NonNegativeFloat = 100
    geodesic: NonNegativeFloat = 10


def geodesic(first: Tensor, second: Tensor) -> Tensor:
    """The angle in radians between (..., 3, 3) rotations.

    It equals arccos((trace - 1) / 2), whose gradient is infinite at 0° and 180°; this one's is finite.
    """
    relative = first.mT @ second
    sine = torch.linalg.matrix_norm(relative - relative.mT) / 8**0.5
    cosine = (relative.diagonal(dim1=-2, dim2=-1).sum(-1) - 1) / 2
    return torch.atan2(sine, cosine)


def pose_loss(prediction: Prediction, rotation: Tensor, origin: Tensor, weights: LossWeights) -> Tensor:
    with torch.autocast(rotation.device.type, enabled=False):
        angle = geodesic(prediction.rotation, rotation)
    loss = (
        weights.rotation * (prediction.rotation - rotation).square().sum((1, 2))
        + weights.translation * (prediction.origin - origin).square().sum(1)
        + weights.geodesic * angle
    )
    if prediction.log_error is not None:
        # An exponential distribution's log-likelihood, which is least when it predicts the mean error.
        surprise = prediction.log_error + angle.detach() * torch.exp(-prediction.log_error)
        loss = loss + _ERROR_WEIGHT * (weights.rotation + weights.geodesic) * surprise
    return loss.mean()
