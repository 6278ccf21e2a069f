"""Everything round the teeth, in Hounsfield units: face, tongue, cheeks, air, gums and bone."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from raydent.implants.phantoms.dentition import ALONG_MM, CONTACT_DEPTH_MM, LOWER, STEP_MM, Jaw
from raydent.implants.phantoms.fields import (
    AIR_HU,
    compiled,
    cover,
    inside_ellipse,
    lerp,
    transform_point,
    value_noise,
)

_MAP_HALF_MM = 100
_GUM_MM = 2.2


class Face(NamedTuple):
    """The random sizes and densities of one head's soft tissue, air and bone."""

    lip_y_mm: float
    half_width_mm: float
    pointedness: float
    fat_hu: float
    airway_y_mm: float
    airway_half_mm: float
    tongue_y_mm: float
    tongue_top_mm: float
    mouth_air_hu: float
    air_blur: float
    bite_block_hu: float
    bite_block_half_mm: float
    cortex_hu: float
    cortex_mm: float
    ramus_thinning_mm: float
    marrow_hu: float
    trabecula_mm: float
    seed: float


class Ridge(NamedTuple):
    """A jaw's bone and the soft tissue beside it, as profiles at each of `ALONG_MM`."""

    sign: float
    nearest: np.ndarray
    """For each square millimetre of the axial plane, the nearest point of the curve."""
    curve: np.ndarray
    outward: np.ndarray
    crest_mm: np.ndarray
    base_mm: np.ndarray
    half_width_mm: np.ndarray
    offset_mm: np.ndarray
    lean: np.ndarray
    cheek_mm: np.ndarray
    tongue_mm: np.ndarray


def draw_head(
    rng: np.random.Generator,
    shape: tuple[int, ...],
    index_to_head: np.ndarray,
    jaws: tuple[Jaw, Jaw],
    dentine_hu: float,
) -> np.ndarray:
    """Return the densities of a head with no teeth, in HU, as a float32 array of (slice, row, column)."""
    face = _random_face(rng, dentine_hu)
    voxels = np.empty(shape, np.float32)
    ridges = [_random_ridge(rng, jaw) for jaw in jaws]
    _draw_face(voxels, index_to_head, face)
    for ridge in ridges:
        _draw_jaw(voxels, index_to_head, face, ridge)
    return voxels


def _random_face(rng: np.random.Generator, dentine_hu: float) -> Face:
    return Face(
        lip_y_mm=rng.uniform(-42, -33),
        half_width_mm=rng.uniform(52, 72),
        pointedness=rng.uniform(0.45, 0.8),
        fat_hu=rng.uniform(20, 130),
        airway_y_mm=rng.uniform(42, 56),
        airway_half_mm=rng.uniform(6, 18),
        tongue_y_mm=rng.choice([-40, rng.uniform(-20, -8), rng.uniform(-12, 15)]),
        tongue_top_mm=rng.choice([30, rng.uniform(-4, 12)]),
        mouth_air_hu=rng.uniform(-1000, -450),
        air_blur=rng.choice([1, 2, 6]),
        bite_block_hu=rng.uniform(-500, 400),
        bite_block_half_mm=rng.uniform(6, 14) * (rng.random() < 0.3),
        cortex_hu=dentine_hu * rng.uniform(0.7, 1.15),
        cortex_mm=rng.uniform(0.9, 2.2),
        ramus_thinning_mm=rng.uniform(0.5, 3.5),
        marrow_hu=rng.uniform(180, 650),
        trabecula_mm=rng.uniform(0.6, 1.2),
        seed=rng.uniform(0, 32),
    )


def _smooth_noise(rng: np.random.Generator, length_mm: float) -> np.ndarray:
    """Draw a smooth random profile along the arch, with a standard deviation of 1."""
    profile = ndimage.gaussian_filter1d(rng.standard_normal(len(ALONG_MM)), length_mm / STEP_MM, mode="wrap")
    return profile / profile.std()


