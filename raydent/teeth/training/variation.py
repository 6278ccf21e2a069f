"""Training crowns, varied as patients, scanners and segmenters vary them.

Points are (n, 6) positions and normals in the tooth's frame, and each change leaves the pose as it was.
"""

import numpy as np

from raydent.teeth.training.job import Augmentation

_RIM_SECTORS = 16
_DOWN = np.array([0.0, 0.0, -1.0])
_WAVES, _WAVES_PER_MM = 8, 0.4


def vary(points: np.ndarray, settings: Augmentation, rng: np.random.Generator) -> np.ndarray:
    if rng.random() < settings.margin_share:
        points = _cut_margin(points, rng) if rng.random() < 0.5 else _draw_out_margin(points, rng)
    if rng.random() < settings.closed_share:
        points = _close(points, rng)
    if rng.random() < settings.bracket_share:
        points = _add_bracket(points, rng)
    scale = np.exp(settings.stretch * (rng.standard_normal(3) + rng.standard_normal()) / np.sqrt(2))
    return (points * np.concatenate([scale, 1 / scale])).astype(np.float32)


def roughen(crowns: np.ndarray, settings: Augmentation, rng: np.random.Generator) -> np.ndarray:
    """Give (crowns, n, 6) points smooth bumps, and noise in their normals."""
    positions, normals, count = crowns[..., :3], crowns[..., 3:], len(crowns)
    waves = rng.normal(0, _WAVES_PER_MM, (count, 3, _WAVES))
    phases = (positions @ waves + rng.uniform(0, 2 * np.pi, (count, 1, _WAVES))).astype(np.float32)
    sizes = settings.bumps_mm * rng.random((count, 1, 1)) * rng.standard_normal((count, _WAVES, 1))
    heights, slopes = np.sin(phases) @ sizes, (np.cos(phases) * sizes.mT) @ waves.mT
    # The part of the bumps that is only a shift or a turn would change the pose, so it is taken out.
    motions = np.concatenate([np.cross(positions, normals), normals], 2)
    heights -= motions @ np.linalg.solve(motions.mT @ motions + 1e-3 * np.eye(6), motions.mT @ heights)
    slopes -= normals * (slopes * normals).sum(2, keepdims=True)
    noise = 2 * settings.normal_noise * rng.random((count, 1, 1)) * rng.standard_normal(normals.shape)
    return np.concatenate(
        [positions + heights * normals, _unit(normals - slopes + noise)], 2, dtype=np.float32
    )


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
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9)
