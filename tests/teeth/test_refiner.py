import numpy as np
import pytest
import roma
import torch

from raydent.teeth.numbering import KINDS
from raydent.teeth.tpnet.refiner import Refiner, best_motion


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def cloud(count=3):
    points = torch.randn(count, 40, 6, dtype=torch.float64)
    return torch.cat([4 * points[..., :3], torch.nn.functional.normalize(points[..., 3:], dim=2)], 2)


def test_the_best_motion_is_numpys_least_squares():
    positions, normals = cloud(1).split(3, 2)
    moves, (plane_weights, point_weights) = (
        torch.randn_like(positions),
        torch.rand(2, 1, 40, dtype=torch.float64),
    )
    rows, wanted = [], []
    for point, normal, move, along, every in zip(
        *(each[0].numpy() for each in (positions, normals, moves, plane_weights, point_weights)), strict=True
    ):
        for direction, weight in [(normal, along), *((axis, every) for axis in np.eye(3))]:
            rows.append(weight**0.5 * np.r_[np.cross(point, direction), direction])
            wanted.append(weight**0.5 * move @ direction)
    motion = torch.cat(best_motion(positions, normals, moves, plane_weights, point_weights), 1)[0]
    assert motion.numpy() == pytest.approx(np.linalg.lstsq(rows, wanted)[0], abs=1e-4)


def test_the_answer_moves_with_the_crown_and_its_start():
    refiner, points = Refiner(16).double().eval(), cloud()
    start, turn = roma.random_rotmat((2, 3), dtype=torch.float64)
    origin, shift = torch.randn(2, 3, 3, dtype=torch.float64)
    ids = torch.tensor([0, 6, 6 + KINDS]), torch.zeros(3, dtype=torch.bool)
    moved = torch.cat([points[..., :3] @ turn.mT + shift[:, None], points[..., 3:] @ turn.mT], 2)
    before = refiner(points, start, origin, *ids)
    after = refiner(moved, turn @ start, (turn @ origin[..., None])[..., 0] + shift, *ids)
    assert roma.is_rotation_matrix(before.rotation, 1e-9) and not torch.allclose(before.rotation, start)
    torch.testing.assert_close(after.rotation, turn @ before.rotation)
    torch.testing.assert_close(after.origin, (turn @ before.origin[..., None])[..., 0] + shift)
    torch.testing.assert_close(after[2:], before[2:])


def test_a_tooth_and_its_mirror_image_get_mirrored_answers():
    refiner, points, mirror = Refiner(16).double().eval(), cloud(1), torch.tensor([-1.0, 1, 1])
    start = torch.eye(3, dtype=torch.float64)[None], torch.zeros(1, 3, dtype=torch.float64)
    own = refiner(points, *start, torch.tensor([6]), torch.tensor([False]))
    contralateral = refiner(
        points * mirror.repeat(2), *start, torch.tensor([6 + KINDS]), torch.tensor([True])
    )
    torch.testing.assert_close(contralateral.rotation, mirror[:, None] * own.rotation * mirror)
    torch.testing.assert_close(contralateral.origin, own.origin * mirror)
