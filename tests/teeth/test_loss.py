import math

import pytest
import roma
import torch
from scipy.spatial.transform import Rotation

from raydent.teeth.tpnet.loss import LossWeights, geodesic, pose_loss
from raydent.teeth.tpnet.network import Prediction, rotation_from_6d


def test_geodesic_is_scipys_angle():
    first, second = Rotation.random(200, rng=1), Rotation.random(200, rng=2)
    angles = geodesic(torch.tensor(first.as_matrix()), torch.tensor(second.as_matrix()))
    assert angles.numpy() == pytest.approx((first.inv() * second).magnitude())


@pytest.mark.parametrize(
    ("diagonal", "angle"), [((1.0, 1, 1), 0), ((1.0, -1, -1), math.pi), ((-1.0, -1, 1), math.pi)]
)
def test_gradients_are_finite_at_0_and_180_degrees(diagonal, angle):
    six = torch.diag(torch.tensor(diagonal))[None, :, :2].clone().requires_grad_()
    rotation, label = rotation_from_6d(six), torch.eye(3)[None]
    assert geodesic(rotation, label).item() == pytest.approx(angle)
    pose_loss(Prediction(rotation, torch.zeros(1, 3)), label, torch.zeros(1, 3), LossWeights()).backward()
    assert six.grad.isfinite().all()


def test_the_6d_rotation_is_romas():
    six = torch.randn(50, 3, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(rotation_from_6d(six), roma.special_gramschmidt(six))


def test_the_papers_weighted_sum():
    quarter_turn = torch.tensor([[[0.0, -1, 0], [1, 0, 0], [0, 0, 1]]])
    prediction = Prediction(quarter_turn, torch.tensor([[0.3, 0, 0.4]]))
    loss = pose_loss(prediction, torch.eye(3)[None], torch.zeros(1, 3), LossWeights())
    assert loss.item() == pytest.approx((10 * 4 + 100 * 0.25 + 10 * math.pi / 2) / 120)