def _random_ridge(rng: np.random.Generator, jaw: Jaw) -> Ridge:
    along = [place.along_mm for place in jaw.places]
    _, thickness, crown, _, torque, _ = np.transpose([place.build for place in jaw.places])

    def profile(values: np.ndarray | list[float]) -> np.ndarray:
        return ndimage.gaussian_filter1d(np.interp(ALONG_MM, along, values), 2 / STEP_MM)

    lost = np.array([not place.present for place in jaw.places])
    crest = profile(crown + lost * rng.uniform(-1, 4, len(lost))) + rng.uniform(0.5, 3)
    half_width = profile(thickness / 2 - lost * rng.uniform(0, 2, len(lost))) + rng.uniform(0.2, 1.5)
    behind = np.abs(ALONG_MM) - np.where(ALONG_MM > 0, max(along[-1], 52), max(-along[0], 52))
    lean = np.tan(np.radians(profile(torque)))
    offset = np.zeros_like(crest)
    if jaw.sign == LOWER:
        # Behind the last molar the mandible swings outwards and rises, as the ramus.
        ramus = behind - rng.uniform(1, 9)
        crest -= np.clip(ramus * rng.uniform(1.2, 5), 0, 60)
        offset = np.interp(ramus, [-14, 4, 35], [0, rng.uniform(1, 7), rng.uniform(4, 12)])
        half_width += np.interp(ramus, [-20, 0, 14, 30, 36], [0, rng.uniform(0, 2), -2, -3.5, -12])
        lean *= np.interp(ramus, [-5, 10], [1, -0.2])
        base = np.full_like(crest, rng.uniform(34, 43))
    else:
        half_width -= np.clip(behind - rng.uniform(5, 10), 0, None) ** 2 / 6
        base = np.full_like(crest, rng.uniform(24, 32))

    # Cheek and tongue rest against the teeth or stand off them, and may bulge into a gap until they meet.
    bulge = profile(lost * rng.choice([0, 3, 9], p=[0.3, 0.25, 0.45]) * rng.uniform(0.7, 1.3, len(lost)))
    slack = rng.choice([-6, -1.5, 0.5, 3], size=2, p=[0.25, 0.35, 0.28, 0.12])
    closed = np.clip(behind - 4, 0, None)
    cheek, tongue = (
        profile(thickness / 2) + one + 1.2 * _smooth_noise(rng, 5) - bulge - closed for one in slack
    )
    return Ridge(
        float(jaw.sign), _nearest(jaw.curve), jaw.curve, jaw.outward,
        crest + 0.5 * _smooth_noise(rng, 3), base, half_width, offset, lean, cheek, -tongue,
    )  # fmt: skip


def _nearest(curve: np.ndarray) -> np.ndarray:
    on_curve = np.full((2 * _MAP_HALF_MM, 2 * _MAP_HALF_MM), -1)
    columns, rows = np.clip(np.rint(curve[:, :2].T) + _MAP_HALF_MM, 0, 2 * _MAP_HALF_MM - 1).astype(int)
    on_curve[rows, columns] = np.arange(len(curve))
    found = ndimage.distance_transform_edt(on_curve < 0, return_distances=False, return_indices=True)
    return on_curve[tuple(found)]


@compiled
def _draw_face(voxels: np.ndarray, index_to_head: np.ndarray, face: Face) -> None:
    for k, j, i in np.ndindex(voxels.shape):
        x, y, z = transform_point(index_to_head, i, j, k)
        wobble = value_noise(x, y, z, 9.0, face.seed)
        back = min(max(y - face.lip_y_mm + 1.5 * wobble, 0.0) / 75, 2.0)
        skin = face.half_width_mm * (back * (2 - back)) ** face.pointedness - abs(x) - 1
        value = 40 - face.fat_hu * lerp(0.0, 1.0, wobble + (12 - skin) / 10)
        behind = y - face.airway_y_mm
        if behind > -12:
            airway = inside_ellipse(x, behind, face.airway_half_mm, 0.45 * face.airway_half_mm)
            value = cover(value, face.mouth_air_hu, airway + 1.5 * wobble)
            vertebra = inside_ellipse(x, behind - 19, 14.0, 8.0) + 2 * wobble
            value = _bone(value, vertebra, 0.9, x, y, z, face)
        voxels[k, j, i] = cover(AIR_HU, value, skin)


@compiled
def _bone(around: float, inside: float, cortex_mm: float, x: float, y: float, z: float, face: Face) -> float:
    if inside < -0.3:
        return around
    marrow = face.marrow_hu + 200 * value_noise(x, y, z, face.trabecula_mm, face.seed)
    marrow += 150 * value_noise(x, y, z, 4.0, face.seed)
    return cover(around, lerp(face.cortex_hu, marrow, 0.5 + (inside - cortex_mm) / 0.8), inside)


