"""Forward passes of the pose networks over a scan's crowns, with NumPy arrays in and out."""

from typing import NamedTuple

import numpy as np
import torch

from raydent.teeth.crowns.sampling import farthest_points, in_frames
from raydent.teeth.poses.networks import PoseNetworks

_POINTS_PER_BATCH = 8192  # bounds the memory of one pass, whatever the network's number of points


class Poses(NamedTuple):
    """The refiner's outputs, as arrays of shape (tries, crowns, ...). `Refinement` explains each."""

    rotations: np.ndarray
    origins: np.ndarray
    unflipped_logits: np.ndarray
    log_errors: np.ndarray
    id_match_logits: np.ndarray
    id_logits: np.ndarray

    def pick(self, tries: np.ndarray) -> "Poses":
        """Select tries for each crown, by (..., crowns) indices."""
        return Poses(*(field[tries, np.arange(tries.shape[-1])] for field in self))


class ForwardPasses:
    """Runs the networks on one scan's crowns.

    `pools` is (crowns, n, 6). A network sees `points` of each pool's points, chosen by farthest-point sampling.
    Sample k starts from the pool's point k, so that different samples give partly independent answers.
    """

    def __init__(self, networks: PoseNetworks, pools: np.ndarray, points: int) -> None:
        self._networks = networks
        self._pools = pools
        self._points = points
        self._device = next(networks.parameters()).device
        self._samples: dict[int, np.ndarray] = {}

    def tpnet(self, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Show TP-Net each crown in its (crowns, 3, 3) frame. Return rotations and origins in the scan's axes."""
        points = self._sample(0).copy()
        means = points[..., :3].mean(1)
        points[..., :3] -= means[:, None]
        rotations, origins = self._run(self._networks.tpnet, in_frames(points, frames))
        return frames @ rotations, (frames @ origins[..., None])[..., 0] + means

    def refine(
        self,
        crowns: np.ndarray,
        rotations: np.ndarray,
        origins: np.ndarray,
        given_ids: np.ndarray,
        *,
        steps: int,
        samples: int | np.ndarray = 0,
    ) -> Poses:
        """Run the refiner `steps` times, each from the pose that the last step gave.

        Args:
            crowns: The indices of the crowns to refine.
            rotations: (tries, crowns, 3, 3) to start from.
            origins: (tries, crowns, 3) to start from, in millimetres from each crown's centre.
            given_ids: (crowns,) or (tries, crowns) tooth IDs, 0 where unknown.
            steps: At least 1.
            samples: Which sample of points to use, for all tries or for each.
        """
        refiner = self._networks.refiner
        assert refiner is not None
        shape = rotations.shape[:2]
        points = np.concatenate([self._sample(each)[crowns] for each in np.broadcast_to(samples, shape[0])])
        given_ids = np.broadcast_to(given_ids, shape).flatten()
        mirrored = np.zeros(len(given_ids), bool)
        rotations = rotations.reshape(-1, 3, 3).astype(np.float32)
        origins = origins.reshape(-1, 3).astype(np.float32)
        for _ in range(steps):
            rotations, origins, _, *scores = self._run(
                refiner, points, rotations, origins, given_ids, mirrored
            )
        fields = (rotations, origins, *scores)
        return Poses._make(field.astype(float).reshape(*shape, *field.shape[1:]) for field in fields)

    def _sample(self, number: int) -> np.ndarray:
        if number not in self._samples:
            self._samples[number] = np.stack(
                [farthest_points(pool, self._points, number) for pool in self._pools]
            )
        return self._samples[number]

    @torch.inference_mode()
    def _run(self, network: torch.nn.Module, *inputs: np.ndarray) -> list[np.ndarray]:
        batch_size = max(1, _POINTS_PER_BATCH // self._points)
        split_inputs = [torch.from_numpy(each).to(self._device).split(batch_size) for each in inputs]
        outputs = [network(*batch) for batch in zip(*split_inputs, strict=True)]
        return [torch.cat(parts).cpu().numpy() for parts in zip(*outputs, strict=True)]
