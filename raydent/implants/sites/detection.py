"""Run either network on crown slices. Answers are in the slices' own pixels."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from raydent.implants.networks.ird import boxes
from raydent.implants.networks.mspenet import heatmap
from raydent.implants.networks.windows import Window, as_batch

# Larger batches fall out of a processor's cache, and gain nothing on a GPU.
_PIXELS_PER_PASS = {"cpu": 2**17, "cuda": 2**23}


def find_regions(ird: nn.Module, windows: Sequence[Window]) -> list[np.ndarray]:
    """Run IRD. Returns (box, 5) for each window: column, row, width, height and score, best first."""
    outputs = _forward(ird, [window.pixels for window in windows])
    return [
        np.column_stack([window.to_slice(found[:, :2]), found[:, 2:4] @ window.linear, found[:, 4]])
        for window, found in zip(windows, boxes.decode(outputs), strict=True)
    ]


def find_points(
    mspenet: nn.Module,
    windows: Sequence[Window],
    regions: Sequence[np.ndarray] | None = None,
    *,
    twice: bool = False,
) -> list[np.ndarray]:
    """Run MSPENet. Returns (point, 3) for each window: column, row and score, best first.

    With `regions`, only peaks inside each window's boxes count. With `twice`, the outputs for a window and
    for its mirror image are averaged.
    """
    outputs = _forward(mspenet, [window.pixels for window in windows]).float().cpu()
    if twice:
        mirrored = _forward(mspenet, [window.pixels[:, ::-1] for window in windows]).float().cpu().flip(3)
        # A mirror changes the sign of the offset along the columns.
        outputs = (outputs + mirrored * torch.tensor([1, -1, 1])[:, None, None]) / 2
    heats = outputs[:, 0].sigmoid().numpy()
    offsets = outputs[:, 1:].numpy()
    centres_px = heatmap.cell_centres_px(heats.shape[1])
    points = []
    for index, window in enumerate(windows):
        heat = heats[index]
        if regions is not None:
            heat = heat * boxes.mask(regions[index], window.to_slice(centres_px))
        peaks = heatmap.decode(heat, offsets[index])
        points.append(np.column_stack([window.to_slice(peaks[:, :2]), peaks[:, 2]]))
    return points


@torch.inference_mode()
def _forward(network: nn.Module, squares: Sequence[np.ndarray]) -> Tensor:
    images = as_batch(squares).to(next(network.parameters()))
    batch_size = max(_PIXELS_PER_PASS[images.device.type] // squares[0].size, 1)
    return torch.cat([network(part) for part in images.split(batch_size)])
