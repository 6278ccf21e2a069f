"""The labeller's passes over one jaw. Each sees it in another frame, and their answers are averaged."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import expit, log_softmax

from raydent.teeth.segmentation.geometry.cells import Cells
from raydent.teeth.segmentation.geometry.frames import Frame
from raydent.teeth.segmentation.geometry.pyramid import LABELLER_CELLS_MM, build_pyramid, build_queries
from raydent.teeth.segmentation.inference.tensors import device_of, to_arrays, to_tensors
from raydent.teeth.segmentation.network import Labeller, Votes
from raydent.teeth.segmentation.slots import MIRRORED_SLOT

_QUERIES_AT_ONCE = 1024  # so that their features stay in a CPU's cache


class Ballots(NamedTuple):
    """For each of n cells or faces: the logit that it is tooth, and (n, 3) where its tooth's centroid is."""

    tooth_logits: np.ndarray
    targets: np.ndarray


class Evidence(NamedTuple):
    """For each of t teeth: log probabilities of each slot and each kind, and the probability that it is prepared."""

    slots: np.ndarray
    kinds: np.ndarray
    prepared: np.ndarray


class View:
    """One forward pass. Everything that goes in and comes out is in the scan's frame."""

    def __init__(self, labeller: Labeller, cells: Cells, frame: Frame, *, mirrored: bool = False) -> None:
        self.labeller = labeller
        self.device = device_of(labeller)
        self.mirrored = mirrored
        self.origin = frame.origin.astype(np.float32)
        self.axes = (frame.axes * [-1 if mirrored else 1, 1, 1]).astype(np.float32)
        self.cells = cells.in_frame(self.origin, self.axes)
        pyramid = build_pyramid(self.cells, LABELLER_CELLS_MM)
        self.neighbours = pyramid[0].neighbours
        self.levels = [to_tensors(level, self.device) for level in pyramid]
        self.local, self.informed = labeller.body(self.levels)
        self.cell_ballots = self._ballots(labeller.cell_votes(self.informed), cells.positions)

    def face_ballots(self, centroids: np.ndarray, normals: np.ndarray) -> Ballots:
        queries = build_queries(self.cells, (centroids - self.origin) @ self.axes, normals @ self.axes)
        rows = _QUERIES_AT_ONCE if self.device.type == "cpu" else len(centroids)
        votes = self.labeller.face_votes(self.informed, to_tensors(queries, self.device), rows_at_once=rows)
        return self._ballots(votes, centroids)

    def evidence(self, teeth: np.ndarray, count: int) -> Evidence:
        """`teeth` gives each cell's tooth, or `count` for gum."""
        on_device = torch.from_numpy(teeth).to(self.device)
        identities = self.labeller.identities(self.levels, self.local, self.informed, on_device, count)
        slots, kinds, prepared = to_arrays(identities)
        if self.mirrored:
            slots = slots[:, MIRRORED_SLOT]
        return Evidence(log_softmax(slots, 1), log_softmax(kinds, 1), expit(prepared))

    def _ballots(self, votes: Votes, positions: np.ndarray) -> Ballots:
        tooth_logits, offsets = to_arrays(votes)
        return Ballots(tooth_logits, positions + offsets @ self.axes.T)


def mean_ballots(each: Sequence[Ballots]) -> Ballots:
    return Ballots(*(np.mean(values, 0) for values in zip(*each, strict=True)))


def mean_evidence(each: Sequence[Evidence]) -> Evidence:
    return Evidence(*(np.mean(values, 0) for values in zip(*each, strict=True)))
