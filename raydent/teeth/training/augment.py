"""A batch of training crowns, turned as inference meets them, with the rough poses that the refiner starts from."""

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from raydent.teeth.crowns.sampling import spread_out, turn
from raydent.teeth.numbering import KINDS, identity
from raydent.teeth.training.dataset_rows import Samples
from raydent.teeth.training.job import TPNetJob
from raydent.teeth.training.variation import roughen, vary
from raydent.training.protocol import Batch

_TOLD_SHARE = 0.5
_MISNUMBERED_SHARE = 0.12


def training_batch(samples: Samples, job: TPNetJob, rng: np.random.Generator) -> Batch:
    count = len(samples.points)
    in_tooth_frame = turn(samples.points, samples.rotations)
    in_tooth_frame[..., :3] += (samples.centres - samples.origins)[:, None] @ samples.rotations
    mirrored = job.augment.mirror & (rng.random(count) < 0.5)
    in_tooth_frame[mirrored] *= np.array([-1, 1, 1, -1, 1, 1], np.float32)
    varied = [vary(points, job.augment, rng) for points in in_tooth_frame]
    points = np.stack([spread_out(cloud, job.model.points, rng.integers(len(cloud))) for cloud in varied])
    points = roughen(points, job.augment, rng)
    centres = points[..., :3].mean(1, keepdims=True)
    points[..., :3] -= centres

    frames = _lost_frames(count, job.augment.upright_share, rng)
    identities = np.array([identity(fdi) for fdi in samples.fdis])
    identities = np.where(mirrored, _fellows(identities), identities)
    told = _as_numbered(identities, rng) * (rng.random(count) < _TOLD_SHARE)
    rough_rotations, rough_origins = _rough_poses(centres[:, 0], told > 0, rng)
    arrays = {
        "points": turn(points, frames),
        "rotation": frames.mT,
        "origin": (-centres @ frames)[:, 0],
        "rough_rotation": frames.mT @ rough_rotations,
        "rough_origin": ((rough_origins[:, None] - centres) @ frames)[:, 0],
    }
    batch = {name: torch.tensor(array, dtype=torch.float32) for name, array in arrays.items()}
    facts = {"identities": identities, "told": told, "mirrored": mirrored}
    return batch | {name: torch.tensor(array) for name, array in facts.items()}


def _fellows(identities: np.ndarray) -> np.ndarray:
    return np.where(identities > 0, (identities + KINDS - 1) % (2 * KINDS) + 1, 0)


def _as_numbered(identities: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """With a segmenter's mistakes: the tooth next door, the other side, or any other."""
    count = len(identities)
    next_door = np.clip(identities + rng.choice([-1, 1], count), 1, 2 * KINDS)
    mistakes = [next_door, _fellows(identities), rng.integers(1, 2 * KINDS + 1, count)]
    wrong = np.choose(rng.choice(3, count, p=[0.5, 0.25, 0.25]), mistakes)
    return np.where((identities > 0) & (rng.random(count) < _MISNUMBERED_SHARE), wrong, identities)


def _lost_frames(count: int, upright_share: float, rng: np.random.Generator) -> np.ndarray:
    """Frames in tooth coordinates that know nothing of the cheek's side, and some not even of the long axis."""
    tilt = Rotation.from_rotvec(rng.normal(0, 11, (count, 3)), degrees=True)
    spin = Rotation.from_rotvec(np.outer(rng.uniform(0, 2 * np.pi, count), [0, 0, 1]))
    upright = rng.random((count, 1, 1)) < upright_share
    return np.where(upright, (tilt * spin).as_matrix(), Rotation.random(count, rng=rng).as_matrix())


def _rough_poses(
    centres: np.ndarray, told: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Rotations and origins in tooth coordinates: fair guesses, and the blind ones of a search."""
    count = len(centres)
    blind = rng.random((count, 1)) < np.where(told, 0.25, 0.55)[:, None]
    spread_deg = np.where(blind, 15, rng.choice([2, 4, 7, 12], (count, 1)))
    near = Rotation.from_rotvec(rng.standard_normal((count, 3)) * [1, 1, 1.5] * spread_deg, degrees=True)
    rotations = np.where(blind[..., None], _lost_frames(count, 0.82, rng), near.as_matrix())
    strays_mm = rng.standard_normal((count, 3)) * (0.1 + 0.05 * spread_deg)
    return rotations, centres - (rotations @ centres[..., None])[..., 0] + strays_mm