@compiled
def _draw_jaw(voxels: np.ndarray, index_to_head: np.ndarray, face: Face, ridge: Ridge) -> None:
    for k, j, i in np.ndindex(voxels.shape):
        x, y, z = transform_point(index_to_head, i, j, k)
        at, across = _on_arch(x, y, ridge.nearest, ridge.curve, ridge.outward)
        depth = ridge.sign * (z - ridge.curve[at, 2])
        below_crest = depth - ridge.crest_mm[at]
        above_base = ridge.base_mm[at] - depth
        if across > 22 or (ridge.sign * z < 0 and below_crest < -1):
            continue

        across -= ridge.lean[at] * (min(max(depth, 0.0), 24.0) - CONTACT_DEPTH_MM)
        wobble = value_noise(x, y, z, 5.0, face.seed + ridge.sign)
        half_width = ridge.half_width_mm[at] + lerp(0.0, 1.2, below_crest / 8)
        sideways = half_width - abs(across - ridge.offset_mm[at])
        sideways -= lerp(0.0, face.ramus_thinning_mm, (4 - depth) / 8) * lerp(1.0, 0.2, below_crest / 30)
        bone = _rounded(_rounded(sideways, below_crest), above_base) + 0.5 * wobble
        value = float(voxels[k, j, i])
        if ridge.sign * z >= 0 and y < face.airway_y_mm:
            beside_teeth = min(ridge.cheek_mm[at] - across, across - ridge.tongue_mm[at], 13 - depth)
            air = max(beside_teeth, _over_tongue(x, y, z, across, depth, face)) + wobble
            value = cover(value, face.mouth_air_hu, min(air, -bone - _GUM_MM) / face.air_blur)
            block = min(face.bite_block_half_mm - abs(x) - 0.5, -12 - y, 1.5 - depth)
            value = cover(value, face.bite_block_hu, block)

        cortex_mm = face.cortex_mm * lerp(0.45, 1.0, below_crest / 8)
        if ridge.sign == LOWER:
            cortex_mm *= lerp(1.9, 1.0, above_base / 8)
        else:
            cortex_mm *= 0.6
            value, bone = _palate_and_sinus(value, bone, x, y, across, above_base, wobble)
        voxels[k, j, i] = _bone(value, bone, cortex_mm, x, y, z, face)


@compiled
def _on_arch(
    x: float, y: float, nearest: np.ndarray, curve: np.ndarray, outward: np.ndarray
) -> tuple[int, float]:
    """Return the index of the curve's nearest point, and how far to the cheek's side of it a point lies."""
    edge = 2 * _MAP_HALF_MM - 1
    at = nearest[int(lerp(0, edge, (y + _MAP_HALF_MM) / edge)), int(lerp(0, edge, (x + _MAP_HALF_MM) / edge))]
    along = (y - curve[at, 1]) * outward[at, 0] - (x - curve[at, 0]) * outward[at, 1]
    at = min(max(at + round(along / STEP_MM), 0), len(curve) - 1)
    return at, (x - curve[at, 0]) * outward[at, 0] + (y - curve[at, 1]) * outward[at, 1]


@compiled
def _over_tongue(x: float, y: float, z: float, across: float, depth: float, face: Face) -> float:
    """Measure how far a point lies inside the air within the arch, before and above the tongue."""
    off_tongue = max(face.tongue_y_mm + x * x / 45 - y, z + x * x / 60 - face.tongue_top_mm)
    return min(off_tongue, -2 - across, 17 - depth, 28 - y - x * x / 40)


@compiled
def _palate_and_sinus(
    around: float, bone: float, x: float, y: float, across: float, above_base: float, wobble: float
) -> tuple[float, float]:
    """Return what surrounds the upper jaw's bone at a point, and how far inside that bone the point lies."""
    palate = min(1.8 - abs(above_base - 4), -across, 28 - y)
    sinus = min(inside_ellipse(abs(x) - 23, y - 12, 10.0, 17.0), 5 - above_base) + 2 * wobble
    bone = max(bone, palate + wobble, min(sinus + 1.2, 1.0))
    return (AIR_HU, min(bone, -sinus)) if sinus > 0 else (around, bone)


@compiled
def _rounded(first: float, second: float) -> float:
    """Return the depth inside two surfaces, with the corner between them rounded off."""
    return min(first, second) - max(4 - abs(first - second), 0.0) ** 2 / 16
