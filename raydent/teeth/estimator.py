"""Poses from a network: several looks at each crown, each from a better frame than the last.

Every starting frame comes from the crowns themselves, so the answer moves with the scan.
In an arch a tooth's number only helps to refine its pose, so a wrong one cannot flip it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from raydent.teeth import numbering
from raydent.teeth.frames import (
    along_arch,
    angle_deg,
    is_closed,
    mean_rotation,
    neighbour_votes,
    own_frames,
    principal_frames,
    without_base,
)
from raydent.teeth.job import TPNetJob
from raydent.teeth.sampling import spread_out, turn

_SPINS = Rotation.from_rotvec(np.outer([90, 180, 270, 0], [0, 0, 1]), degrees=True).as_matrix()
_MIRROR = np.array([-1.0, 1.0, 1.0])
_POINTS_A_PASS = 8192


@dataclass(frozen=True)
class Estimates:
    rotations: np.ndarray
    """(crowns, 3, 3), tooth to scan."""
    origins: np.ndarray
    """(crowns, 3) millimetres from each crown's centre."""
    doubts: np.ndarray
    """(crowns, n) signs of error, which calibration turns into degrees."""
    off_arch_deg: np.ndarray
    """The angle to the pose that the neighbours suggest; 0 with no neighbours."""


class _Looks(NamedTuple):
    """Arrays of shape (looks, crowns, ...)."""

    rotations: np.ndarray
    origins: np.ndarray
    errors_deg: np.ndarray


class Estimator:
    def __init__(self, network: torch.nn.Module, job: TPNetJob) -> None:
        self.network = network
        self.job = job
        self.device = next(network.parameters()).device

    def __call__(
        self, points: np.ndarray, centres: np.ndarray | None, fdis: Sequence[int | None]
    ) -> Estimates:
        """`points` is (crowns, pool, 6). With their `centres` the crowns are one arch; without, unrelated."""
        numbers = np.array([fdi or 0 for fdi in fdis]) * self.job.uses_numbers
        if self.job.model.refines and (closed := is_closed(points)).any():
            points = points.copy()
            points[closed] = self._opened(points[closed], numbers[closed])
        first = self._look(points, own_frames(points)[None], 0 * numbers, guessed=False, seed=0)
        if not self.job.model.refines:
            count = len(points)
            return Estimates(first.rotations[0], first.origins[0], np.ones((count, 1)), np.zeros(count))

        votes = (
            np.zeros((len(points),) * 2)
            if centres is None
            else neighbour_votes(centres, first.rotations[0], _trust(first.errors_deg[0]))
        )
        guess = mean_rotation(first.rotations[0][:, None], votes + np.diag(_trust(first.errors_deg[0])))
        dissent_deg, alone = np.zeros(len(points)), votes.sum(1) == 0
        if centres is not None:
            guess[~alone] = along_arch(guess, centres, votes > 0)[~alone]
        if alone.any():
            guess[alone], dissent_deg[alone] = self._from_four_sides(
                points[alone], guess[alone], numbers[alone]
            )

        closer = self._look(points, guess[None], numbers, guessed=True, seed=5)
        last = self._look(points, closer.rotations.repeat(2, axis=0), numbers, guessed=True, seed=6)
        rotations = mean_rotation(last.rotations, np.ones((len(points), 2)))
        spread_deg = angle_deg(np.concatenate([closer.rotations, last.rotations]), rotations).mean(0)
        doubts = np.stack([np.ones(len(points)), last.errors_deg.mean(0), spread_deg, dissent_deg], 1)
        off_arch_deg = np.where(alone, 0, angle_deg(mean_rotation(rotations[:, None], votes), rotations))
        return Estimates(rotations, last.origins.mean(0), doubts, off_arch_deg)

    def _from_four_sides(
        self, points: np.ndarray, frames: np.ndarray, fdis: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """With nothing to say where the cheek is, the looks vote. Also returns how much they dissent, in degrees."""
        sides = self._look(points, frames @ _SPINS[:, None], fdis, guessed=False, seed=1)
        guess = mean_rotation(sides.rotations, _trust(sides.errors_deg).T)
        return guess, (angle_deg(sides.rotations, guess) + sides.errors_deg).mean(0) / 2

    def _opened(self, points: np.ndarray, fdis: np.ndarray) -> np.ndarray:
        """Closed crowns less their bases, which every program draws in its own way.

        Each of six sides is cut off in turn. The base is the one that leaves the most convincing crown.
        """
        answers, doubts = [], []
        for frames in principal_frames(points):
            guess, dissent_deg = self._from_four_sides(without_base(points, frames), frames, fdis)
            closer = self._look(without_base(points, guess), guess[None], fdis, guessed=True, seed=0)
            answers.append(closer.rotations[0])
            doubts.append(2 * dissent_deg + 5 * closer.errors_deg[0] + angle_deg(closer.rotations[0], guess))
        return without_base(points, np.array(answers)[np.argmin(doubts, axis=0), np.arange(len(points))])

    @torch.inference_mode()
    def _look(
        self, points: np.ndarray, frames: np.ndarray, fdis: np.ndarray, *, guessed: bool, seed: int
    ) -> _Looks:
        """Predict from (looks, crowns, 3, 3) frames. Each look has its own points. `fdis` is 0 where unknown."""
        looks, crowns = frames.shape[:2]
        clouds = np.stack(
            [spread_out(pool, self.job.model.points, seed + look) for look in range(looks) for pool in points]
        )
        middles = clouds[..., :3].mean(1)
        clouds[..., :3] -= middles[:, None]
        kinds = np.array([numbering.kind(fdi) for fdi in fdis] * looks)
        # A numbered tooth is shown from its one known side; any other from each in turn.
        by_number = [numbering.x_is_distal(fdi) for fdi in fdis] * looks
        mirrored = self.job.augment.mirror & np.where(
            kinds > 0, by_number, np.arange(looks).repeat(crowns) % 2 == 1
        )
        signs = np.where(mirrored[:, None, None], _MIRROR, 1.0)
        frames = frames.reshape(-1, 3, 3) * signs

        inputs = turn(clouds, frames), np.full(len(frames), guessed, np.float32), kinds
        at_once = max(1, _POINTS_A_PASS // self.job.model.points)
        batches = zip(
            *(torch.from_numpy(each).to(self.device).split(at_once) for each in inputs), strict=True
        )
        parts = [self.network(*batch) for batch in batches]
        rotations, origins, log_errors = (
            np.zeros(len(frames)) if outputs[0] is None else torch.cat(outputs).cpu().numpy()
            for outputs in zip(*parts, strict=True)
        )
        return _Looks(
            (frames @ rotations * signs).reshape(looks, crowns, 3, 3),
            ((frames @ origins[..., None])[..., 0] + middles).reshape(looks, crowns, 3),
            np.degrees(np.exp(log_errors.clip(-6, 1))).reshape(looks, crowns),
        )


def _trust(errors_deg: np.ndarray) -> np.ndarray:
    # The floor keeps one sure but wrong look from outvoting the rest.
    return 1 / (errors_deg + 10)
