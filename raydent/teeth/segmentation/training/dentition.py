"""Other mouths from one labelled arch: teeth taken out, erupting, ground down, crowded or bracketed."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.spatial.transform import Rotation

from raydent.compiled import kernel
from raydent.teeth.segmentation.geometry.cells import group_means
from raydent.teeth.segmentation.geometry.frames import unit
from raydent.teeth.segmentation.slots import JAW_SLOTS, MIRRORED_SLOT, PLACE_OF_SLOT, PLACES
from raydent.teeth.segmentation.training.dataset_rows import GUM, UNKNOWN, LabelledArch

UP = np.array([0, 0, 1], np.float32)
_HEALING_ROUNDS = 120
_GUM_FOLLOWS_MM = 4.0
_BOX_CORNERS = np.array([[x, y, z] for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)], np.float32)
_BOX_SIDES = np.array([[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]])
_BOX_FACES = np.concatenate([_BOX_SIDES[:, :3], _BOX_SIDES[:, [0, 2, 3]]])


def mirrored(arch: LabelledArch) -> LabelledArch:
    return replace(
        arch,
        vertices=arch.vertices * np.array([-1, 1, 1], np.float32),
        faces=arch.faces[:, ::-1].copy(),
        slots=np.append(MIRRORED_SLOT, [GUM, UNKNOWN]).astype(np.uint8)[arch.slots],
    )


def warped(arch: LabelledArch, rng: np.random.Generator, *, stretch: float) -> LabelledArch:
    """Change the arch's size and proportions, and bend it with long, middling and short waves."""
    vertices = arch.vertices * np.exp(rng.normal(0, stretch) + rng.normal(0, 0.8 * stretch, 3)).astype("f4")
    lengths_mm = np.repeat([70, 18, 6], 4)
    waves = rng.normal(0, 2 * np.pi / lengths_mm / 3**0.5, (3, len(lengths_mm))).astype("f4")
    heights_mm = rng.normal(0, 0.15 * stretch * lengths_mm * rng.random(), (3, len(lengths_mm))).astype("f4")
    phases = rng.uniform(0, 2 * np.pi, len(lengths_mm)).astype("f4")
    return replace(arch, vertices=vertices + (heights_mm @ np.sin(waves.T @ vertices.T + phases[:, None])).T)


def extracted(arch: LabelledArch, teeth: np.ndarray, rng: np.random.Generator) -> LabelledArch:
    """Take teeth out, and heal the gum over their sockets."""
    gone = _is_among(arch.slots, teeth)
    free = _vertices_of(arch, gone) & ~_vertices_of(arch, arch.slots == GUM)
    vertices = relaxed(arch.vertices, arch.faces[gone], free, _HEALING_ROUNDS, rng.uniform(-0.006, 0.025))
    # Where it touched another tooth, that tooth's wall now drops straight to the gum.
    contacts = free & _vertices_of(arch, (arch.slots < GUM) & ~gone)
    vertices[contacts, :2] = arch.vertices[contacts, :2]
    return replace(arch, vertices=vertices, slots=np.where(gone, np.uint8(GUM), arch.slots))


def erupting(
    arch: LabelledArch, tooth: int, rng: np.random.Generator, *, buried_share: float
) -> LabelledArch:
    """Sink a tooth into the gum, by this share of its height."""
    healed = extracted(arch, np.array([tooth]), rng).vertices
    heights = arch.vertices[:, 2] - healed[:, 2]
    depth = buried_share * heights.max()
    shows = heights > depth
    covered = np.clip(heights / max(depth, 1e-3), 0, 1)[:, None]
    vertices = healed + covered * (arch.vertices - healed) * np.array([1, 1, 0], np.float32)
    vertices[shows] = arch.vertices[shows] - np.float32(depth) * UP
    buried = (arch.slots == tooth) & (shows[arch.faces].sum(1) < 2)
    return replace(arch, vertices=vertices, slots=np.where(buried, np.uint8(GUM), arch.slots))


