"""TP-Net as the training loop sees it."""

from typing import Any

import numpy as np
import pyarrow as pa
from torch import Tensor, nn

from raydent.teeth.poses.confidence import Calibration, extents_mm
from raydent.teeth.poses.estimator import Estimator
from raydent.teeth.poses.frames import angle_deg
from raydent.teeth.poses.networks import PoseNetworks
from raydent.teeth.tpnet.loss import pose_loss, refiner_loss
from raydent.teeth.training import dataset_rows
from raydent.teeth.training.augment import training_batch
from raydent.teeth.training.job import PRESETS, TPNetJob
from raydent.training.protocol import Batch, Outcome

_LEVER_MM = 10.0
"""The objective is how far off a point this far down the root may be: one figure for rotation and origin."""
_FLIPPED_DEG = 45


class TPNetLearner:
    """Trains TP-Net together with its refiner."""

    job_type = TPNetJob
    presets = PRESETS
    samples = "teeth"
    objective = "displacement_mm"

    def __init__(self, job: TPNetJob) -> None:
        self.job = job
        self.pool_size = dataset_rows.pool_size(job.model.points)

    def build(self) -> nn.Module:
        return PoseNetworks(self.job)

    def augment(self, rows: pa.Table, rng: np.random.Generator) -> Batch:
        return training_batch(dataset_rows.decode(rows, points=self.pool_size), self.job, rng)

    def loss(self, network: nn.Module, batch: Batch) -> Tensor:
        prediction, steps = network(batch)
        losses = pose_loss(prediction, batch["rotation"], batch["origin"], self.job.loss)
        for start, end in steps:
            losses = losses + refiner_loss(start, end, batch, self.job.loss)
        return losses.mean()

    def validate(self, network: Any, rows: pa.Table) -> list[Outcome]:
        """Estimate each crown's pose as `annotate` would: in its arch, and also alone with no number."""
        estimator = Estimator(network, self.job)
        outcomes = []
        for _, crowns in dataset_rows.by_scan(rows, points=self.pool_size):
            in_arch = estimator(crowns.points, crowns.centres, crowns.fdis)
            alone = (
                estimator(crowns.points, None, [None] * len(crowns.fdis))
                if self.job.refiner_width
                else in_arch
            )
            columns = {
                "error_deg": angle_deg(in_arch.rotations, crowns.rotations),
                "error_alone_deg": angle_deg(alone.rotations, crowns.rotations),
                "origin_mm": np.linalg.norm(in_arch.origins + crowns.centres - crowns.origins, axis=1),
                "error_features": in_arch.error_features,
                "error_features_alone": alone.error_features,
                "extents_mm": extents_mm(crowns.points, crowns.rotations),
            }
            outcomes += pa.table({name: values.tolist() for name, values in columns.items()}).to_pylist()
        return outcomes

    def metrics(self, outcomes: list[Outcome]) -> dict[str, float]:
        error = _column(outcomes, "error_deg")
        alone = _column(outcomes, "error_alone_deg")
        origin = _column(outcomes, "origin_mm")
        return {
            "displacement_mm": float(origin.mean() + _LEVER_MM * np.radians(error.mean())),
            "geodesic_deg": float(error.mean()),
            "origin_mm": float(origin.mean()),
            "flipped_share": float((error > _FLIPPED_DEG).mean()),
            "geodesic_alone_deg": float(alone.mean()),
            "flipped_alone_share": float((alone > _FLIPPED_DEG).mean()),
        }

    def calibrate(self, outcomes: list[Outcome]) -> dict[str, Any]:
        return Calibration.fit(
            np.concatenate([_column(outcomes, "error_features"), _column(outcomes, "error_features_alone")]),
            np.concatenate([_column(outcomes, "error_deg"), _column(outcomes, "error_alone_deg")]),
            _column(outcomes, "extents_mm"),
        ).model_dump()


def _column(outcomes: list[Outcome], name: str) -> np.ndarray:
    return np.array([outcome[name] for outcome in outcomes])
