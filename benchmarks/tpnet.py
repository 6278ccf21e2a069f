"""TP-Net against its usual dense form, with the same weights, on one core or a GPU. Needs no Ray.

python -m benchmarks.tpnet [--preset compact] [--device cuda]
"""

import argparse
from collections.abc import Callable
from functools import partial

import torch

from benchmarks.timing import median_seconds
from benchmarks.usual_tpnet import usual_form
from raydent.teeth.job import PRESETS
from raydent.teeth.tpnet.loss import LossWeights, geodesic, pose_loss
from raydent.teeth.tpnet.network import Sizes, TPNet, rotation_from_6d


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", default="paper", choices=PRESETS)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    torch.set_default_device(options.device)

    sizes = Sizes(**PRESETS[options.preset]().get("model", {}))
    fast = TPNet(sizes)
    networks = [usual_form(fast), fast]
    normals = torch.nn.functional.normalize(torch.randn(options.batch, sizes.points, 3), dim=2)
    points = torch.cat([normals * torch.tensor([5.0, 4.0, 3.0]), normals], 2)
    guessed, origin = torch.zeros(options.batch), torch.zeros(options.batch, 3)
    rotation = rotation_from_6d(torch.randn(options.batch, 3, 2))

    @torch.inference_mode()
    def infer(network: TPNet) -> torch.Tensor:
        return network.eval()(points, guessed, guessed.long()).rotation

    def step(network: TPNet) -> None:
        network.train().zero_grad()
        pose_loss(network(points, guessed, guessed.long()), rotation, origin, LossWeights()).backward()

    def to_the_end(work: Callable[[TPNet], object], network: TPNet) -> None:
        work(network)
        if points.is_cuda:
            torch.cuda.synchronize()

    apart_deg = geodesic(*map(infer, networks)).max().rad2deg().item()
    if apart_deg > 0.1:
        raise SystemExit(f"The two forms disagree by {apart_deg:.3f}°")
    print(f"{options.preset}, batch {options.batch}, {options.device}; answers agree within {apart_deg:.4f}°")
    for name, work in (("inference", infer), ("training", step)):
        seconds = median_seconds(
            [partial(to_the_end, work, network) for network in networks], rounds=options.rounds
        )
        usual, ours = (1000 * taken / options.batch for taken in seconds)
        print(f"{name:10} usual {usual:7.1f} ms a tooth   ours {ours:6.1f} ms   {usual / ours:.1f}x")


if __name__ == "__main__":
    main()