def ground_down(arch: LabelledArch, tooth: int, rng: np.random.Generator) -> LabelledArch:
    """Prepare a tooth for a crown: a smooth, tapering stump that stands on a shoulder."""
    own = arch.slots == tooth
    free = _vertices_of(arch, own) & ~_vertices_of(arch, arch.slots == GUM)
    free &= ~_vertices_of(arch, (arch.slots < GUM) & ~own)
    healed = extracted(arch, np.array([tooth]), rng).vertices
    heights = np.maximum(arch.vertices[free, 2] - healed[free, 2], 0)
    if not heights.any():
        return arch
    stump = arch.vertices[free]
    axis = stump.mean(0)
    narrowing = np.clip(heights / 0.8, 0, 1) * rng.uniform(0.18, 0.35) + 0.025 * heights
    stump[:, :2] += narrowing[:, None] * (axis - stump)[:, :2]
    top = stump[:, 2].max() - rng.uniform(0.25, 0.45) * heights.max()
    stump[:, 2] -= 0.8 * np.clip(stump[:, 2] - top, 0, heights)
    vertices = healed.copy()
    vertices[free] = stump
    vertices = relaxed(vertices, arch.faces[own], free, 1, 0.0)
    return replace(arch, vertices=vertices, prepared=(*arch.prepared, tooth))


def space_closed(arch: LabelledArch, tooth: int, rng: np.random.Generator) -> LabelledArch:
    """Take a tooth out, and move those behind it forward into its space. It must have both neighbours."""
    forward = _forward(arch, tooth)
    owners = _owners(arch)
    shift = forward * _width_mm(arch, tooth, forward) * rng.uniform(0.85, 1.02)
    return _moved_behind(arch, owners, tooth, shift).keeping(owners != tooth)


def seamed(arch: LabelledArch, tooth: int, rng: np.random.Generator) -> LabelledArch:
    """Leave a seam such as `space_closed` leaves, with no tooth gone, so that a seam gives nothing away."""
    return _moved_behind(arch, _owners(arch), tooth, rng.normal(0, 0.45, 3))


def with_milk_teeth(arch: LabelledArch, premolar: int, rng: np.random.Generator) -> LabelledArch:
    """Give one side a child's teeth. `premolar` is its second one, and must have both neighbours.

    A second milk molar looks like the first permanent molar, but is smaller. The two teeth before it are low.
    """
    for tooth, width in ((premolar - _backwards(premolar), 1.0), (premolar - 2 * _backwards(premolar), 0.85)):
        if tooth in arch.teeth and rng.random() < 0.7:
            scales = np.array([width, width, 0.72]) * rng.uniform(0.92, 1.06, 3)
            arch = _transformed(arch, tooth, np.diag(scales), -0.6 * UP)
    # Each way leaves traces of its own, so with one alone the network would learn those traces.
    if premolar + 2 * _backwards(premolar) in arch.teeth and rng.random() < 0.55:
        return _molars_moved_up(arch, premolar, rng)
    return _molar_copied(arch, premolar, rng)


def _molars_moved_up(arch: LabelledArch, premolar: int, rng: np.random.Generator) -> LabelledArch:
    """Put the first molar, shrunk, in the premolar's place, and the second molar, enlarged, in the first's."""
    first = premolar + _backwards(premolar)
    second = first + _backwards(premolar)
    forward = _forward(arch, first)
    arch = space_closed(arch, premolar, rng)
    shrunk = rng.uniform(0.82, 0.9) * np.array([1, 1, rng.uniform(0.85, 1)])
    arch = _transformed(arch, first, np.diag(shrunk), 0.5 * forward - 0.3 * UP)
    arch = _transformed(arch, second, rng.uniform(1.02, 1.1) * np.eye(3), 0.6 * forward)
    renamed = np.arange(UNKNOWN + 1, dtype=np.uint8)
    renamed[[first, second]] = premolar, first
    return replace(arch, slots=renamed[arch.slots])


