import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from raydent.implants.networks.ird import boxes
from raydent.implants.networks.ird.network import IRD, Sizes, cell_grid

corners = st.tuples(st.integers(0, 9), st.integers(0, 9), st.integers(1, 9), st.integers(1, 9))


def test_the_paper_preset_is_about_the_size_of_yolov7_x():
    with torch.device("meta"):
        assert sum(one.numel() for one in IRD(Sizes()).parameters()) == pytest.approx(71e6, rel=0.05)


def test_an_untrained_cell_proposes_its_own_anchor():
    network = IRD(Sizes(width=2, depth=1))
    for head in network.heads:
        torch.nn.init.zeros_(head[-1].weight)
    outputs, grid = network(torch.randn(2, 1, 64, 64)), cell_grid(64)
    assert grid[[0, 1, 8, -1]].tolist() == [[3.5, 3.5, 8], [11.5, 3.5, 8], [3.5, 11.5, 8], [47.5, 47.5, 32]]
    assert torch.allclose(outputs[0, :, :3], grid * torch.tensor([1, 1, 4]))


@given(corners, corners)
def test_generalised_overlap_equals_counting_squares(first, second):
    painted = np.zeros((2, 20, 20), bool)
    for layer, (x, y, width, height) in zip(painted, (first, second), strict=True):
        layer[y : y + height, x : x + width] = True
    union, hull = painted.any(axis=0).sum(), np.prod(np.ptp(np.argwhere(painted.any(axis=0)), axis=0) + 1)
    centred = [torch.tensor([x + w / 2, y + h / 2, w, h]) for x, y, w, h in (first, second)]
    expected = painted.all(axis=0).sum() / union - (hull - union) / hull
    assert boxes.generalised_overlap(*centred).item() == pytest.approx(expected, abs=1e-6)


@settings(deadline=None)
@given(st.floats(0, 127), st.floats(0, 127), st.floats(10, 200))
def test_a_box_survives_encoding_and_decoding_once_and_costs_nothing(column, row, side):
    targets = torch.from_numpy(boxes.encode(np.array([[column, row]]), np.array([side]), 128))[None]
    outputs = torch.cat([targets[..., :4], (60 * targets[..., 4:] - 30).expand(-1, -1, 2)], dim=-1)
    assert np.allclose(boxes.decode(outputs)[0], [[column, row, side, side, 1]], atol=1e-4)
    assert boxes.loss(outputs, targets) < 1e-3


def test_the_mask_is_the_union_of_the_boxes():
    found = np.array([[0, 0, 4, 2, 1], [10, 0, 2, 2, 1]])
    points = np.array([[1.9, 0], [0, 1.1], [10, 0.9], [5, 0]])
    assert boxes.mask(found, points).tolist() == [True, False, True, False]
    assert not boxes.mask(found[:0], points).any()
