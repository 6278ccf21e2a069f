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

# The least intersection over union for a hit, in AP50 and in AP75.
_OVERLAPS = {"hits50": 0.5, "hits75": 0.75}
# The overlap of two boxes whose centres are about 2 mm apart. A point that far off has still found its site.
_NEAR_OVERLAP = 0.3
# IRD's mask only removes false sites, so it should let nearly every true one through.
_MASK_RECALL = 0.97
_DEFAULT_THRESHOLD = 0.3
"""For a model that found no site in validation."""


class _SliceLearner(ABC):
    """What both learners share. An outcome holds a slice's `sites`, and its predictions' `scores` and `hits`."""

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
        sites = sum(outcome["sites"] for outcome in outcomes)
        scores = _concatenated(outcomes, "scores")
        ap50 = average_precision(scores, _concatenated(outcomes, "hits50"), labelled=sites)
        ap75 = average_precision(scores, _concatenated(outcomes, "hits75"), labelled=sites)
        within_tolerance = int(np.sum(_concatenated(outcomes, "errors_mm") <= CLINICAL_TOLERANCE_MM))
        close = within_tolerance / sites if sites else math.nan
        return {"ap50_shortfall": 1 - ap50, "ap50": ap50, "ap75": ap75, "within_1mm": close}

    @abstractmethod
    def _encode(self, crop: Crop) -> np.ndarray:
        """Return the targets that the network's loss takes."""

    @abstractmethod
    def _detect(self, network: nn.Module, windows: list[Window]) -> tuple[list[np.ndarray], float]:
        """Return each window's boxes, and the side in pixels of the square that stands for a label.

        Boxes have the shape (box, 5): the centre and the size in the slice's pixels, and the score.
        """


class MSPENetLearner(_SliceLearner):
    """Trains MSPENet, which finds implant sites as peaks in a heatmap."""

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
        """Choose the threshold on the score that gives the best F1."""
        scores, hits = _ranked(outcomes, "near")
        if not hits.any():
            return {"threshold": _DEFAULT_THRESHOLD}
        sites = sum(outcome["sites"] for outcome in outcomes)
        predicted = np.arange(1, len(hits) + 1)
        f1 = 2 * hits.cumsum() / (sites + predicted)
        return {"threshold": float(scores[np.argmax(f1)])}

    def _encode(self, crop: Crop) -> np.ndarray:
        return heatmap.encode(crop.sites_px, len(crop.pixels), self.job.sigma_mm / self.job.view.pixel_mm)

    def _detect(self, network: nn.Module, windows: list[Window]) -> tuple[list[np.ndarray], float]:
        side_px = POINT_BOX_MM / PIXEL_MM
        found = find_points(network, windows, twice=self.job.looks_twice)
        return [_as_squares(points, side_px) for points in found], side_px


class IRDLearner(_SliceLearner):
    """Trains IRD, which finds the regions where teeth are missing as boxes."""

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
        """Choose the threshold on the score that keeps nearly all the right boxes."""
        scores, hits = _ranked(outcomes, "hits50")
        if not hits.any():
            return {"threshold": _DEFAULT_THRESHOLD}
        return {"threshold": float(np.quantile(scores[hits], 1 - _MASK_RECALL))}

    def _encode(self, crop: Crop) -> np.ndarray:
        return boxes.encode(
            crop.sites_px, crop.scales * self.job.box_mm / self.job.view.pixel_mm, len(crop.pixels)
        )

    def _detect(self, network: nn.Module, windows: list[Window]) -> tuple[list[np.ndarray], float]:
        return find_regions(network, windows), self.job.box_mm / PIXEL_MM


def _as_squares(points: np.ndarray, side_px: float) -> np.ndarray:
    """Insert a width and a height after the first two columns, which are the points' positions."""
    return np.insert(points, [2, 2], side_px, axis=1)


def _outcome(found: np.ndarray, sites_px: np.ndarray, side_px: float) -> Outcome:
    """Match one slice's (box, 5) predictions to its (site, 2) labels."""
    scores = found[:, 4]
    overlaps = box_overlaps(found[:, :4], _as_squares(sites_px, side_px))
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


def _concatenated(outcomes: list[Outcome], name: str) -> np.ndarray:
    return np.array([value for outcome in outcomes for value in outcome[name]])


def _ranked(outcomes: list[Outcome], hits: str) -> tuple[np.ndarray, np.ndarray]:
    """Return all predictions' scores, best first, and whether each is a hit of the kind `hits`."""
    scores = _concatenated(outcomes, "scores")
    order = np.argsort(-scores, kind="stable")
    return scores[order], _concatenated(outcomes, hits).astype(bool)[order]
