"""The networks of a pose model, as one module to train and to store."""

import torch
from torch import Tensor, nn

from raydent.teeth.tpnet.network import Prediction, TPNet
from raydent.teeth.tpnet.refiner import Refinement, Refiner
from raydent.teeth.training.job import TPNetJob

Step = tuple[Tensor, Refinement]
"""The rotation that the refiner started from, and its answer."""


class PoseNetworks(nn.Module):
    def __init__(self, job: TPNetJob) -> None:
        super().__init__()
        self.tpnet = TPNet(job.model)
        self.refiner = Refiner(job.refiner_width) if job.refiner_width else None

    def forward(self, batch: dict[str, Tensor]) -> tuple[Prediction, list[Step]]:
        """A training pass. The refiner takes a second step, to learn from where its own first one ends."""
        prediction, steps = self.tpnet(batch["points"]), []
        if self.refiner is not None:
            rotation, origin = batch["rough_rotation"], batch["rough_origin"]
            with torch.autocast(rotation.device.type, enabled=False):
                for _ in range(2):
                    answer = self.refiner(batch["points"], rotation, origin, batch["told"], batch["mirrored"])
                    steps.append((rotation, answer))
                    rotation, origin = answer.rotation.detach(), answer.origin.detach()
        return prediction, steps
