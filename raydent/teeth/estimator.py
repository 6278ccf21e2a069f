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
from raydent.teeth.job import TPNetJob
from raydent.teeth.sampling import spread_out, turn

_SPINS = Rotation.from_rotvec(np.outer([90, 180, 270, 0], [0, 0, 1]), degrees=True).as_matrix()
_MIRROR = np.array([-1.0, 1.0, 1.0])
_NEIGHBOUR_REACH_MM = 14.0
_TANGENT_REACH_MM = 9.0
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
        first = self._look(points, own_frames(points)[None], 0 * numbers, guessed=False, seed=0)
        if not self.job.model.refines:
            count = len(points)
            return Estimates(first.rotations[0], first.origins[0], np.ones((count, 1)), np.zeros(count))

        votes = np.zeros((len(points),) * 2) if centres is None else _votes(centres, first)
        guess = _mean_rotation(first.rotations[0][:, None], votes + np.diag(_trust(first.errors_deg[0])))
        dissent_deg, alone = np.zeros(len(points)), votes.sum(1) == 0
        if centres is not None:
            guess[~alone] = _along_arch(guess, centres, votes > 0)[~alone]
        if alone.any():
            # With no neighbour to say where the cheek is, look from four sides and let those vote.
            sides = self._look(
                points[alone], guess[alone] @ _SPINS[:, None], numbers[alone], guessed=False, seed=1
            )
            guess[alone] = _mean_rotation(sides.rotations, _trust(sides.errors_deg).T)
            dissent_deg[alone] = (angle_deg(sides.rotations, guess[alone]) + sides.errors_deg).mean(0) / 2

        closer = self._look(points, guess[None], numbers, guessed=True, seed=5)
        last = self._look(points, closer.rotations.repeat(2, axis=0), numbers, guessed=True, seed=6)
        rotations = _mean_rotation(last.rotations, np.ones((len(points), 2)))
        spread_deg = angle_deg(np.concatenate([closer.rotations, last.rotations]), rotations).mean(0)
        doubts = np.stack([np.ones(len(points)), last.errors_deg.mean(0), spread_deg, dissent_deg], 1)
        off_arch_deg = np.where(alone, 0, angle_deg(_mean_rotation(rotations[:, None], votes), rotations))
        return Estimates(rotations, last.origins.mean(0), doubts, off_arch_deg)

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


def own_frames(points: np.ndarray) -> np.ndarray:
    """A frame fixed to each crown: z is its mean normal, or if closed its longest axis; x is its widest."""
    positions = points[..., :3].astype(float)

    def principal(spread: np.ndarray) -> np.ndarray:
        axes = np.linalg.eigh(spread.mT @ spread).eigenvectors[..., -1]
        skews = ((spread @ axes[..., None]) ** 3).sum(1)
        return axes * np.where(skews < 0, -1, 1)

    opening = points[..., 3:].mean(1, dtype=float)
    openness = np.linalg.norm(opening, axis=1, keepdims=True)
    z = np.where(openness > 0.12, opening / np.maximum(openness, 0.12), principal(positions))
    x = principal(positions - (positions @ z[..., None]) * z[:, None])
    return np.stack([x, np.cross(z, x), z], 2)


def angle_deg(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Between (..., 3, 3) rotations."""
    chord = np.linalg.norm(first - second, axis=(-2, -1)) / 8**0.5
    return np.degrees(2 * np.arcsin(chord.clip(0, 1)))


def _trust(errors_deg: np.ndarray) -> np.ndarray:
    # The floor keeps one sure but wrong look from outvoting the rest.
    return 1 / (errors_deg + 10)


def _votes(centres: np.ndarray, first: _Looks) -> np.ndarray:
    """(crowns, voters): the say that each tooth has in another's guess. Teeth side by side have like frames."""
    offsets = centres[:, None] - centres
    distances = np.linalg.norm(offsets, axis=2)
    rises = np.abs(np.einsum("cvi,vi->cv", offsets, first.rotations[0][..., 2]))
    beside = (rises < 0.6 * distances) & (distances < 2 * _NEIGHBOUR_REACH_MM)  # not the opposing jaw
    votes = beside * np.exp(-0.5 * (distances / _NEIGHBOUR_REACH_MM) ** 2) * _trust(first.errors_deg[0])
    return votes * (beside.sum(1, keepdims=True) >= 2)


def _along_arch(frames: np.ndarray, centres: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """The frames, turned about their z until x follows the line of the neighbouring crowns."""
    x, _, z = frames.transpose(2, 0, 1)
    offsets = centres - centres[:, None]
    offsets -= (offsets @ z[..., None]) * z[:, None]
    weights = (neighbours | np.eye(len(centres), dtype=bool)) * np.exp(
        -0.5 * (offsets**2).sum(2) / _TANGENT_REACH_MM**2
    )
    offsets -= weights[:, None] @ offsets / weights.sum(1)[:, None, None]
    tangents = np.linalg.eigh(offsets.mT @ (weights[..., None] * offsets)).eigenvectors[..., -1]

    # An arch is convex, so the cheek is on the side away from its middle. Only a straight run leaves that open.
    from_middle = centres - centres.mean(0)
    outward_mm = (np.cross(z, tangents) * from_middle).sum(1)
    is_clear = np.abs(outward_mm) > np.maximum(4, 0.35 * np.linalg.norm(from_middle, axis=1))
    tangents[np.where(is_clear, outward_mm, (tangents * x).sum(1)) < 0] *= -1
    return np.stack([tangents, np.cross(z, tangents), z], 2)


def _mean_rotation(rotations: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The rotation nearest each crown's weighted sum of (voters, crowns or 1, 3, 3), by (crowns, voters) weights."""
    left, _, right = np.linalg.svd((rotations * weights.T[..., None, None]).sum(0))
    left[..., 2] *= np.linalg.det(left @ right)[:, None]
    return left @ right
