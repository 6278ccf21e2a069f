"""Training crowns, varied as patients, scanners and segmenters vary them, and turned as inference meets them."""

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from raydent.teeth import numbering
from raydent.teeth.job import Augmentation, TPNetJob
from raydent.teeth.samples import Samples
from raydent.teeth.sampling import spread_out, turn
from raydent.teeth.tpnet.network import KINDS
from raydent.training.protocol import Batch

_RIM_SECTORS = 16
_DOWN = np.array([0.0, 0.0, -1.0])


def training_batch(samples: Samples, job: TPNetJob, rng: np.random.Generator) -> Batch:
    in_tooth_frame = turn(samples.points, samples.rotations)
    in_tooth_frame[..., :3] += (samples.centres - samples.origins)[:, None] @ samples.rotations
    kinds, mirrored = _told(samples.fdis, job, rng)
    in_tooth_frame[mirrored] *= np.array([-1, 1, 1, -1, 1, 1], np.float32)
    varied = [_vary(points, job.augment, rng) for points in in_tooth_frame]
    points = np.stack([spread_out(cloud, job.model.points, rng.integers(len(cloud))) for cloud in varied])
    points[..., 3:] += job.augment.normal_noise * rng.standard_normal(points[..., 3:].shape, np.float32)
    points[..., 3:] /= np.linalg.norm(points[..., 3:], axis=2, keepdims=True) + 1e-9
    centres = points[..., :3].mean(1, keepdims=True)
    points[..., :3] -= centres

    frames, guessed = _input_frames(len(points), job.model.refines, rng)
    arrays = {
        "points": turn(points, frames),
        "guessed": guessed,
        "rotation": frames.mT,
        "origin": (-centres @ frames)[:, 0],
    }
    batch = {name: torch.tensor(array, dtype=torch.float32) for name, array in arrays.items()}
    return batch | {"kinds": torch.tensor(kinds)}


