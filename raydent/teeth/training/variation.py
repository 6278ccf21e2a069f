"""Training crowns, varied as patients, scanners and segmenters vary them.

Points are (n, 6) positions and normals in the tooth's frame, and each change leaves the pose as it was.
"""

import numpy as np

from raydent.teeth.training.job import Augmentation

_DOWN = np.array([0.0, 0.0, -1.0])
_RIM_SECTORS = 16  # enough to follow a margin's rise between the teeth, with several points in each

# Bumps are a sum of plane waves.
_WAVES = 8
_WAVE_RAD_PER_MM = 0.4  # standard deviation for each axis: wavelengths about as long as a crown is wide
_DAMPING = 1e-3  # keeps the least squares solvable for a crown that is nearly round

# Each pair is a range that values are drawn from evenly.
_CUT_MM = (0.3, 1.5)
_MOST_CUT_SHARE = 0.3  # of the points, so that a short crown survives
_EXTENSION_MM = (0.4, 1.6)
_FLARE_RAD = (-0.3, 1.0)  # from a narrowing neck to a shelf of gum
_CROWN_PER_EXTENSION = 6  # the ratio of their areas, and so of their numbers of points

_WALLED_SHARE = 0.6
_DOME_DEPTH_MM = (-0.5, 2.5)
_TANGENT_SECTORS = 0.7  # the margin's direction is measured over this distance to either side

_BRACKET_HEIGHT = (0.35, 0.65)  # as a share of the way from the origin down to the margin
_BRACKET_OFFSET_MM = 0.5  # standard deviation along the arch
_BRACKET_HALF_WIDTH_MM = (1.0, 2.0)
_BRACKET_THICKNESS_MM = (0.6, 2.0)
_BRACKET_SIDE_SHARE = 0.25  # of its half width slopes down to the enamel
_BRACKET_SIDE_LEAN = (0, 0.3, 0)  # so the normals of its sides lean towards the cheek
_BUCCAL_NORMAL = 0.2  # a point faces the cheek if its normal's y is more


def vary(points: np.ndarray, settings: Augmentation, rng: np.random.Generator) -> np.ndarray:
    """Change one crown's margin, base, bracket and proportions at random. The number of points may change."""
    if rng.random() < settings.margin_share:
        points = _cut_margin(points, rng) if rng.random() < 0.5 else _extend_margin(points, rng)
    if rng.random() < settings.closed_share:
        points = _close(points, rng)
    if rng.random() < settings.bracket_share:
        points = _add_bracket(points, rng)
    # Half of the variance is each axis's own, and half is common to all three.
    scale = np.exp(settings.stretch * (rng.standard_normal(3) + rng.standard_normal()) / np.sqrt(2))
    return (points * np.concatenate([scale, 1 / scale])).astype(np.float32)


def roughen(crowns: np.ndarray, settings: Augmentation, rng: np.random.Generator) -> np.ndarray:
    """Give (crowns, n, 6) points smooth bumps, and noise in their normals."""
    count = len(crowns)
    positions, normals = crowns[..., :3], crowns[..., 3:]
    waves = rng.normal(0, _WAVE_RAD_PER_MM, (count, 3, _WAVES))
    phases = (positions @ waves + rng.uniform(0, 2 * np.pi, (count, 1, _WAVES))).astype(np.float32)
    amplitudes = settings.bumps_mm * rng.random((count, 1, 1)) * rng.standard_normal((count, _WAVES, 1))
    heights = np.sin(phases) @ amplitudes
    slopes = (np.cos(phases) * amplitudes.mT) @ waves.mT
    # The part of the bumps that is only a shift or a turn would change the pose, so it is taken out.
    motions = np.concatenate([np.cross(positions, normals), normals], 2)
    heights -= motions @ np.linalg.solve(motions.mT @ motions + _DAMPING * np.eye(6), motions.mT @ heights)
    slopes -= normals * (slopes * normals).sum(2, keepdims=True)
    noise = 2 * settings.normal_noise * rng.random((count, 1, 1)) * rng.standard_normal(normals.shape)
    return np.concatenate(
        [positions + heights * normals, _unit(normals - slopes + noise)], 2, dtype=np.float32
    )


