"""The fast layers against the usual dense form, in float64 so that the agreement can be tight."""

import subprocess
import sys

import pytest
import roma
import torch

from benchmarks.usual_tpnet import UsualEdgeConv, usual_form
from raydent.teeth.tpnet import graph, products
from raydent.teeth.tpnet.layers import EdgeConv
from raydent.teeth.tpnet.loss import LossWeights, pose_loss
from raydent.teeth.tpnet.network import Sizes, TPNet

SMALL = {
    "points": 40,
    "neighbours": 6,
    "widths": (8, 8, 12, 16),
    "code_width": 24,
    "head_widths": (16, 8),
    "dropout": 0,
}


@pytest.fixture(params=["numba", "torch"], autouse=True)
def _implementation(request, monkeypatch):
    """`torch` is the path that a GPU takes."""
    monkeypatch.setattr(graph, "_has_kernels", lambda _: request.param == "numba")
    torch.manual_seed(0)


def with_scales_of_both_signs(module):
    for norm in module.modules():
        if isinstance(norm, torch.nn.BatchNorm1d):
            norm.weight.data.uniform_(0.3, 1.5)[::2].neg_()
            norm.bias.data.normal_()
    return module.double()


@pytest.mark.parametrize("training", [True, False])
def test_edge_conv_matches_in_outputs_gradients_and_running_statistics(training):
    fast = with_scales_of_both_signs(EdgeConv(5, 12)).train(training)
    usual = UsualEdgeConv(fast).train(training)
    convolution, norm, _ = usual.layer
    for _ in range(3):
        features = (torch.randn(3, 30, 5, dtype=torch.float64) + 2).requires_grad_()
        neighbours, upstream = graph.nearest(features, 7), torch.randn(3, 30, 12, dtype=torch.float64)
        ours, theirs = fast(features, neighbours), usual(features.mT, neighbours.long()).mT
        torch.testing.assert_close(ours, theirs)
        for mine, other in zip(
            torch.autograd.grad(
                ours, [features, fast.linear.weight, fast.norm.weight, fast.norm.bias], upstream
            ),
            torch.autograd.grad(theirs, [features, convolution.weight, norm.weight, norm.bias], upstream),
            strict=True,
        ):
            torch.testing.assert_close(mine, other.view_as(mine))
        torch.testing.assert_close(fast.norm.state_dict(), norm.state_dict())
    assert (fast.norm.running_mean != 0).all() == training


@pytest.mark.parametrize("training", [True, False])
def test_the_whole_network_matches_in_loss_and_gradient(training):
    fast = with_scales_of_both_signs(TPNet(Sizes(**SMALL))).train(training)
    points = torch.randn(4, 40, 6, dtype=torch.float64, requires_grad=True)
    rotation, origin = roma.random_rotmat(4, dtype=torch.float64), torch.randn(4, 3, dtype=torch.float64)
    ours, theirs = (
        pose_loss(network(points), rotation, origin, LossWeights()).mean()
        for network in (fast, usual_form(fast))
    )
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(torch.autograd.grad(ours, points), torch.autograd.grad(theirs, points))


@pytest.mark.parametrize("_implementation", ["numba"], indirect=True)
def test_a_large_product_and_its_gradients_are_torchs_own():
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((3, 700, 70), (90, 70), (90,))]
    ours, theirs = products.linear(*inputs), torch.nn.functional.linear(*inputs)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
    upstream = torch.randn_like(theirs)
    gradients = (torch.autograd.grad(each, inputs, upstream) for each in (ours, theirs))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=0)


@pytest.mark.parametrize("backbone", ["edgeconv", "pointnet"])
def test_rotations_are_proper_and_the_order_of_points_is_nothing(backbone):
    network = TPNet(Sizes(**SMALL, backbone=backbone)).double().eval()
    points = torch.randn(3, 40, 6, dtype=torch.float64)
    prediction = network(points)
    assert roma.is_rotation_matrix(prediction.rotation, 1e-6)
    torch.testing.assert_close(tuple(network(points[:, torch.randperm(40)])), tuple(prediction))


def test_a_worker_can_train_on_one_crown_and_every_parameter_takes_part():
    network = TPNet(Sizes(**SMALL))
    pose_loss(
        network(torch.randn(1, 40, 6)),
        roma.random_rotmat(1),
        torch.zeros(1, 3),
        LossWeights(),
    ).backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


@pytest.mark.parametrize("_implementation", ["numba"], indirect=True)
def test_the_benchmark_imports_neither_ray_nor_a_file_reader():
    heavy = {"ray", "trimesh", "SimpleITK", "vtkmodules", "pyarrow"}
    program = f"import sys, benchmarks.tpnet; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"
