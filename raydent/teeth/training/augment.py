"""A batch of training crowns, turned as inference meets them, with the rough poses that the refiner starts from."""

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from raydent.teeth.crowns.sampling import farthest_points, in_frames
from raydent.teeth.numbering import KINDS, identity
from raydent.teeth.training.dataset_rows import Samples
from raydent.teeth.training.job import TPNetJob
from raydent.teeth.training.variation import roughen, vary
from raydent.training.protocol import Batch

_NUMBERED_SHARE = 0.5  # of crowns whose tooth ID is given, since the refiner must work with and without one
_MISNUMBERED_SHARE = 0.12  # of those; the best segmenters misnumber 7%
_MISTAKE_SHARES = (0.5, 0.25, 0.25)  # the adjacent tooth, the contralateral tooth, any tooth
_MIRROR_X = np.array([-1, 1, 1, -1, 1, 1], np.float32)
_TILT_DEG = 11  # standard deviation about each axis: an open crown's mean normal is only near its long axis

# A rough pose is either near the truth, as in an arch or on a second pass, or random, as in a search.
_RANDOM_SHARE_IF_NUMBERED = 0.25
_RANDOM_SHARE_IF_UNNUMBERED = 0.55  # crowns with no number tend to come alone, and so to be searched
_RANDOM_UPRIGHT_SHARE = 0.82  # the rest are like the starts of a closed crown
_RANDOM_SPREAD_DEG = 15  # only sets how far off a random pose's origin is
_NEAR_SPREADS_DEG = (2, 4, 7, 12)
_SPREAD_BY_AXIS = (1, 1, 1.5)  # the spin about the long axis is the hardest to guess
_ORIGIN_SPREAD_MM = 0.1
_ORIGIN_SPREAD_MM_PER_DEG = 0.05


def training_batch(samples: Samples, job: TPNetJob, rng: np.random.Generator) -> Batch:
    """Vary each crown, sample its points, centre them and turn them at random. The pose moves with the points.

    Returns:
        points: (crowns, points, 6) millimetres from their mean, then unit normals.
        rotation, origin: (crowns, 3, 3) and (crowns, 3), the true pose in the points' frame.
        rough_rotation, rough_origin: A pose for the refiner to start from.
        true_ids, given_ids: (crowns,) tooth IDs. A given one may be wrong, or 0 for unknown.
        mirrored: (crowns,) whether the crown was mirrored into its contralateral tooth.
    """
    count = len(samples.points)
    in_tooth_frame = in_frames(samples.points, samples.rotations)
    in_tooth_frame[..., :3] += (samples.centres - samples.origins)[:, None] @ samples.rotations
    mirrored = job.augment.mirror & (rng.random(count) < 0.5)
    in_tooth_frame[mirrored] *= _MIRROR_X
    varied = [vary(points, job.augment, rng) for points in in_tooth_frame]
    points = np.stack([farthest_points(pool, job.model.points, rng.integers(len(pool))) for pool in varied])
    points = roughen(points, job.augment, rng)
    centres = points[..., :3].mean(1, keepdims=True)
    points[..., :3] -= centres

    frames = _random_frames(count, job.augment.upright_share, rng)
    true_ids = np.array([identity(fdi) for fdi in samples.fdis])
    true_ids = np.where(mirrored, _contralateral(true_ids), true_ids)
    given_ids = _with_mistakes(true_ids, rng) * (rng.random(count) < _NUMBERED_SHARE)
    rough_rotations, rough_origins = _rough_poses(centres[:, 0], given_ids > 0, rng)
    geometry = {
        "points": in_frames(points, frames),
        "rotation": frames.mT,
        "origin": (-centres @ frames)[:, 0],
        "rough_rotation": frames.mT @ rough_rotations,
        "rough_origin": ((rough_origins[:, None] - centres) @ frames)[:, 0],
    }
    batch = {name: torch.tensor(array, dtype=torch.float32) for name, array in geometry.items()}
    labels = {"true_ids": true_ids, "given_ids": given_ids, "mirrored": mirrored}
    return batch | {name: torch.tensor(array) for name, array in labels.items()}


def _contralateral(ids: np.ndarray) -> np.ndarray:
    """Return the ID of the same tooth on the other side of the mouth. An unknown tooth stays 0."""
    return np.where(ids > 0, (ids + KINDS - 1) % (2 * KINDS) + 1, 0)


def _with_mistakes(ids: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Replace some tooth IDs with the wrong ones that a segmenter might give."""
    count = len(ids)
    adjacent = np.clip(ids + rng.choice([-1, 1], count), 1, 2 * KINDS)
    mistakes = [adjacent, _contralateral(ids), rng.integers(1, 2 * KINDS + 1, count)]
    wrong = np.choose(rng.choice(len(mistakes), count, p=_MISTAKE_SHARES), mistakes)
    return np.where((ids > 0) & (rng.random(count) < _MISNUMBERED_SHARE), wrong, ids)


def _random_frames(count: int, upright_share: float, rng: np.random.Generator) -> np.ndarray:
    """Return (count, 3, 3) frames in tooth coordinates. An upright one has any spin, but its z near the tooth's."""
    tilt = Rotation.from_rotvec(rng.normal(0, _TILT_DEG, (count, 3)), degrees=True)
    spin = Rotation.from_rotvec(np.outer(rng.uniform(0, 2 * np.pi, count), [0, 0, 1]))
    is_upright = rng.random((count, 1, 1)) < upright_share
    return np.where(is_upright, (tilt * spin).as_matrix(), Rotation.random(count, rng=rng).as_matrix())


def _rough_poses(
    centres: np.ndarray, is_numbered: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return rotations and origins in tooth coordinates: the true pose, turned about its crown's centre."""
    count = len(centres)
    random_shares = np.where(is_numbered, _RANDOM_SHARE_IF_NUMBERED, _RANDOM_SHARE_IF_UNNUMBERED)
    is_random = rng.random((count, 1)) < random_shares[:, None]
    spread_deg = np.where(is_random, _RANDOM_SPREAD_DEG, rng.choice(_NEAR_SPREADS_DEG, (count, 1)))
    near = Rotation.from_rotvec(rng.standard_normal((count, 3)) * _SPREAD_BY_AXIS * spread_deg, degrees=True)
    random = _random_frames(count, _RANDOM_UPRIGHT_SHARE, rng)
    rotations = np.where(is_random[..., None], random, near.as_matrix())
    noise_mm = rng.standard_normal((count, 3)) * (_ORIGIN_SPREAD_MM + _ORIGIN_SPREAD_MM_PER_DEG * spread_deg)
    return rotations, centres - (rotations @ centres[..., None])[..., 0] + noise_mm
