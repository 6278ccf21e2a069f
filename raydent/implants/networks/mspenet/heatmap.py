"""Points to heatmaps and back, and the loss between heatmaps."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from raydent.implants.networks.mspenet.network import STRIDE

FOCAL_ALPHA, FOCAL_BETA = 2, 4
LOWEST_PEAK = 0.05
# Every cell this near a site learns its offset, so the answer does not jump where the peak changes cell.
_VOTING_CELLS = 1.5
_AGREE_CELLS, _APART_CELLS = 0.75, 1.25
_MOST_VOTERS = 300


def encode(sites_px: np.ndarray, size_px: int, sigma_px: float) -> np.ndarray:
    """(4, size/4, size/4) targets: the heatmap, the offset to the nearest site, and that offset's weight."""
    cells = np.indices((size_px // STRIDE,) * 2)[::-1]
    targets = np.zeros((4, *cells.shape[1:]), np.float32)
    for site in (sites_px + 0.5) / STRIDE - 0.5:
        offsets = site[:, None, None] - cells
        squared = (offsets**2).sum(axis=0)
        heat = np.exp(-squared / (2 * (sigma_px / STRIDE) ** 2))
        heat.flat[squared.argmin()] = 1
        layer = np.stack([heat, *offsets, heat * (squared < _VOTING_CELLS**2)])
        targets = np.where(heat > targets[0], layer, targets)
    return targets.astype(np.float32)


def loss(outputs: Tensor, targets: Tensor, offset_weight: float = 1) -> Tensor:
    """CenterNet's penalty-reduced focal loss plus the offsets' L1 loss, in float32 and from logits."""
    logits, offsets = outputs[:, 0].float(), outputs[:, 1:].float()
    heat, wanted, weights = targets[:, 0], targets[:, 1:3], targets[:, 3]
    at_site, chance = heat == 1, logits.sigmoid()
    hit = (1 - chance) ** FOCAL_ALPHA * functional.logsigmoid(logits)
    miss = (1 - heat) ** FOCAL_BETA * chance**FOCAL_ALPHA * functional.logsigmoid(-logits)
    focal = -torch.where(at_site, hit, miss).sum() / at_site.sum().clamp(min=1)
    misses = (offsets - wanted).abs().sum(dim=1)
    return focal + offset_weight * (misses * weights).sum() / weights.sum().clamp(min=1)


def cell_centres_px(cells: int) -> np.ndarray:
    """(cells, cells, 2): the column and row of the input on which each cell is centred."""
    return (np.moveaxis(np.indices((cells, cells))[::-1], 0, -1) + 0.5) * STRIDE - 0.5


def decode(heat: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """(peak, 3) columns, rows and scores. A peak's point is the mean of the votes that agree with the hottest.

    Peaks are told apart by where they vote, since two sites in one gap may heat cells that touch.
    """
    voters = np.flatnonzero(heat >= LOWEST_PEAK)
    voters = voters[np.argsort(-heat.flat[voters], kind="stable")][:_MOST_VOTERS]
    cells = np.divmod(voters, len(heat))
    votes, scores, peaks = np.transpose(cells[::-1] + offsets[:, *cells]), heat[cells], []
    while len(votes):
        apart = np.linalg.norm(votes - votes[0], axis=1)
        weights = scores**3 * (apart < _AGREE_CELLS)
        peaks.append([*(weights @ votes / weights.sum() + 0.5) * STRIDE - 0.5, scores[0]])
        votes, scores = votes[apart >= _APART_CELLS], scores[apart >= _APART_CELLS]
    return np.reshape(peaks, (-1, 3))