def _told(fdis: list[int | None], job: TPNetJob, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The kind that the network is told for each crown, with segmenters' mistakes, and whether it is mirrored."""
    count = len(fdis)
    kinds = np.array([numbering.kind(fdi) for fdi in fdis])
    kinds *= job.uses_numbers & (rng.random(count) < job.augment.numbered_share)
    mistake = rng.random(count)
    next_door = np.clip(kinds + rng.choice([-1, 1], count), 1, KINDS - 1)
    wrong = np.where(mistake < 0.02, rng.integers(1, KINDS, count), next_door)
    kinds = np.where((kinds > 0) & (mistake < 0.07), wrong, kinds)
    by_number = np.array([numbering.x_is_distal(fdi) for fdi in fdis]) ^ (mistake > 0.98)
    return kinds, job.augment.mirror & np.where(kinds > 0, by_number, rng.random(count) < 0.5)


def _input_frames(count: int, refines: bool, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Frames in tooth coordinates, like those that `estimator` starts from, and which are fair guesses."""
    arbitrary = Rotation.random(count, rng=rng).as_matrix()
    if not refines:
        return arbitrary, np.zeros(count)
    draw = rng.random(count)
    guessed, upright = draw < 0.62, draw < 0.9
    # A few guesses are poor, so that a tooth that really is rotated in its arch is not forced into line.
    spread_deg = rng.choice([3, 8, 16, 35], count, p=[0.25, 0.35, 0.32, 0.08])
    tilt = Rotation.from_rotvec(rng.standard_normal((count, 3)) * spread_deg[:, None], degrees=True)
    # The line of an arch says less about a tooth's turn on its long axis than about its tilt.
    spin_rad = np.where(guessed, rng.normal(0, np.radians(10), count), rng.uniform(0, 2 * np.pi, count))
    spin = Rotation.from_rotvec(np.outer(spin_rad, _DOWN))
    return np.where(upright[:, None, None], (tilt * spin).as_matrix(), arbitrary), guessed


def _vary(points: np.ndarray, settings: Augmentation, rng: np.random.Generator) -> np.ndarray:
    """Each change is made in the tooth's frame, and leaves its pose as it was."""
    if rng.random() < settings.margin_share:
        points = _cut_margin(points, rng) if rng.random() < 0.5 else _draw_out_margin(points, rng)
    if rng.random() < settings.closed_share:
        points = _close(points, rng)
    if rng.random() < settings.bracket_share:
        points = _add_bracket(points, rng)
    scale = np.exp(settings.stretch * (rng.standard_normal(3) + rng.standard_normal()) / np.sqrt(2))
    return (points * np.concatenate([scale, 1 / scale])).astype(np.float32)


def _azimuths(points: np.ndarray) -> np.ndarray:
    """Each point's direction round the crown's middle, in sectors."""
    x, y = (points[:, :2] - points[:, :2].mean(0)).T
    return (np.arctan2(y, x) / (2 * np.pi) % 1) * _RIM_SECTORS


def _rim(points: np.ndarray, at: np.ndarray) -> np.ndarray:
    """The crown's margin at the azimuths `at`, drawn through the lowest point of each sector."""
    azimuths = _azimuths(points)
    upwards = np.argsort(points[:, 2])
    lowest = upwards[np.unique(azimuths[upwards].astype(int), return_index=True)[1]]
    return np.stack(
        [np.interp(at, azimuths[lowest], points[lowest, axis], period=_RIM_SECTORS) for axis in range(3)], 1
    )


def _cut_margin(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    above_rim = points[:, 2] - _rim(points, _azimuths(points))[:, 2]
    return points[above_rim >= min(rng.uniform(0.3, 1.5), np.quantile(above_rim, 0.3))]


def _draw_out_margin(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    count = len(points) // 6
    rim = _rim(points, rng.uniform(0, _RIM_SECTORS, count))
    outward = _unit((rim - rim.mean(0)) * [1, 1, 0])
    flare = rng.uniform(-0.3, 1.0)  # from a narrowing neck to a shelf of gum
    along, normals = (
        _DOWN * np.cos(flare) + outward * np.sin(flare),
        outward * np.cos(flare) - _DOWN * np.sin(flare),
    )
    skirt = rim + along * rng.uniform(0, rng.uniform(0.4, 1.6), (count, 1))
    return np.concatenate([points, np.hstack([skirt, normals])])


def _close(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Cap the margin with a surface from flat to domed, either across it or below walls drawn down from it."""
    count = len(points) // 2
    at = rng.uniform(0, _RIM_SECTORS, count)
    rim, ahead, behind = _rim(points, np.concatenate([at, at + 0.7, at - 0.7])).reshape(3, count, 3)
    middle = rim.mean(0)
    floor = rim[:, 2].min()
    walled = rng.uniform(0, 1) * (rng.random() < 0.6)
    base = rim + _DOWN * walled * (rim[:, 2:] - floor)
    walls = np.hstack([rim + rng.random((count, 1)) * (base - rim), _unit(np.cross(_DOWN, ahead - behind))])

    apex = np.array([*middle[:2], base[:, 2].mean()])
    depth, radius = rng.uniform(-0.5, 2.5), np.sqrt(rng.random((count, 1)))
    cap = apex + radius * (base - apex) + _DOWN * depth * (1 - radius**2)
    around = (ahead - behind) * [1, 1, 1 - walled]
    normals = _unit(np.cross(around, base - apex - _DOWN * 2 * depth * radius))
    return np.concatenate([points, np.hstack([cap, normals]), walls[: int(walled * count / 2)]])


def _add_bracket(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    height = rng.uniform(0.35, 0.65) * points[:, 2].min()
    reach = np.abs(points[:, [0, 2]] - [rng.normal(0, 0.5), height]).max(1) / rng.uniform(1.0, 2.0)
    raised = points.copy()
    raised[:, 1] += (points[:, 4] > 0.2) * rng.uniform(0.6, 2.0) * np.clip(4 * (1 - reach), 0, 1)
    sides = (points[:, 4] > 0.2) & (reach > 0.75) & (reach < 1)
    raised[sides, 3:] = _unit((points[sides, :3] - [0, 0, height]) * [1, 0, 1] + [0, 0.3, 0])
    return raised


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9)