def _molar_copied(arch: LabelledArch, premolar: int, rng: np.random.Generator) -> LabelledArch:
    """Put a small copy of the first molar in the premolar's place."""
    molar = premolar + _backwards(premolar)
    forward = _forward(arch, premolar)
    owners = _owners(arch)
    centres = arch.centres()
    scales = rng.uniform(0.82, 0.92) * np.array([rng.uniform(0.95, 1), 1, rng.uniform(0.85, 1)])
    wider_mm = scales[1] * _width_mm(arch, molar, forward) - _width_mm(arch, premolar, forward)
    copied = arch.keeping(owners == molar)
    vertices = (
        (copied.vertices - centres[molar]) * scales + centres[premolar] + forward * (0.3 - wider_mm / 2)
    )
    slots = np.where(copied.slots == molar, np.uint8(premolar), copied.slots)
    arch = _moved_behind(arch, owners, premolar, (0.6 - wider_mm) * forward).keeping(owners != premolar)
    return arch.adding(vertices - rng.uniform(0, 0.5) * UP, copied.faces, slots).compacted()


def _backwards(tooth: int) -> int:
    """Return the step in slots that leads away from the midline."""
    return 1 if tooth % JAW_SLOTS >= PLACES else -1


def _forward(arch: LabelledArch, tooth: int) -> np.ndarray:
    centres = arch.centres()
    return unit(centres[tooth - _backwards(tooth)] - centres[tooth + _backwards(tooth)])


def _width_mm(arch: LabelledArch, tooth: int, direction: np.ndarray) -> float:
    along = arch.vertices[_vertices_of(arch, arch.slots == tooth)] @ direction
    return float(np.ptp(np.quantile(along, [0.02, 0.98])))


def _owners(arch: LabelledArch) -> np.ndarray:
    """Return each face's tooth, which for gum is the nearest one as seen from above."""
    teeth = arch.teeth
    flat = arch.centres()[teeth, :2]
    nearest = ((flat**2).sum(1) - 2 * arch.vertices[:, :2] @ flat.T).argmin(1)
    return np.where(arch.slots < GUM, arch.slots, teeth[nearest[arch.faces[:, 0]]])


def _moved_behind(arch: LabelledArch, owners: np.ndarray, tooth: int, shift: np.ndarray) -> LabelledArch:
    """Cut the arch behind a tooth, and move that end of it."""
    behind = (owners - tooth) * _backwards(tooth) > 0
    return replace(
        arch,
        vertices=np.concatenate([arch.vertices, arch.vertices + shift], dtype=np.float32),
        faces=arch.faces + (len(arch.vertices) * behind[:, None]).astype(np.int32),
    ).compacted()


def displaced(arch: LabelledArch, tooth: int, rng: np.random.Generator) -> LabelledArch:
    """Turn, tip, resize and move a tooth, as in a crowded arch."""
    turn = Rotation.from_rotvec(rng.normal(0, [6, 6, 14]), degrees=True).as_matrix()
    outward = unit(arch.centres()[tooth] * [1, 1, 0])
    shift = outward * rng.normal(0, 0.9) + UP * rng.normal(0, 0.5)
    return _transformed(arch, tooth, turn * rng.uniform(0.9, 1.06), shift)


def _transformed(arch: LabelledArch, tooth: int, matrix: np.ndarray, shift: np.ndarray) -> LabelledArch:
    """Apply a matrix to a tooth, about its centre, and then move it. The gum near it follows."""
    own = _vertices_of(arch, arch.slots == tooth)
    from_centre = arch.vertices - arch.vertices[own].mean(0)
    distances = np.sqrt(np.einsum("nc,nc->n", from_centre, from_centre))
    follows = np.clip(1 - (distances - distances[own].mean()) / _GUM_FOLLOWS_MM, 0, 1)
    follows[_vertices_of(arch, arch.slots < GUM)] = 0
    follows[own] = 1
    steps = from_centre @ (matrix - np.eye(3)).T.astype(np.float32) + shift.astype(np.float32)
    return replace(arch, vertices=arch.vertices + follows[:, None] * steps)


