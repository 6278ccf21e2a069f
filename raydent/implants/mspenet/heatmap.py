"""Points to heatmaps and back, and the loss between heatmaps."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from raydent.implants.mspenet.network import STRIDE

FOCAL_ALPHA, FOCAL_BETA = 2, 4
LOWEST_PEAK = 0.05
# Every cell this near a site learns its offset, so the answer does not jump where the peak changes cell.
_VOTING_CELLS = 1.5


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


def loss(outputs: Tensor, targets: Tensor) -> Tensor:
    """CenterNet's penalty-reduced focal loss plus the offsets' L1 loss, in float32 and from logits."""
    logits, offsets = outputs[:, 0].float(), outputs[:, 1:].float()
    heat, wanted, weights = targets[:, 0], targets[:, 1:3], targets[:, 3]
    at_site, chance = heat == 1, logits.sigmoid()
    hit = (1 - chance) ** FOCAL_ALPHA * functional.logsigmoid(logits)
    miss = (1 - heat) ** FOCAL_BETA * chance**FOCAL_ALPHA * functional.logsigmoid(-logits)
    focal = -torch.where(at_site, hit, miss).sum() / at_site.sum().clamp(min=1)
    return focal + ((offsets - wanted).abs().sum(dim=1) * weights).sum() / weights.sum().clamp(min=1)


def cell_centres_px(cells: int) -> np.ndarray:
    """(cells, cells, 2): the column and row of the input on which each cell is centred."""
    return (np.moveaxis(np.indices((cells, cells))[::-1], 0, -1) + 0.5) * STRIDE - 0.5


def decode(heat: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """(peak, 3) columns, rows and scores. A peak's point is the mean vote of the cells round it."""
    votes_px = cell_centres_px(len(heat)) + np.moveaxis(offsets, 0, -1) * STRIDE
    peaks = []
    for row, column in np.argwhere((heat >= LOWEST_PEAK) & (heat == ndimage.maximum_filter(heat, 3))):
        near = np.s_[max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2]
        point_px = np.average(votes_px[near].reshape(-1, 2), axis=0, weights=heat[near].ravel() ** 3)
        peaks.append([*point_px, heat[row, column]])
    return np.reshape(peaks, (-1, 3))
