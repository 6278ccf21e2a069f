import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from raydent.implants.networks.folding import for_inference
from raydent.implants.networks.mspenet import heatmap
from raydent.implants.networks.mspenet.network import FactorizedAttention, MSPENet, PatchEmbedding, Sizes

TINY = {"width": 4, "attention_heads": 2, "expansion": 1, "decoder_widths": (8, 8, 8)}
patch_sets = st.lists(st.integers(1, 12), min_size=1, max_size=4)


@settings(deadline=None, max_examples=40)
@given(patch_sets)
def test_any_patch_sizes_give_maps_of_one_size_centred_alike(patch_sizes):
    ramp, centres = torch.arange(32.0).expand(1, 1, 32, 32), []
    for patch in PatchEmbedding(patch_sizes, 1).patches:
        torch.nn.init.constant_(patch.weight, 1 / patch.weight.numel())
        assert patch(ramp).shape == (1, 1, 16, 16)
        centres += [patch(image)[0, 0, 8, 8].item() for image in (ramp, ramp.mT)]
    assert max(centres) - min(centres) <= 0.5 + 1e-4


@settings(deadline=None, max_examples=25)
@given(patch_sets)
def test_the_fused_kernel_equals_concatenating_and_then_mixing(patch_sizes):
    torch.manual_seed(0)
    embedding, images = PatchEmbedding(patch_sizes, 4).eval(), torch.randn(2, 1, 32, 32)
    concatenated = torch.cat([patch(images) for patch in embedding.patches], dim=1)
    expected = embedding.norm(embedding.fuse(concatenated.movedim(1, -1)).movedim(-1, 1)).relu()
    assert torch.allclose(embedding(images), expected, atol=1e-5)


def test_attention_equals_the_formula_head_by_head():
    torch.manual_seed(0)
    attention, maps = FactorizedAttention(6, heads=2).eval(), torch.randn(1, 6, 4, 5)
    query, key, value = attention.qkv(maps).chunk(3, dim=1)
    heads = [
        q @ (k.softmax(dim=0).T @ v) / 3**0.5
        for q, k, v in zip(*(part.reshape(2, 3, 20).mT for part in (query, key, value)), strict=True)
    ]
    expected = torch.cat(heads, dim=1).T.reshape(1, 6, 4, 5) + query * attention.position(value)
    assert torch.allclose(attention(maps), attention.project(expected), atol=1e-5)


@pytest.mark.parametrize("branches", ["TTTT", "CTTT", "CCTT", "CCCT", "CCCC"])
def test_every_glfib_of_the_ablation_gives_a_map_at_stride_four(branches):
    assert MSPENet(Sizes(**TINY, branches=branches))(torch.randn(2, 1, 64, 96)).shape == (2, 3, 16, 24)


def test_folding_the_norms_keeps_the_answer():
    torch.manual_seed(0)
    network, images = MSPENet(Sizes(**TINY, skips=True)), torch.randn(4, 1, 64, 64)
    network(3 * images + 1)
    before = network.eval()(images)
    assert torch.allclose(for_inference(network, "cpu")(images), before, atol=1e-4)


@given(st.floats(-0.49, 63.49), st.floats(-0.49, 63.49))
def test_a_point_survives_encoding_and_decoding(column, row):
    targets = heatmap.encode(np.array([[column, row]]), 64, sigma_px=3)
    assert (targets[0] == 1).sum() == 1
    assert np.allclose(heatmap.decode(targets[0], targets[1:3]), [[column, row, 1]], atol=1e-3)


def test_the_loss_is_centernets():
    outputs = torch.zeros(1, 3, 1, 2)
    outputs[0, :, 0, 0], outputs[0, 0, 0, 1] = torch.tensor([np.log(4), 0.1, 0.2]), np.log(3 / 7)
    targets = torch.tensor([[1, 0.5], [0.4, 9], [-0.2, 9], [1, 0]])[None, :, None]
    focal = -(0.2**2) * np.log(0.8) - 0.5**4 * 0.3**2 * np.log(0.7)
    assert heatmap.loss(outputs, targets).item() == pytest.approx(focal + 0.3 + 0.4)


@pytest.mark.parametrize("logit", [-6e4, 6e4])
@pytest.mark.parametrize("sites", [[], [[9.0, 9.0]]])
def test_the_loss_is_finite_at_the_limits_of_half_precision(logit, sites):
    outputs = torch.full((1, 3, 8, 8), logit, dtype=torch.float16, requires_grad=True)
    loss = heatmap.loss(outputs, torch.from_numpy(heatmap.encode(np.reshape(sites, (-1, 2)), 32, 3))[None])
    loss.backward()
    assert loss.isfinite()
    assert outputs.grad.isfinite().all()
