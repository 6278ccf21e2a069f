"""MSPENet and IRD, as the training loop sees them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from raydent.implants.networks.ird import boxes
from raydent.implants.networks.ird.network import IRD
from raydent.implants.networks.mspenet import heatmap
from raydent.implants.networks.mspenet.network import MSPENet
from raydent.implants.networks.windows import Window, as_batch, round_arch
from raydent.implants.review.average_precision import average_precision, box_overlaps, match
from raydent.implants.review.scoring import CLINICAL_TOLERANCE_MM, POINT_BOX_MM
from raydent.implants.sites.detection import find_points, find_regions
from raydent.implants.slices.crown_slices import PIXEL_MM
from raydent.implants.training import jobs
from raydent.implants.training.augment import Crop, augment
from raydent.implants.training.dataset_rows import read_samples
from raydent.training.job import Job
from raydent.training.protocol import Batch, Outcome

Presets = Mapping[str, Callable[[], dict[str, Any]]]

_OVERLAPS = {"hits50": 0.5, "hits75": 0.75}
# A point about 2 mm off has still found its site.
_NEAR_OVERLAP = 0.3
# The mask is there to veto, so it should let nearly every site through.
_MASK_RECALL = 0.97
_DEFAULT_THRESHOLD = 0.3


class _SliceLearner(ABC):
    """What both share. An outcome holds a slice's `sites`, and its predictions' `scores` and `hits`."""

    samples: ClassVar[str] = "slices"
    objective: ClassVar[str] = "ap50_shortfall"
    job: jobs.SliceJob

    def augment(self, rows: pa.Table, rng: np.random.Generator) -> Batch:
        crops = augment(read_samples(rows), self.job.view, self.job.augment, rng)
        targets = np.stack([self._encode(crop) for crop in crops])
        return {"images": as_batch(crop.pixels for crop in crops), "targets": torch.from_numpy(targets)}

    def validate(self, network: nn.Module, rows: pa.Table) -> list[Outcome]:
        samples = read_samples(rows)
        windows = [round_arch(sample.image, sample.arch_centre_px, self.job.view) for sample in samples]
        found, side_px = self._detect(network, windows)
        return [_outcome(one, sample.sites_px, side_px) for one, sample in zip(found, samples, strict=True)]

    def metrics(self, outcomes: list[Outcome]) -> dict[str, float]:
        sites, scores = sum(outcome["sites"] for outcome in outcomes), _pooled(outcomes, "scores")
        ap50, ap75 = (
            average_precision(scores, _pooled(outcomes, hits), labelled=sites) for hits in _OVERLAPS
        )
        close = (
            float(np.sum(_pooled(outcomes, "errors_mm") <= CLINICAL_TOLERANCE_MM)) / sites
            if sites
            else math.nan
        )
        return {"ap50_shortfall": 1 - ap50, "ap50": ap50, "ap75": ap75, "within_1mm": close}

    @abstractmethod
    def _encode(self, crop: Crop) -> np.ndarray:
        """The targets that the network's loss takes."""

    @abstractmethod
    def _detect(self, network: nn.Module, windows: list[Window]) -> tuple[list[np.ndarray], float]:
        """Each window's (box, 5) predictions, and the side of the square that stands for a label."""


class MSPENetLearner(_SliceLearner):
    job_type: ClassVar[type[Job]] = jobs.MSPENetJob
    presets: ClassVar[Presets] = {"paper": jobs.mspenet_paper, "compact": jobs.mspenet_compact}
    job: jobs.MSPENetJob

    def __init__(self, job: jobs.MSPENetJob) -> None:
        self.job = job

    def build(self) -> nn.Module:
        return MSPENet(self.job.model)

    def loss(self, network: nn.Module, batch: Batch) -> Tensor:
        return heatmap.loss(network(batch["images"]), batch["targets"], self.job.offset_weight)

    def calibrate(self, outcomes: list[Outcome]) -> dict[str, Any]:
        """The score that gives the best F1."""
        scores, hits = _ranked(outcomes, "near")
        if not hits.any():
            return {"threshold": _DEFAULT_THRESHOLD}
        sites = sum(outcome["sites"] for outcome in outcomes)
        return {"threshold": float(scores[np.argmax(hits.cumsum() / (sites + 1 + np.arange(len(hits))))])}

    def _encode(self, crop: Crop) -> np.ndarray:
        return heatmap.encode(crop.sites_px, len(crop.pixels), self.job.sigma_mm / self.job.view.pixel_mm)

    def _detect(self, network: nn.Module, windows: list[Window]) -> tuple[list[np.ndarray], float]:
        side_px = POINT_BOX_MM / PIXEL_MM
        return [
            np.insert(points, [2, 2], side_px, axis=1)
            for points in find_points(network, windows, twice=self.job.looks_twice)
        ], side_px


class IRDLearner(_SliceLearner):
    job_type: ClassVar[type[Job]] = jobs.IRDJob
    presets: ClassVar[Presets] = {"paper": jobs.ird_paper, "compact": jobs.ird_compact}
    job: jobs.IRDJob

    def __init__(self, job: jobs.IRDJob) -> None:
        self.job = job

    def build(self) -> nn.Module:
        return IRD(self.job.model)

    def loss(self, network: nn.Module, batch: Batch) -> Tensor:
        return boxes.loss(network(batch["images"]), batch["targets"])

    def calibrate(self, outcomes: list[Outcome]) -> dict[str, Any]:
        """The score that keeps nearly all the boxes that are right."""
        scores, hits = _ranked(outcomes, "hits50")
        return {
            "threshold": float(np.quantile(scores[hits], 1 - _MASK_RECALL))
            if hits.any()
            else _DEFAULT_THRESHOLD
        }

    def _encode(self, crop: Crop) -> np.ndarray:
        return boxes.encode(
            crop.sites_px, crop.scales * self.job.box_mm / self.job.view.pixel_mm, len(crop.pixels)
        )

    def _detect(self, network: nn.Module, windows: list[Window]) -> tuple[list[np.ndarray], float]:
        return find_regions(network, windows), self.job.box_mm / PIXEL_MM


def _outcome(found: np.ndarray, sites_px: np.ndarray, side_px: float) -> Outcome:
    scores = found[:, 4]
    overlaps = box_overlaps(found[:, :4], np.insert(sites_px, [2, 2], side_px, axis=1))
    hits = {
        name: (match(scores, overlaps, threshold=least) >= 0).tolist() for name, least in _OVERLAPS.items()
    }
    nearest = match(scores, overlaps, threshold=_NEAR_OVERLAP)
    near = nearest >= 0
    errors_mm = np.linalg.norm(found[near, :2] - sites_px[nearest[near]], axis=1) * PIXEL_MM
    return hits | {
        "sites": len(sites_px),
        "scores": scores.tolist(),
        "near": near.tolist(),
        "errors_mm": errors_mm.tolist(),
    }


def _pooled(outcomes: list[Outcome], name: str) -> np.ndarray:
    return np.array([value for outcome in outcomes for value in outcome[name]])


def _ranked(outcomes: list[Outcome], hits: str) -> tuple[np.ndarray, np.ndarray]:
    scores = _pooled(outcomes, "scores")
    order = np.argsort(-scores, kind="stable")
    return scores[order], _pooled(outcomes, hits).astype(bool)[order]
