"""One tooth, in Hounsfield units: enamel, dentine, pulp, roots, its socket and any dental work."""

from itertools import product
from typing import NamedTuple

import numpy as np

from raydent.implants.phantoms.dentition import UPPER, Jaw, Place
from raydent.implants.phantoms.fields import (
    compiled,
    cover,
    inside_ellipse,
    lerp,
    transform_point,
    value_noise,
)

SOUND, FILLING, CROWN, IMPLANT, STUMP, SOCKET = range(6)
_BONE_FROM_HU = 180.0


class Materials(NamedTuple):
    """What one patient's teeth have in common."""

    dentine_hu: float
    enamel_hu: float
    pulp_size: float
    ligament_mm: float
    repair_rate: float
    bracket_hu: float


class Tooth(NamedTuple):
    """The random shape, densities and state of one tooth."""

    half_mesiodistal_mm: float
    half_buccolingual_mm: float
    crown_mm: float
    root_mm: float
    blade: float
    """1 for an incisor's edge, 0 for a table of cusps."""
    roots: float
    squareness: float
    lingual_taper: float
    skew: float
    cusp_mm: float
    brightness: float
    """Beam hardening dims a tooth that stands between others, most of all beside metal."""
    pulp_hu: float
    state: float
    repair_hu: float
    repair_shift_mm: float
    repair_size: float
    seed: float


def random_materials(rng: np.random.Generator) -> Materials:
    """Draw the densities, and the habits of repair, of one patient's teeth."""
    dentine_hu = rng.uniform(950, 1700)
    return Materials(
        dentine_hu=dentine_hu,
        enamel_hu=dentine_hu * rng.uniform(1.4, 1.95),
        pulp_size=rng.uniform(0.5, 1.25),
        ligament_mm=rng.uniform(0.05, 0.35),
        repair_rate=rng.choice([0.0, 0.15, 0.5], p=[0.3, 0.45, 0.25]),
        bracket_hu=rng.uniform(3000, 9000) * (rng.random() < 0.04),
    )


def draw_teeth(
    rng: np.random.Generator, voxels: np.ndarray, index_to_head: np.ndarray, jaw: Jaw, materials: Materials
) -> None:
    """Draw a jaw's teeth into `voxels`, in place. Sockets come first, since a neighbour may drift over one."""
    for place in sorted(jaw.places, key=lambda place: place.present):
        if not place.present and rng.random() < 0.65:
            continue
        index_to_tooth = np.linalg.inv(jaw.place_to_head(place)) @ index_to_head
        half = max(place.build[:2]) / 2 + 2.5
        corners = list(product((-half, half), (-half, half), (-1, sum(place.build[2:4]) + 1), (1,)))
        indices = (np.linalg.inv(index_to_tooth) @ np.transpose(corners))[2::-1]
        start = np.maximum(np.floor(indices.min(axis=1)), 0).astype(int)
        stop = np.minimum(np.ceil(indices.max(axis=1)) + 1, voxels.shape).astype(int)
        if (start < stop).all():
            _draw(voxels, start, stop, index_to_tooth, _random_tooth(rng, place, jaw, materials), materials)


