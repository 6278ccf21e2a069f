"""TP-Net at the paper's size against the faster of its usual forms, with the same weights. Needs no Ray.

python -m benchmarks.tpnet [--device cuda --batch 32]
"""

import argparse
import copy
from functools import partial
from importlib.util import find_spec

import torch

from benchmarks.machine import finished, peak_megabytes, share_of_rate
from benchmarks.timing import median_seconds, require, row
from benchmarks.usual_tpnet import GeometricEdgeConv, usual_form
from raydent.teeth.tpnet.loss import LossWeights, geodesic, pose_loss
from raydent.teeth.tpnet.network import Sizes, TPNet, rotation_from_6d

# Rounding changes a few neighbours that are almost equally near. A wrong layer changes far more.
_CODES_WITHIN = 0.01


def random_crowns(crowns: int, points: int) -> torch.Tensor:
    """Return (crowns, points, 6) points on an ellipsoid of about a molar's size."""
    normals = torch.nn.functional.normalize(torch.randn(crowns, points, 3), dim=2)
    return torch.cat([normals * torch.tensor([5.0, 4.0, 3.0]), normals], 2)


@torch.no_grad()
def codes(network: TPNet, points: torch.Tensor) -> torch.Tensor:
    """Return the backbone's (crowns, code_width) codes, as the network's heads receive them."""
    network = copy.deepcopy(network).eval()
    outputs = []
    network.backbone.register_forward_hook(lambda _module, _inputs, output: outputs.append(output))
    network(points)
    return outputs[0]


def require_same_codes(ours: TPNet, usual: TPNet, points: torch.Tensor, name: str) -> None:
    """Exit unless both give the same codes. Poses would not show it: untrained heads answer near the identity."""
    expected = codes(usual, points)
    differences = (codes(ours, points) - expected).norm(dim=1) / expected.norm(dim=1)
    require(differences.max().item() < _CODES_WITHIN, f"the backbone's codes ({name})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    device = options.device
    batch = options.batch
    torch.set_num_threads(1)
    torch.manual_seed(0)

    sizes = Sizes()
    ours = TPNet(sizes).to(device)
    usual = {"dense DGCNN": usual_form(ours)}
    if find_spec("torch_geometric"):
        usual["PyTorch Geometric"] = usual_form(ours, GeometricEdgeConv)
    points = random_crowns(batch, sizes.points).to(device)
    rotation = rotation_from_6d(torch.randn(batch, 3, 2)).to(device)
    origin = torch.zeros(batch, 3, device=device)

    @torch.no_grad()
    def infer(network: TPNet) -> torch.Tensor:
        return network.eval()(points).rotation

    def step(network: TPNet, some: slice = slice(None)) -> None:
        network.train().zero_grad()
        pose_loss(network(points[:, some]), rotation, origin, LossWeights()).mean().backward()

    for name, network in usual.items():
        require_same_codes(ours, network, points, name)
        require(geodesic(infer(network), infer(ours)).max().rad2deg().item() < 0.1, f"the rotation ({name})")
    step(ours, slice(500))  # loads the kernels
    our_memory, *memories = (peak_megabytes(partial(step, each), device) for each in (ours, *usual.values()))
    for path, work in (("inference", infer), ("training step", step)):
        calls = [partial(finished, partial(work, network), device) for network in (ours, *usual.values())]
        our_seconds, *others = median_seconds(calls, rounds=options.rounds)
        fastest = list(usual)[others.index(min(others))]
        note = f"{fastest}; {share_of_rate(partial(work, ours), our_seconds, device)}"
        row(
            f"TP-Net paper, {path}, a tooth",
            1000 * min(others) / batch,
            1000 * our_seconds / batch,
            "ms",
            note,
        )
    row("TP-Net paper, training memory, a tooth", min(memories) / batch, our_memory / batch, "MB")


if __name__ == "__main__":
    main()
