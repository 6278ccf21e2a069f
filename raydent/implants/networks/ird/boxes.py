"""Encode boxes as targets, decode IRD's outputs, and compute its loss.

A box is its centre's column and row, its width and its height, in pixels.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from raydent.implants.networks.ird.network import ANCHOR_CELLS, cell_grid
from raydent.implants.review.average_precision import box_overlaps

MIN_BOX_SCORE = 0.02
# A head learns the boxes whose side is within this factor of its anchor's.
_ANCHOR_RATIO = 1.8
# Non-maximum suppression drops a box that has this IoU with a better one.
_NMS_IOU = 0.6


def encode(sites_px: np.ndarray, sides_px: np.ndarray, size_px: int) -> np.ndarray:
    """Make the targets for squares with (n, 2) centres and (n,) sides.

    Returns (cells, 5): each cell's box, and 1 if it has one. A box goes to the four cells round its centre,
    in the heads whose anchors are nearest its size.
    """
    grid = cell_grid(size_px).numpy()
    # A cell with no box gets one of size 1, so that its GIoU is finite.
    targets = np.tile(np.array([0, 0, 1, 1, 0], np.float32), (len(grid), 1))
    nearest_cells = np.ones(len(grid))
    for site_px, side_px in zip(sites_px, sides_px, strict=True):
        size_errors = np.abs(np.log(side_px / (ANCHOR_CELLS * grid[:, 2])))
        distances_cells = np.abs(grid[:, :2] - site_px).max(axis=1) / grid[:, 2]
        fits_anchor = size_errors <= max(np.log(_ANCHOR_RATIO), size_errors.min())
        assigned = fits_anchor & (distances_cells < nearest_cells)
        targets[assigned] = [*site_px, side_px, side_px, 1]
        nearest_cells[assigned] = distances_cells[assigned]
    return targets


def generalised_overlap(first: Tensor, second: Tensor) -> Tensor:
    """Compute the GIoU (Rezatofighi et al., 2019) of matching (..., 4) boxes, from -1 to 1.

    >>> generalised_overlap(torch.tensor([0.0, 0, 2, 2]), torch.tensor([6.0, 0, 2, 2])).item()
    -0.5
    """
    lows = torch.stack([box[..., :2] - box[..., 2:] / 2 for box in (first, second)])
    highs = torch.stack([box[..., :2] + box[..., 2:] / 2 for box in (first, second)])
    intersection = _area((highs.amin(dim=0) - lows.amax(dim=0)).clamp(min=0))
    union = _area(first[..., 2:]) + _area(second[..., 2:]) - intersection
    return intersection / union + union / _area(highs.amax(dim=0) - lows.amin(dim=0)) - 1


def _area(sides: Tensor) -> Tensor:
    return sides[..., 0] * sides[..., 1]


def loss(outputs: Tensor, targets: Tensor) -> Tensor:
    """Sum the class, localisation and confidence losses, and divide by the number of cells with a box.

    `outputs` are IRD's (batch, cells, 6), and `targets` are stacked results of `encode`. The confidence
    learns the GIoU of its own cell's box.
    """
    outputs = outputs.float()
    assigned = targets[..., 4]
    overlap = generalised_overlap(outputs[..., :4], targets[..., :4])
    true_confidence = overlap.detach().clamp(min=0) * assigned
    confidence = functional.binary_cross_entropy_with_logits(
        outputs[..., 4], true_confidence, reduction="sum"
    )
    box_and_class = ((1 - overlap - functional.logsigmoid(outputs[..., 5])) * assigned).sum()
    return (confidence + box_and_class) / assigned.sum().clamp(min=1)


def decode(outputs: Tensor) -> list[np.ndarray]:
    """Turn IRD's (batch, cells, 6) outputs into each slice's (box, 5) boxes and scores, best first."""
    scores = outputs[..., 4:].sigmoid().prod(dim=-1, keepdim=True)
    scored = torch.cat([outputs[..., :4], scores], dim=-1).cpu().double().numpy()
    return [_suppress_duplicates(boxes) for boxes in scored]


def _suppress_duplicates(boxes: np.ndarray) -> np.ndarray:
    boxes = boxes[boxes[:, 4] >= MIN_BOX_SCORE]
    boxes = boxes[np.argsort(-boxes[:, 4], kind="stable")]
    kept = []
    while len(boxes):
        kept.append(boxes[0])
        boxes = boxes[1:][box_overlaps(boxes[1:, :4], boxes[:1, :4])[:, 0] < _NMS_IOU]
    return np.reshape(kept, (-1, 5))


def mask(boxes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Tell whether each of (..., 2) points lies in any of the boxes.

    >>> mask(np.array([[10, 10, 4, 4]]), np.array([[11, 9], [13, 9]])).tolist()
    [True, False]
    """
    return (np.abs(points[..., None, :] - boxes[:, :2]) <= boxes[:, 2:4] / 2).all(axis=-1).any(axis=-1)
