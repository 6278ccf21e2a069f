"""A trained pose model: crowns in, rows of the `teeth` table out."""

from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from raydent.teeth.crowns.crown import Crown
from raydent.teeth.poses.confidence import Calibration
from raydent.teeth.poses.estimator import Estimator
from raydent.teeth.poses.networks import PoseNetworks
from raydent.teeth.training.job import TPNetJob
from raydent.training import folder


class PoseModel:
    def __init__(self, url: str, *, device: str = "cpu") -> None:
        description = folder.describe(url, network="tpnet")
        job = TPNetJob(**description.job)
        network = PoseNetworks(job)
        folder.load_weights(url, network)
        self.estimator = Estimator(network.to(device).eval().requires_grad_(False), job)
        self.calibration = Calibration(**description.calibration)

    def estimate(self, crowns: list[Crown]) -> list[dict[str, Any]]:
        """One scan's crowns. A scan is never batched with another, which could change the last digits."""
        points, centres = (
            np.stack([crown.points for crown in crowns]),
            np.stack([crown.centre for crown in crowns]),
        )
        estimates = self.estimator(points, centres, [crown.fdi for crown in crowns])
        quaternions = Rotation.from_matrix(estimates.rotations).as_quat(canonical=True, scalar_first=True)
        poses = np.hstack([quaternions, centres + estimates.origins]).tolist()
        judged = self.calibration.judge(crowns, points, estimates)
        return [
            {
                "label": None if crown.label is None else str(crown.label),
                "fdi": crown.fdi,
                **dict(zip(("qw", "qx", "qy", "qz", "x", "y", "z"), pose, strict=True)),
                "expected_error_deg": expected_deg,
                "flags": flags,
                "reviewed": False,
            }
            for crown, pose, (expected_deg, flags) in zip(crowns, poses, judged, strict=True)
        ]
