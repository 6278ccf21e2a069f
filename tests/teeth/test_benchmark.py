"""The TP-Net benchmark's agreement check passes for the real network, and fails for broken ones."""

import pytest
import torch

from benchmarks.tpnet import random_crowns, require_same_codes
from benchmarks.usual_tpnet import usual_form
from raydent.teeth.tpnet import graph
from raydent.teeth.tpnet.network import Sizes, TPNet


@pytest.fixture
def compared():
    """The paper's widths, on enough points for neighbours to be found by tiles."""
    torch.manual_seed(0)
    ours = TPNet(Sizes())
    return ours, usual_form(ours), random_crowns(1, 600), "dense DGCNN"


def test_the_fast_network_agrees(compared):
    require_same_codes(*compared)


def test_a_backbone_that_returns_zeros_does_not(compared):
    compared[0].backbone.forward = lambda points: torch.zeros(len(points), Sizes().code_width)
    with pytest.raises(SystemExit, match="backbone's codes"):
        require_same_codes(*compared)


def test_nor_does_one_with_half_of_its_neighbours(compared, monkeypatch):
    nearest = graph.nearest
    monkeypatch.setattr(graph, "nearest", lambda features, k: nearest(features, k // 2))
    with pytest.raises(SystemExit, match="backbone's codes"):
        require_same_codes(*compared)
