"""Encode points as heatmaps, decode them again, and compute MSPENet's loss. A cell is `STRIDE` pixels wide."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from raydent.implants.networks.mspenet.network import STRIDE

# The exponents of the focal loss, as in CenterNet (Zhou et al., arXiv 1904.07850).
FOCAL_ALPHA = 2
FOCAL_BETA = 4
MIN_PEAK_SCORE = 0.05
# Every cell this near a site learns its offset, so the answer does not jump where the peak changes cell.
_VOTING_CELLS = 1.5
# Votes this near the best one are averaged with it. Votes beyond the second distance may be another site.
_AGREE_CELLS = 0.75
_SUPPRESS_CELLS = 1.25
# Votes are weighted by their score to this power, so that the hottest cells lead.
_VOTE_POWER = 3
# This bounds the time taken on an untrained network's heatmap.
_MAX_VOTERS = 300


def encode(sites_px: np.ndarray, size_px: int, sigma_px: float) -> np.ndarray:
    """Make the targets for (n, 2) sites, given as (column, row) in a square image.

    Returns (4, cells, cells): the heatmap, the offset to the nearest site in cells (two channels), and that
    offset's weight in the loss.
    """
    cells = np.indices((size_px // STRIDE,) * 2)[::-1]
    targets = np.zeros((4, *cells.shape[1:]), np.float32)
    for site in (sites_px + 0.5) / STRIDE - 0.5:
        offsets = site[:, None, None] - cells
        squared_distances = (offsets**2).sum(axis=0)
        heat = np.exp(-squared_distances / (2 * (sigma_px / STRIDE) ** 2))
        heat.flat[squared_distances.argmin()] = 1
        layer = np.stack([heat, *offsets, heat * (squared_distances < _VOTING_CELLS**2)])
        targets = np.where(heat > targets[0], layer, targets)
    return targets.astype(np.float32)


def loss(outputs: Tensor, targets: Tensor, offset_weight: float = 1) -> Tensor:
    """Compute CenterNet's penalty-reduced focal loss plus the offsets' L1 loss, in float32 and from logits.

    `outputs` are MSPENet's (batch, 3, cells, cells), and `targets` are stacked results of `encode`.
    """
    logits = outputs[:, 0].float()
    offsets = outputs[:, 1:].float()
    heat = targets[:, 0]
    true_offsets = targets[:, 1:3]
    weights = targets[:, 3]
    at_site = heat == 1
    probability = logits.sigmoid()
    positive = (1 - probability) ** FOCAL_ALPHA * functional.logsigmoid(logits)
    negative = (1 - heat) ** FOCAL_BETA * probability**FOCAL_ALPHA * functional.logsigmoid(-logits)
    focal = -torch.where(at_site, positive, negative).sum() / at_site.sum().clamp(min=1)
    offset_errors = (offsets - true_offsets).abs().sum(dim=1)
    return focal + offset_weight * (offset_errors * weights).sum() / weights.sum().clamp(min=1)


def cell_centres_px(cells: int) -> np.ndarray:
    """Return (cells, cells, 2): the column and row of the input on which each cell is centred."""
    return (np.moveaxis(np.indices((cells, cells))[::-1], 0, -1) + 0.5) * STRIDE - 0.5


def decode(heat: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Find the peaks of a (cells, cells) heatmap, given its (2, cells, cells) offsets.

    Returns (peak, 3): column and row in pixels, and score, best first. Each hot cell votes for the point at
    its offset. Peaks are told apart by their votes, since two sites in one gap may heat cells that touch.

    >>> targets = encode(np.array([[20.5, 33.0]]), size_px=64, sigma_px=3)
    >>> decode(targets[0], targets[1:3]).round(2).tolist()
    [[20.5, 33.0, 1.0]]
    """
    voters = np.flatnonzero(heat >= MIN_PEAK_SCORE)
    voters = voters[np.argsort(-heat.flat[voters], kind="stable")][:_MAX_VOTERS]
    rows, columns = np.divmod(voters, len(heat))
    votes = np.transpose(np.stack([columns, rows]) + offsets[:, rows, columns])
    scores = heat[rows, columns]
    peaks = []
    while len(votes):
        distances = np.linalg.norm(votes - votes[0], axis=1)
        weights = scores**_VOTE_POWER * (distances < _AGREE_CELLS)
        column, row = (weights @ votes / weights.sum() + 0.5) * STRIDE - 0.5
        peaks.append([column, row, scores[0]])
        remaining = distances >= _SUPPRESS_CELLS
        votes = votes[remaining]
        scores = scores[remaining]
    return np.reshape(peaks, (-1, 3))
