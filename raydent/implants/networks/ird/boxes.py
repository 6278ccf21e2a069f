"""Boxes to targets and back, and the loss between them. A box is a centre, a width and a height."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from raydent.implants.networks.ird.network import ANCHOR_CELLS, cell_grid
from raydent.implants.review.average_precision import box_overlaps

LOWEST_SCORE = 0.02
_ANCHOR_RATIO = 1.8
_DUPLICATE_OVERLAP = 0.6


def encode(sites_px: np.ndarray, sides_px: np.ndarray, size_px: int) -> np.ndarray:
    """(cells, 5): each cell's box, and 1 if it has one.

    A box goes to the four cells round its centre, in the heads whose anchors are nearest its size.
    """
    grid = cell_grid(size_px).numpy()
    targets = np.tile(np.array([0, 0, 1, 1, 0], np.float32), (len(grid), 1))
    nearest_cells = np.ones(len(grid))
    for site_px, side_px in zip(sites_px, sides_px, strict=True):
        misfit = np.abs(np.log(side_px / (ANCHOR_CELLS * grid[:, 2])))
        apart_cells = np.abs(grid[:, :2] - site_px).max(axis=1) / grid[:, 2]
        taken = (apart_cells < nearest_cells) & (misfit <= max(np.log(_ANCHOR_RATIO), misfit.min()))
        targets[taken], nearest_cells[taken] = [*site_px, side_px, side_px, 1], apart_cells[taken]
    return targets


def generalised_overlap(first: Tensor, second: Tensor) -> Tensor:
    """GIoU (Rezatofighi et al., 2019) of matching (..., 4) boxes, from -1 to 1."""
    lows = torch.stack([box[..., :2] - box[..., 2:] / 2 for box in (first, second)])
    highs = torch.stack([box[..., :2] + box[..., 2:] / 2 for box in (first, second)])
    shared = _area((highs.amin(dim=0) - lows.amax(dim=0)).clamp(min=0))
    union = _area(first[..., 2:]) + _area(second[..., 2:]) - shared
    return shared / union + union / _area(highs.amax(dim=0) - lows.amin(dim=0)) - 1


def _area(sides: Tensor) -> Tensor:
    return sides[..., 0] * sides[..., 1]


def loss(outputs: Tensor, targets: Tensor) -> Tensor:
    """Class, localisation and confidence losses, per assigned cell. Confidence learns the box's overlap."""
    outputs, assigned = outputs.float(), targets[..., 4]
    overlap = generalised_overlap(outputs[..., :4], targets[..., :4])
    wanted = overlap.detach().clamp(min=0) * assigned
    confidence = functional.binary_cross_entropy_with_logits(outputs[..., 4], wanted, reduction="sum")
    box_and_class = ((1 - overlap - functional.logsigmoid(outputs[..., 5])) * assigned).sum()
    return (confidence + box_and_class) / assigned.sum().clamp(min=1)


def decode(outputs: Tensor) -> list[np.ndarray]:
    """For each slice, (box, 5) boxes and scores in order of falling score, without duplicates."""
    scores = outputs[..., 4:].sigmoid().prod(dim=-1, keepdim=True)
    return [
        _distinct(boxes) for boxes in torch.cat([outputs[..., :4], scores], dim=-1).cpu().double().numpy()
    ]


def _distinct(boxes: np.ndarray) -> np.ndarray:
    boxes = boxes[boxes[:, 4] >= LOWEST_SCORE]
    boxes = boxes[np.argsort(-boxes[:, 4], kind="stable")]
    kept = []
    while len(boxes):
        kept.append(boxes[0])
        boxes = boxes[1:][box_overlaps(boxes[1:, :4], boxes[:1, :4])[:, 0] < _DUPLICATE_OVERLAP]
    return np.reshape(kept, (-1, 5))


def mask(boxes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Whether each of (..., 2) points lies in any of the boxes."""
    return (np.abs(points[..., None, :] - boxes[:, :2]) <= boxes[:, 2:4] / 2).all(axis=-1).any(axis=-1)
