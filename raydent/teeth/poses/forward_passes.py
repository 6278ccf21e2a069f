"""One pass of either network over some of a scan's crowns, with NumPy arrays in and out."""

from typing import NamedTuple

import numpy as np
import torch

from raydent.teeth.crowns.sampling import spread_out, turn
from raydent.teeth.poses.networks import PoseNetworks

_POINTS_A_PASS = 8192


class Poses(NamedTuple):
    """Arrays of shape (tries, crowns, ...). `Refinement` explains the verdicts, which are 0 before any."""

    rotations: np.ndarray
    origins: np.ndarray
    right_way: np.ndarray
    log_errors: np.ndarray
    as_told: np.ndarray
    identities: np.ndarray

    def pick(self, tries: np.ndarray) -> "Poses":
        """By (..., crowns) numbers of tries."""
        return Poses(*(field[tries, np.arange(tries.shape[-1])] for field in self))


class Looker:
    def __init__(self, networks: PoseNetworks, pools: np.ndarray, points: int) -> None:
        """`pools` is (crowns, n, 6). Each `cloud` is another choice of `points` from every pool."""
        self.networks, self.pools, self.points = networks, pools, points
        self.device = next(networks.parameters()).device
        self._clouds: dict[int, np.ndarray] = {}

    def first(self, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """TP-Net's rotations and origins, seen from (crowns, 3, 3) frames."""
        clouds = self._cloud(0).copy()
        middles = clouds[..., :3].mean(1)
        clouds[..., :3] -= middles[:, None]
        rotations, origins = self._run(self.networks.tpnet, turn(clouds, frames))
        return frames @ rotations, (frames @ origins[..., None])[..., 0] + middles

    def refine(
        self,
        crowns: np.ndarray,
        rotations: np.ndarray,
        origins: np.ndarray,
        told: np.ndarray,
        *,
        steps: int,
        clouds: int | np.ndarray = 0,
    ) -> Poses:
        """From (tries, crowns, ...) poses of the crowns with these indices. `clouds` may differ by try."""
        shape = rotations.shape[:2]
        points = np.concatenate([self._cloud(cloud)[crowns] for cloud in np.broadcast_to(clouds, shape[0])])
        told = np.broadcast_to(told, shape).flatten()
        rotations, origins = rotations.reshape(-1, 3, 3).astype("f4"), origins.reshape(-1, 3).astype("f4")
        for _ in range(steps):
            rotations, origins, _, *verdicts = self._run(
                self.networks.refiner, points, rotations, origins, told, np.zeros(len(told), bool)
            )
        fields = (rotations, origins, *verdicts)
        return Poses._make(field.astype(float).reshape(*shape, *field.shape[1:]) for field in fields)

    def _cloud(self, number: int) -> np.ndarray:
        if number not in self._clouds:
            self._clouds[number] = np.stack([spread_out(pool, self.points, number) for pool in self.pools])
        return self._clouds[number]

    @torch.inference_mode()
    def _run(self, network: torch.nn.Module | None, *inputs: np.ndarray) -> list[np.ndarray]:
        assert network is not None
        at_once = max(1, _POINTS_A_PASS // self.points)
        batches = zip(
            *(torch.from_numpy(each).to(self.device).split(at_once) for each in inputs), strict=True
        )
        answers = zip(*(network(*batch) for batch in batches), strict=True)
        return [torch.cat(parts).cpu().numpy() for parts in answers]
