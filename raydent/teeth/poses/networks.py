"""The networks of a pose model, as one module to train and to store."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from raydent.teeth.tpnet.network import Prediction, TPNet
from raydent.teeth.tpnet.refiner import Refinement, Refiner
from raydent.teeth.training.job import TPNetJob

_TRAINING_PASSES = 2  # so that the refiner also learns to start from its own answer


class RefinerPass(NamedTuple):
    """One pass of the refiner in training."""

    start_rotation: Tensor
    answer: Refinement


class PoseNetworks(nn.Module):
    """TP-Net, and the refiner if the job has one."""

    def __init__(self, job: TPNetJob) -> None:
        super().__init__()
        self.tpnet = TPNet(job.model)
        self.refiner = Refiner(job.refiner_width) if job.refiner_width else None

    def forward(self, batch: dict[str, Tensor]) -> tuple[Prediction, list[RefinerPass]]:
        """Run both networks on a `training_batch`. For inference, use `Estimator`."""
        prediction = self.tpnet(batch["points"])
        if self.refiner is None:
            return prediction, []
        passes = []
        rotation = batch["rough_rotation"]
        origin = batch["rough_origin"]
        with torch.autocast(rotation.device.type, enabled=False):
            for _ in range(_TRAINING_PASSES):
                answer = self.refiner(
                    batch["points"], rotation, origin, batch["given_ids"], batch["mirrored"]
                )
                passes.append(RefinerPass(rotation, answer))
                rotation = answer.rotation.detach()
                origin = answer.origin.detach()
        return prediction, passes
