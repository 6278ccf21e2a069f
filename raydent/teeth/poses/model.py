"""A trained pose model: crowns in, rows of the `teeth` table out."""

from typing import Any

import numpy as np

from raydent.teeth.crowns.crown import Crown
from raydent.teeth.poses.confidence import Calibration
from raydent.teeth.poses.estimator import Estimator
from raydent.teeth.poses.networks import PoseNetworks
from raydent.teeth.poses.rows import to_rows
from raydent.teeth.training.job import TPNetJob
from raydent.training import folder


class PoseModel:
    """The networks and the calibration in a model's folder, loaded onto a torch device."""

    def __init__(self, url: str, *, device: str = "cpu") -> None:
        description = folder.describe(url, network="tpnet")
        job = TPNetJob(**description.job)
        network = PoseNetworks(job)
        folder.load_weights(url, network)
        self.estimator = Estimator(network.to(device).eval().requires_grad_(False), job)
        self.calibration = Calibration(**description.calibration)

    def estimate(self, crowns: list[Crown]) -> list[dict[str, Any]]:
        """Return a row of the `teeth` table for each of one scan's crowns.

        A scan is never batched with another, since that could change the last digits of its poses.
        """
        points = np.stack([crown.points for crown in crowns])
        centres = np.stack([crown.centre for crown in crowns])
        estimates = self.estimator(points, centres, [crown.fdi for crown in crowns])
        poses = to_rows(estimates.rotations, centres + estimates.origins)
        judged = self.calibration.judge(crowns, points, estimates)
        return [
            {
                "label": None if crown.label is None else str(crown.label),
                "fdi": crown.fdi,
                **pose,
                "expected_error_deg": expected_deg,
                "flags": flags,
                "reviewed": False,
            }
            for crown, pose, (expected_deg, flags) in zip(crowns, poses, judged, strict=True)
        ]
