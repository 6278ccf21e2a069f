"""The segmenter as the training loop sees it."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa
from torch import Tensor, nn

from raydent.teeth.segmentation.inference.confidence import Calibration, CheckedArch, CheckedTooth
from raydent.teeth.segmentation.inference.segmenter import FoundTooth, segment
from raydent.teeth.segmentation.network import SegmenterNetworks
from raydent.teeth.segmentation.preprocess import preprocess
from raydent.teeth.segmentation.review.metrics import Comparison, Match, compare, summarise
from raydent.teeth.segmentation.slots import FDI_OF_SLOT
from raydent.teeth.segmentation.training import dataset_rows, scanning
from raydent.teeth.segmentation.training.batches import training_batch
from raydent.teeth.segmentation.training.dataset_rows import UNKNOWN, LabelledArch
from raydent.teeth.segmentation.training.job import PRESETS, SegmenterJob
from raydent.teeth.segmentation.training.loss import segmenter_loss
from raydent.training.protocol import Batch, Outcome


class SegmenterLearner:
    job_type = SegmenterJob
    presets = PRESETS
    samples = "arches"
    objective = "error"

    def __init__(self, job: SegmenterJob) -> None:
        self.job = job

    def build(self) -> nn.Module:
        return SegmenterNetworks(self.job.model)

    def augment(self, rows: pa.Table, rng: np.random.Generator) -> Batch:
        return training_batch(dataset_rows.decode(rows), self.job.augment, rng)

    def loss(self, network: nn.Module, batch: Batch) -> Tensor:
        return segmenter_loss(network(batch), batch, self.job.loss)

    def validate(self, network: Any, rows: pa.Table) -> list[Outcome]:
        """Segment each arch as `annotate` would: as it is, on a base, and cut to a half."""
        outcomes = []
        for arch in dataset_rows.decode(rows):
            # Seeded by the arch, so that it is cut alike in every epoch and on every worker.
            rng = np.random.default_rng(len(arch.vertices))
            forms = {"whole": arch, "based": scanning.on_base(arch, rng), "half": scanning.halved(arch, rng)}
            outcomes.append({name: _checked(network, form) for name, form in forms.items()})
        return outcomes

    def metrics(self, outcomes: list[Outcome]) -> dict[str, float]:
        figures = summarise([_comparison(outcome["whole"]) for outcome in outcomes])
        for form in ("based", "half"):
            own = summarise([_comparison(outcome[form]) for outcome in outcomes])
            figures |= {f"{form}_iou": own["iou"], f"{form}_numbered": own["numbered"]}
        # One figure for both the margins and the numbers.
        return {"error": (1 - figures["iou"]) + (1 - figures["numbered"]), **figures}

    def calibrate(self, outcomes: list[Outcome]) -> dict[str, Any]:
        arches = []
        for outcome in outcomes:
            for form, checked in outcome.items():
                comparison = _comparison(checked)
                ious = {match.predicted_fdi: match.iou for match in comparison.matches if match.is_found}
                found = [FoundTooth(**tooth) for tooth in checked["teeth"]]
                teeth = [
                    CheckedTooth(tooth, ious[FDI_OF_SLOT[tooth.slot]])
                    for tooth in found
                    if FDI_OF_SLOT[tooth.slot] in ious
                ]
                arches.append(CheckedArch(teeth, is_right=comparison.is_whole, is_uncut=form != "half"))
        return Calibration.fit(arches).model_dump()


def _checked(networks: SegmenterNetworks, arch: LabelledArch) -> dict[str, Any]:
    scan = preprocess(arch.vertices, arch.faces)
    answer = segment(networks, scan)
    areas = arch.triangles().areas * (arch.slots != UNKNOWN)
    matches, reported, false = compare(arch.face_fdis(), answer.face_fdis[scan.face_of_original], areas)
    if not arch.is_numbered:  # any number will do
        matches = [match._replace(fdi=match.predicted_fdi) for match in matches]
    return {
        "matches": [list(match) for match in matches],
        "reported": reported,
        "false": false,
        "teeth": [asdict(tooth) for tooth in answer.teeth],
    }


def _comparison(checked: dict[str, Any]) -> Comparison:
    return Comparison([Match(*match) for match in checked["matches"]], checked["reported"], checked["false"])