def _random_tooth(rng: np.random.Generator, place: Place, jaw: Jaw, materials: Materials) -> Tooth:
    molar = place.kind >= 5
    front = place.kind <= 2
    upper = jaw.sign == UPPER
    repair_rate = materials.repair_rate
    if molar:
        repair_rate *= 1.5
    elif front:
        repair_rate *= 0.4
    repaired = rng.random() < repair_rate
    state = rng.choice([FILLING, CROWN, IMPLANT, STUMP], p=[0.65, 0.25, 0.05, 0.05]) if repaired else SOUND
    composite_hu, metal_hu, decay_hu = rng.uniform([2000, 5000, -700], [4000, 18000, 500])
    root_filled = repaired and rng.random() < 0.45
    repair_hu = rng.choice([composite_hu, metal_hu, decay_hu], p=[0.42, 0.42, 0.16])
    return Tooth(
        half_mesiodistal_mm=place.build.mesiodistal_mm / 2,
        half_buccolingual_mm=place.build.buccolingual_mm / 2,
        crown_mm=place.build.crown_mm,
        root_mm=place.build.root_mm,
        blade=[1.0, 1.0, 0.7, 0.1 if upper else 0.35, 0.1, 0.0, 0.0, 0.0][place.kind],
        roots=(3.0 if upper else 2.0) if molar and rng.random() < 0.9 else 1.0,
        squareness=rng.uniform(0.3, 0.9) if molar else rng.uniform(0, 0.5),
        lingual_taper=rng.uniform(0.1, 0.35) if front else rng.uniform(-0.03, 0.17),
        skew=rng.normal(0, 0.11 if molar and upper else 0.05),
        cusp_mm=rng.uniform(0.8, 2.6),
        brightness=rng.uniform(0.5, 0.85)
        if rng.random() < 0.12
        else rng.normal(1.08 - 0.03 * place.kind, 0.05),
        pulp_hu=rng.uniform(2500, 6000) if root_filled else rng.uniform(100, 650),
        state=float(state if place.present else SOCKET),
        repair_hu=repair_hu if state == FILLING else rng.choice([composite_hu, metal_hu]),
        repair_shift_mm=rng.normal(0, 1.5),
        repair_size=rng.uniform(0.35, 0.85),
        seed=rng.uniform(0, 32),
    )


@compiled
def _draw(
    voxels: np.ndarray,
    start: np.ndarray,
    stop: np.ndarray,
    index_to_tooth: np.ndarray,
    tooth: Tooth,
    materials: Materials,
) -> None:
    for k in range(start[0], stop[0]):
        for j in range(start[1], stop[1]):
            for i in range(start[2], stop[2]):
                u, v, depth = transform_point(index_to_tooth, i, j, k)
                if -0.5 < depth < tooth.crown_mm + tooth.root_mm:
                    voxels[k, j, i] = _density(voxels[k, j, i], u, v, depth, tooth, materials)


@compiled
def _half_widths(depth: float, tooth: Tooth) -> tuple[float, float]:
    """Return the mesiodistal and buccolingual half widths at a depth: widest at the contacts, closing to the apex."""
    down = max(depth, 0.0) / tooth.crown_mm
    neck = 0.78 if tooth.roots > 1 else 0.68
    wide = 1 - lerp(0.4, 0.2, tooth.blade) * max(1 - down / 0.35, 0.0) ** 2
    wide *= lerp(1.0, neck, max((down - 0.35) / 0.65, 0.0) ** 1.5)
    thick = lerp(0.6, 0.18, tooth.blade)
    thick += (1 - thick) * (1 - max(1 - down / lerp(0.55, 0.85, tooth.blade), 0.0) ** 2)
    thick *= lerp(1.0, 0.9, (down - 0.75) * 4)
    rooted = max(depth - tooth.crown_mm, 0.0) / tooth.root_mm
    closing = 1 - 0.75 * rooted ** (3 if tooth.roots > 1 else 2)
    return tooth.half_mesiodistal_mm * wide * closing, tooth.half_buccolingual_mm * thick * closing


