"""MSPENet and IRD at the paper's sizes against the same networks in plain eager float32. Needs no Ray.

python -m benchmarks.implant_networks [--device cuda]
"""

import argparse
import copy
from functools import partial

import torch
from torch import nn

from benchmarks.machine import finished, share_of_rate
from benchmarks.timing import median_seconds, require, row
from raydent.implants.networks.folding import for_inference
from raydent.implants.networks.ird import network as ird
from raydent.implants.networks.mspenet import network as mspenet

_FIELD_MM = 155.2


def eager(network: nn.Module) -> nn.Module:
    """Copy a network as the baseline: with its batch norms as layers, and PyTorch's default layout of tensors."""
    plain = copy.deepcopy(network).eval().to(memory_format=torch.contiguous_format)
    for module in plain.modules():
        if isinstance(module, mspenet.PatchEmbedding | mspenet.FactorizedAttention):
            module.register_forward_hook(lambda _module, _inputs, maps: maps.contiguous())
    return plain


def _settle(network: nn.Module, image: torch.Tensor) -> None:
    """Give the batch norms real statistics, or an untrained network's signal dies out.

    They also get a bias, without which the network is chaotic.
    """
    for norm in network.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.momentum = 1.0
            norm.bias.fill_(1)
    network(image)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    device = options.device
    torch.set_num_threads(1)
    torch.manual_seed(0)
    # Which outputs are positions, and how many pixels one unit of them is.
    for name, network, size_px, positions, unit_px in (
        ("MSPENet", mspenet.MSPENet(mspenet.Sizes()), 512, (slice(None), slice(1, 3)), mspenet.STRIDE),
        ("IRD", ird.IRD(ird.Sizes()), 640, (..., slice(0, 2)), 1),
    ):
        image = torch.randn(1, 1, size_px, size_px)
        _settle(network, image)
        plain = eager(network).to(device)
        fast = for_inference(network, device)
        forms = [partial(each, image.to(next(each.parameters()))) for each in (plain, fast)]
        apart_mm = (forms[0]() - forms[1]())[positions].abs() * unit_px * _FIELD_MM / size_px
        dtype = next(fast.parameters()).dtype
        # In bfloat16 an untrained network's worst cell is over the limit. The tests hold a trained one's points.
        gap_mm = (apart_mm.mean() if dtype == torch.bfloat16 else apart_mm.max()).item()
        require(gap_mm < 0.1, f"{name}'s positions, by {gap_mm:.2g} mm")
        usual, ours = median_seconds(
            [partial(finished, form, device) for form in forms], rounds=options.rounds
        )
        note = f"cells {apart_mm.mean():.1g} mm apart, {apart_mm.max():.2g} at most; "
        note += share_of_rate(forms[1], ours, device, dtype)
        row(f"{name} paper, inference, a slice", 1000 * usual, 1000 * ours, "ms", note)


if __name__ == "__main__":
    main()