def bracketed(arch: LabelledArch, rng: np.random.Generator) -> LabelledArch:
    """Bond brackets to the teeth, perhaps with a wire; or small attachments to some of them."""
    centres = arch.centres()
    _, centroids, normals = arch.triangles()
    teeth = arch.teeth
    are_brackets = rng.random() < 0.6
    half_mm = (
        rng.uniform([1.2, 0.8, 1.2], [2, 1.4, 1.9]) if are_brackets else rng.uniform(0.6, [1.5, 0.9, 1.8])
    )
    wire = []
    for index, tooth in enumerate(teeth):
        if PLACE_OF_SLOT[tooth] > 6 + are_brackets or rng.random() > (0.92 if are_brackets else 0.5):
            continue
        along = centres[teeth[min(index + 1, len(teeth) - 1)]] - centres[teeth[max(index - 1, 0)]]
        outward = unit(np.cross(UP, along))
        own = np.flatnonzero(arch.slots[: len(centroids)] == tooth)
        face = own[((centroids[own] - centres[tooth] - 6 * outward) ** 2).sum(1).argmin()]
        outward = unit(outward + normals[face])
        middle = centroids[face] + 0.5 * half_mm[1] * outward
        arch = arch.adding(*_box(middle, np.cross(outward, UP), outward, half_mm), int(tooth))
        wire.append(middle)
    if are_brackets and rng.random() < 0.5:
        for start, end in pairwise(wire):
            half_mm = np.array([np.linalg.norm(end - start) / 2, 0.3, 0.3])
            arch = arch.adding(*_box((start + end) / 2, end - start, UP, half_mm), UNKNOWN)
    return arch


def _box(
    middle: np.ndarray, along: np.ndarray, across: np.ndarray, half_mm: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    x = unit(along)
    z = unit(np.cross(x, across))
    return middle + (_BOX_CORNERS * half_mm) @ np.stack([x, np.cross(z, x), z]), _BOX_FACES


def smoothed(arch: LabelledArch, rng: np.random.Generator) -> LabelledArch:
    """Blur the fine detail, as plaster and some scanners do."""
    middles = np.repeat(arch.triangles().centroids, 3, 0)
    corners = arch.faces.ravel()
    means = group_means(middles, np.ones(len(corners)), corners, len(arch.vertices))
    return replace(arch, vertices=arch.vertices + np.float32(rng.uniform(0.3, 1)) * (means - arch.vertices))


def _is_among(slots: np.ndarray, teeth: np.ndarray) -> np.ndarray:
    return np.isin(np.arange(UNKNOWN + 1), teeth)[slots]


def _vertices_of(arch: LabelledArch, chosen_faces: np.ndarray) -> np.ndarray:
    used = np.zeros(len(arch.vertices), bool)
    used[arch.faces.compress(chosen_faces, 0)] = True
    return used


@kernel(fastmath=True)
def relaxed(
    vertices: np.ndarray, faces: np.ndarray, free: np.ndarray, rounds: int, lift_mm: float
) -> np.ndarray:
    """Move each free vertex to the mean of its neighbours plus `lift_mm` in z, again and again.

    After many rounds the faces are a membrane that hangs from the fixed vertices.
    """
    result = vertices.copy()
    moving = np.flatnonzero(free)
    sums = np.zeros((len(vertices), 4), np.float32)
    for _ in range(rounds):
        for face in range(len(faces)):
            for corner in range(3):
                vertex = faces[face, corner]
                ahead = faces[face, (corner + 1) % 3]
                behind = faces[face, (corner + 2) % 3]
                for axis in range(3):
                    sums[vertex, axis] += result[ahead, axis] + result[behind, axis]
                sums[vertex, 3] += 2
        for vertex in moving:
            for axis in range(3):
                result[vertex, axis] = sums[vertex, axis] / sums[vertex, 3]
                sums[vertex, axis] = 0
            sums[vertex, 3] = 0
            result[vertex, 2] += lift_mm
    return result
