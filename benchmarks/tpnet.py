"""TP-Net at the paper's size against the faster of its usual forms, with the same weights. Needs no Ray.

python -m benchmarks.tpnet [--device cuda --batch 32]
"""

import argparse
from functools import partial
from importlib.util import find_spec

import torch

from benchmarks.machine import finished, peak_megabytes, share_of_rate
from benchmarks.timing import median_seconds, require, row
from benchmarks.usual_tpnet import GeometricEdgeConv, usual_form
from raydent.teeth.tpnet.loss import LossWeights, geodesic, pose_loss
from raydent.teeth.tpnet.network import Sizes, TPNet, rotation_from_6d


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    device, batch = options.device, options.batch
    torch.set_num_threads(1)
    torch.manual_seed(0)

    ours = TPNet(sizes := Sizes()).to(device)
    usual = {"dense DGCNN": usual_form(ours)}
    if find_spec("torch_geometric"):
        usual["PyTorch Geometric"] = usual_form(ours, GeometricEdgeConv)
    normals = torch.nn.functional.normalize(torch.randn(batch, sizes.points, 3), dim=2)
    points = torch.cat([normals * torch.tensor([5.0, 4.0, 3.0]), normals], 2).to(device)
    rotation, origin = (
        rotation_from_6d(torch.randn(batch, 3, 2)).to(device),
        torch.zeros(batch, 3, device=device),
    )

    @torch.no_grad()
    def infer(network: TPNet, some: slice = slice(None)) -> torch.Tensor:
        return network.eval()(points[:, some]).rotation

    def step(network: TPNet, some: slice = slice(None)) -> None:
        network.train().zero_grad()
        pose_loss(network(points[:, some]), rotation, origin, LossWeights()).mean().backward()

    for name, network in usual.items():
        require(geodesic(infer(network), infer(ours)).max().rad2deg().item() < 0.1, f"the rotation ({name})")
    step(ours, slice(500))  # loads the kernels
    own_memory, *memories = (peak_megabytes(partial(step, each), device) for each in (ours, *usual.values()))
    for path, work in (("inference", infer), ("training step", step)):
        calls = [partial(finished, partial(work, network), device) for network in (ours, *usual.values())]
        own, *others = median_seconds(calls, rounds=options.rounds)
        note = f"{list(usual)[others.index(min(others))]}; {share_of_rate(partial(work, ours), own, device)}"
        row(f"TP-Net paper, {path}, a tooth", 1000 * min(others) / batch, 1000 * own / batch, "ms", note)
    row("TP-Net paper, training memory, a tooth", min(memories) / batch, own_memory / batch, "MB")


if __name__ == "__main__":
    main()