@compiled
def _shape(u: float, v: float, depth: float, tooth: Tooth) -> tuple[float, float, float]:
    """Measure how far a point lies inside the tooth's wall and under its cusps, and how far from a canal."""
    half_u, half_v = _half_widths(depth, tooth)
    q = v / half_v
    p = (u + tooth.skew * v) / (half_u * (1 + tooth.lingual_taper * lerp(-1.0, 0.6, (q + 1) / 1.6)))
    radius = lerp(np.sqrt(p * p + q * q), np.sqrt(np.sqrt(p**4 + q**4)), tooth.squareness) + 1e-6
    wall = (1 - radius) * radius / np.sqrt((p / half_u) ** 2 + (q / half_v) ** 2 + 1e-12)
    if wall < -1.5:
        return wall, 0.0, 1.0
    wall += 0.25 * value_noise(u, v, depth / 2, 3.0, tooth.seed)
    canal = radius
    fissure = np.exp(-8 * q * q) + (0.6 * np.exp(-10 * p * p) if tooth.roots > 1 else 0.6 * p * p)
    relief = lerp(tooth.cusp_mm * fissure, 0.0, tooth.blade) + 8 * tooth.blade * (1 - tooth.blade) * abs(p)
    split = (depth - tooth.crown_mm - 2.0) / 3
    if tooth.roots > 1 and split > 0:
        septum = min(split - 0.6, 0.7 + 0.15 * split)
        if tooth.roots == 2:
            wall = min(wall, abs(u) - septum)
            apart = np.sqrt((abs(p) - 0.58) ** 2 + (abs(q) - 0.3) ** 2 / 3)
        else:
            wall = min(wall, abs(v) - septum, abs(u) - septum if v > 0 else 3 - abs(u))
            apart = np.sqrt((abs(p) - (0.5 if v > 0 else 0.0)) ** 2 + (abs(q) - 0.55) ** 2)
        canal = lerp(canal, 2 * apart, split * 1.5)
    return wall, depth - relief, canal


@compiled
def _density(around: float, u: float, v: float, depth: float, tooth: Tooth, materials: Materials) -> float:
    """Return the density in HU at a point. `u` is mesiodistal, `v` buccal, and `around` is what was there."""
    if tooth.state == IMPLANT and depth > tooth.crown_mm:
        return cover(around, 6000.0, 2.0 - np.sqrt(u * u + v * v))
    wall, under_cusps, canal = _shape(u, v, depth, tooth)
    if wall < -1.5:
        return around
    inside = min(wall, under_cusps)
    if tooth.state == STUMP:
        inside -= lerp(1.2, 0.0, depth - tooth.crown_mm + 1)
    in_bone = _BONE_FROM_HU < around < materials.dentine_hu and depth > tooth.crown_mm
    if in_bone:
        lamina_dura = max(around, 0.75 * materials.dentine_hu)
        around = cover(around, lamina_dura, inside + materials.ligament_mm + 0.45)
        around = cover(around, 300.0, inside + materials.ligament_mm)
    if tooth.state == SOCKET:
        return cover(around, 500 * tooth.repair_size - 120, inside) if in_bone else around

    down = depth / tooth.crown_mm
    value = materials.dentine_hu * (1 + 0.05 * value_noise(u, v, depth, 2.0, tooth.seed))
    pulp = materials.pulp_size * lerp(0.0, 0.42 if tooth.roots > 1 else 0.3, (down - 0.55) * 3)
    pulp *= lerp(1.0, 0.65, (depth - tooth.crown_mm) / 4)
    if pulp > 0:
        value = cover(value, tooth.pulp_hu, (pulp - canal) * 3)
    shell_mm = lerp(1.5, 0.9, tooth.blade) * lerp(1.0, 0.0, (down - 0.35) / 0.65)
    if shell_mm > 0 and tooth.state != STUMP:
        crowned = tooth.state in (CROWN, IMPLANT)
        value = cover(value, tooth.repair_hu if crowned else materials.enamel_hu, shell_mm - inside)
    if tooth.state == FILLING:
        half_u = tooth.half_mesiodistal_mm
        half_v = 0.7 * tooth.half_buccolingual_mm
        size = tooth.repair_size
        cavity = inside_ellipse(u - tooth.repair_shift_mm, v, size * half_u, size * half_v)
        value = cover(value, tooth.repair_hu, min(cavity, 2 + 7 * size - depth))
    if materials.bracket_hu > 0 and v > 0 and wall > -1.3:
        around = cover(around, materials.bracket_hu, min(1.5 - abs(u), 1.3 - abs(depth - 4)))
    return cover(around, value * (max(tooth.brightness, 0.9) if in_bone else tooth.brightness), inside)
