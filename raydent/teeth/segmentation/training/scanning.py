"""Other scans of one labelled arch: trimmed, cut short, holed, littered, on a base or in occlusion."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from raydent.teeth.segmentation.geometry.neighbours import NOBODY, nearest_within
from raydent.teeth.segmentation.geometry.topology import OPEN, adjacent_faces
from raydent.teeth.segmentation.training.dataset_rows import GUM, LabelledArch

_LEAST_FACES = 200


def trimmed(arch: LabelledArch, rng: np.random.Generator) -> LabelledArch:
    """Cut the gum back: altogether, at a level under the teeth, or to some distance from them."""
    centroids = arch.triangles().centroids
    is_tooth = arch.slots < GUM
    if not is_tooth.any():
        return arch
    style = rng.random()
    if style < 0.05:
        return _kept_if_enough(arch, is_tooth)
    if style < 0.5:
        level = np.quantile(centroids[is_tooth, 2], 0.01) - rng.uniform(0, 4)
        return arch.keeping(is_tooth | (centroids[:, 2] > level))
    landmarks = centroids[is_tooth][:: max(1, is_tooth.sum() // 500)].copy()
    return arch.keeping(is_tooth | (nearest_within(landmarks, centroids, rng.uniform(2, 7)) != NOBODY))


def ended_behind_teeth(arch: LabelledArch, rng: np.random.Generator) -> LabelledArch:
    """Cut the gum off a little way behind the last tooth."""
    depths = arch.triangles().centroids[:, 1]
    last = depths[arch.slots < GUM].min(initial=np.inf)
    return _kept_if_enough(arch, depths > last - rng.uniform(0.5, 6))


def halved(arch: LabelledArch, rng: np.random.Generator) -> LabelledArch:
    """Keep one side of a plane near the midline."""
    angle = rng.normal(0, 0.15) + np.pi * rng.integers(2)
    across = np.array([np.cos(angle), np.sin(angle), 0], np.float32)
    return _kept_if_enough(arch, arch.triangles().centroids @ across > rng.normal(-1, 4))


def shortened(arch: LabelledArch, rng: np.random.Generator) -> LabelledArch:
    """Keep a run of 3 to 10 teeth, cut off at any point along the arch."""
    teeth = arch.teeth
    count = rng.integers(3, 11)
    if len(teeth) <= count:
        return arch
    first = rng.integers(len(teeth) - count + 1)
    centres = arch.centres()[teeth]
    hub = np.array([0, centres[:, 1].min() + 5, 0], np.float32)
    start, end = _bearings(centres[[first, first + count - 1]] - hub) + rng.uniform(0.05, 0.25, 2) * [-1, 1]
    bearings = _bearings(arch.triangles().centroids - hub)
    return _kept_if_enough(arch, (bearings > start) & (bearings < end))


def _bearings(steps: np.ndarray) -> np.ndarray:
    return np.arctan2(steps[:, 0], steps[:, 1])


def _kept_if_enough(arch: LabelledArch, chosen: np.ndarray) -> LabelledArch:
    return arch.keeping(chosen) if chosen.sum() >= _LEAST_FACES else arch


def holed(arch: LabelledArch, rng: np.random.Generator) -> LabelledArch:
    """Leave out patches that the scanner missed."""
    centroids = arch.triangles().centroids
    middles = centroids[rng.integers(len(centroids), size=rng.integers(2, 25))]
    return _kept_if_enough(arch, nearest_within(middles, centroids, rng.uniform(0.7, 2.5)) == NOBODY)


def littered(arch: LabelledArch, rng: np.random.Generator) -> LabelledArch:
    """Add scraps of cheek and tongue, which are patches of gum moved aside, and round lumps."""
    centroids = arch.triangles().centroids
    is_gum = arch.slots == GUM
    result = arch
    for middle in centroids[is_gum][rng.permutation(is_gum.sum())[: rng.integers(1, 5)]]:
        if rng.random() < 0.3:
            vertices, faces = _lump(rng)
        else:
            patch = arch.faces[is_gum & (((centroids - middle) ** 2).sum(1) < rng.uniform(2, 7) ** 2)]
            vertices = arch.vertices[patch.ravel()] - middle
            faces = np.arange(patch.size).reshape(-1, 3)
        place = middle * [1.2, 1.2, 1] + rng.normal(0, 4, 3)
        result = result.adding(Rotation.random(rng=rng).apply(vertices) + place, faces, GUM)
    return result


def _lump(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    from scipy.spatial import ConvexHull

    points = rng.normal(size=(60, 3))
    points *= rng.uniform(0.7, 3.5, 3) / np.linalg.norm(points, axis=1, keepdims=True)
    faces = ConvexHull(points).simplices
    inwards = np.linalg.det(points[faces]) < 0
    return points, np.where(inwards[:, None], faces[:, ::-1], faces)


def on_base(arch: LabelledArch, rng: np.random.Generator) -> LabelledArch:
    """Stand the arch on a base: a wall down from its rim, then a floor, a plinth or nothing."""
    face, corner = np.nonzero(adjacent_faces(arch.faces) == OPEN)
    # Some programs close every hole in this way, and others only the rim of the gum.
    closed = (arch.slots[face] == GUM) | (rng.random() < 0.25)
    face = face[closed]
    corner = corner[closed]
    if not len(face):
        return arch
    starts = arch.vertices[arch.faces[face, corner]]
    ends = arch.vertices[arch.faces[face, (corner + 1) % 3]]
    middle = starts.mean(0)
    middle[2] = starts[:, 2].min() - rng.uniform(0.5, 9)
    flare = rng.uniform(1, 1.15) if rng.random() < 0.4 else 1
    feet = [middle + (points - middle) * [flare, flare, 0] for points in (starts, ends)]
    corners = [(ends, starts, feet[0]), (ends, feet[0], feet[1])]
    triangles = np.concatenate([np.stack(three, 1) for three in corners]).reshape(-1, 3)
    arch = arch.adding(triangles, np.arange(len(triangles)).reshape(-1, 3), GUM)
    style = rng.random()
    if style < 0.25:
        return arch
    return arch.adding(*_slab(feet[0], rng.uniform(3, 10) if style > 0.75 else 0), GUM)


def _slab(feet: np.ndarray, thickness_mm: float) -> tuple[np.ndarray, np.ndarray]:
    """Return a floor under level points, facing down. With a thickness, it also has sides and a top."""
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    directions = np.stack([np.cos(angles), np.sin(angles), 0 * angles], 1)
    rim = feet[(feet @ directions.T).argmax(0)] + 0.4 * thickness_mm * directions
    top = np.concatenate([rim, rim.mean(0, keepdims=True)])
    here = np.arange(len(rim))
    ahead = np.roll(here, -1)
    fan = np.stack([here, ahead, np.full(len(rim), len(rim))], 1)
    if not thickness_mm:
        return top, fan[:, ::-1]
    under = len(top)
    sides = [np.stack([ahead, here, here + under], 1), np.stack([ahead, here + under, ahead + under], 1)]
    return np.concatenate([top, top - [0, 0, thickness_mm]]), np.concatenate(
        [fan, *sides, fan[:, ::-1] + under]
    )


def opposing(arch: LabelledArch, rng: np.random.Generator) -> LabelledArch:
    """Turn the arch over and lay it on top of where it was, as the other jaw lies in occlusion."""
    turn = Rotation.from_rotvec([0, np.pi, 0]) * Rotation.from_rotvec(rng.normal(0, 0.04, 3))
    shift = rng.normal([0, 0, rng.uniform(3.5, 8)], [1, 2, 0])
    return replace(arch, vertices=(turn.apply(arch.vertices) + shift).astype(np.float32))