def _azimuths(points: np.ndarray) -> np.ndarray:
    """Return each point's direction from the crown's middle, from 0 to `_RIM_SECTORS`."""
    x, y = (points[:, :2] - points[:, :2].mean(0)).T
    return (np.arctan2(y, x) / (2 * np.pi) % 1) * _RIM_SECTORS


def _rim(points: np.ndarray, at: np.ndarray) -> np.ndarray:
    """Return (m, 3) positions on the margin at (m,) azimuths. It runs through each sector's lowest point."""
    azimuths = _azimuths(points)
    upwards = np.argsort(points[:, 2])
    _, first_in_sector = np.unique(azimuths[upwards].astype(int), return_index=True)
    lowest = upwards[first_in_sector]
    return np.stack(
        [np.interp(at, azimuths[lowest], points[lowest, axis], period=_RIM_SECTORS) for axis in range(3)], 1
    )


def _cut_margin(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Remove a band of points above the margin."""
    above_rim = points[:, 2] - _rim(points, _azimuths(points))[:, 2]
    return points[above_rim >= min(rng.uniform(*_CUT_MM), np.quantile(above_rim, _MOST_CUT_SHARE))]


def _extend_margin(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add a band of points below the margin."""
    count = len(points) // _CROWN_PER_EXTENSION
    rim = _rim(points, rng.uniform(0, _RIM_SECTORS, count))
    outward = _unit((rim - rim.mean(0)) * [1, 1, 0])
    flare = rng.uniform(*_FLARE_RAD)
    directions = _DOWN * np.cos(flare) + outward * np.sin(flare)
    normals = outward * np.cos(flare) - _DOWN * np.sin(flare)
    band = rim + directions * rng.uniform(0, rng.uniform(*_EXTENSION_MM), (count, 1))
    return np.concatenate([points, np.hstack([band, normals])])


def _close(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add a flat or domed base, either across the margin or below walls that go down from it."""
    count = len(points) // 2  # a base has about half of a crown's area
    azimuths = rng.uniform(0, _RIM_SECTORS, count)
    rim, ahead, behind = _rim(
        points, np.concatenate([azimuths, azimuths + _TANGENT_SECTORS, azimuths - _TANGENT_SECTORS])
    ).reshape(3, count, 3)
    tangents = ahead - behind

    # The walls go this share of the way down to the margin's lowest point.
    wall_share = rng.uniform(0, 1) * (rng.random() < _WALLED_SHARE)
    edge = rim + _DOWN * wall_share * (rim[:, 2:] - rim[:, 2].min())
    walls = np.hstack([rim + rng.random((count, 1)) * (edge - rim), _unit(np.cross(_DOWN, tangents))])

    middle = np.array([*rim.mean(0)[:2], edge[:, 2].mean()])
    depth = rng.uniform(*_DOME_DEPTH_MM)
    radii = np.sqrt(rng.random((count, 1)))
    base = middle + radii * (edge - middle) + _DOWN * depth * (1 - radii**2)
    normals = _unit(np.cross(tangents * [1, 1, 1 - wall_share], edge - middle - _DOWN * 2 * depth * radii))
    return np.concatenate([points, np.hstack([base, normals]), walls[: int(wall_share * count / 2)]])


def _add_bracket(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Raise a square with sloping sides from the surface that faces the cheek."""
    z = rng.uniform(*_BRACKET_HEIGHT) * points[:, 2].min()
    x = rng.normal(0, _BRACKET_OFFSET_MM)
    # 0 at the bracket's middle, and 1 at its edge.
    distances = np.abs(points[:, [0, 2]] - [x, z]).max(1) / rng.uniform(*_BRACKET_HALF_WIDTH_MM)
    is_buccal = points[:, 4] > _BUCCAL_NORMAL
    profile = np.clip((1 - distances) / _BRACKET_SIDE_SHARE, 0, 1)
    raised = points.copy()
    raised[:, 1] += is_buccal * rng.uniform(*_BRACKET_THICKNESS_MM) * profile
    on_side = is_buccal & (distances > 1 - _BRACKET_SIDE_SHARE) & (distances < 1)
    raised[on_side, 3:] = _unit((points[on_side, :3] - [0, 0, z]) * [1, 0, 1] + _BRACKET_SIDE_LEAN)
    return raised


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9)
