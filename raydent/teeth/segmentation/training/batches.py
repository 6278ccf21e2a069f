"""Labelled arches to the inputs and targets of both networks."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from raydent.teeth.segmentation.geometry.cells import (
    Cells,
    Triangles,
    coarsen,
    group_means,
    join_cells,
    sample_cells,
)
from raydent.teeth.segmentation.geometry.frames import Frame, arch_frame, principal_frame
from raydent.teeth.segmentation.geometry.neighbours import NOBODY, nearest_within
from raydent.teeth.segmentation.geometry.pyramid import (
    FINDER_CELLS_MM,
    LABELLER_CELLS_MM,
    Level,
    build_pyramid,
    build_queries,
    join_pyramids,
)
from raydent.teeth.segmentation.slots import PLACE_OF_SLOT
from raydent.teeth.segmentation.training import scanning
from raydent.teeth.segmentation.training.augment import augmented
from raydent.teeth.segmentation.training.dataset_rows import GUM, UNKNOWN, LabelledArch
from raydent.teeth.segmentation.training.dentition import UP
from raydent.teeth.segmentation.training.job import Augmentation
from raydent.training.protocol import Batch

_PLACES = np.append(PLACE_OF_SLOT, [0, 0]).astype(np.float32)
_FACES_AN_ARCH = 1800
_LEAST_NUMBERED_MM2 = 12.0
_DENSE_SHARE = 0.35
_MOST_CELLS = 12_000

Arrays = dict[str, np.ndarray]


class _Sampled(NamedTuple):
    """An arch in a random position, with its cells."""

    arch: LabelledArch
    up: np.ndarray
    cells: Cells
    cell_slots: np.ndarray
    cell_of_face: np.ndarray


def training_batch(arches: Sequence[LabelledArch], settings: Augmentation, rng: np.random.Generator) -> Batch:
    for_finder, for_labeller = [], []
    for arch in arches:
        turn = Rotation.random(rng=rng).as_matrix().astype(np.float32)
        jaws = [_sampled(augmented(arch, settings, rng), UP, turn)]
        if rng.random() < settings.occlusion_share:
            other = augmented(arches[int(rng.integers(len(arches)))], settings, rng)
            jaws.append(_sampled(scanning.opposing(other, rng), -UP, turn))
        for_finder.append(_finder_example(jaws, rng))
        for_labeller.append(_labeller_example(jaws[0], rng))

    arrays = _joined("finder", for_finder) | _joined("labeller", _renumbered(for_labeller))
    return {name: torch.from_numpy(values) for name, values in arrays.items()}


def _sampled(arch: LabelledArch, up: np.ndarray, turn: np.ndarray) -> _Sampled:
    arch = replace(arch, vertices=arch.vertices @ turn)
    cells, cell_of_face, face_of_cell = sample_cells(arch.vertices, arch.faces, arch.triangles())
    return _Sampled(arch, up @ turn, cells, arch.slots[face_of_cell], cell_of_face)


def _finder_example(jaws: list[_Sampled], rng: np.random.Generator) -> tuple[list[Level], Arrays]:
    cells = join_cells([jaw.cells for jaw in jaws])
    slots = np.concatenate([jaw.cell_slots for jaw in jaws])
    ups = np.concatenate([np.broadcast_to(jaw.up, jaw.cells.normals.shape) for jaw in jaws])
    # Principal axes, as in inference, but any of them may point the other way or be off.
    origin, axes = principal_frame(cells.positions, cells.areas)
    error = Rotation.random(rng=rng) if rng.random() < 0.1 else Rotation.from_rotvec(rng.normal(0, 0.12, 3))
    axes = axes @ (Rotation.create_group("D2")[int(rng.integers(4))] * error).as_matrix()
    coarse, parents = coarsen(cells.in_frame(origin + rng.normal(0, 1.5, 3), axes), FINDER_CELLS_MM[0])
    count = len(coarse.areas)
    is_tooth = slots < GUM
    means = group_means(np.column_stack([slots != GUM, ups @ axes]), cells.areas, parents, count)
    return build_pyramid(coarse, FINDER_CELLS_MM), {
        "finder_shares": means[:, 0].copy(),
        "finder_ups": means[:, 1:].copy(),
        "finder_places": group_means(_PLACES[slots, None], cells.areas * is_tooth, parents, count)[:, 0],
    }


def _labeller_example(jaw: _Sampled, rng: np.random.Generator) -> tuple[list[Level], Arrays]:
    """The cells near the teeth, in a frame that is as far off as the finder's may be."""
    arch = jaw.arch
    near = _near_teeth(jaw, rng)
    frame = _rough_frame(jaw, rng)
    cells = jaw.cells.take(near).in_frame(*frame)
    levels = build_pyramid(cells, LABELLER_CELLS_MM)
    cell_slots = jaw.cell_slots[near]
    triangles = arch.triangles()
    areas = triangles.areas

    # Most of the faces are drawn from near a margin, where their labels are in doubt.
    around = cell_slots[levels[0].neighbours]
    odds = np.zeros(len(near))
    odds[near] = np.where((around != cell_slots[:, None]).any(1), 1, 0.06)
    covered = np.cumsum(odds[jaw.cell_of_face] * areas)
    chosen = np.searchsorted(covered, (np.arange(_FACES_AN_ARCH) + 0.5) / _FACES_AN_ARCH * covered[-1])
    _, points, normals = triangles.take(chosen)
    if rng.random() < _DENSE_SHARE:
        points, normals = _as_if_dense(arch, triangles, chosen, rng)
    face_positions = ((points - frame.origin) @ frame.axes).astype(np.float32)
    face_normals = (normals @ frame.axes).astype(np.float32)
    queries = build_queries(cells, face_positions, face_normals)
    is_reached = queries.cells[:, 0] != NOBODY  # a large face may stretch far beyond the cells
    chosen = chosen[is_reached]

    teeth = arch.teeth
    tooth_areas = np.bincount(arch.slots, areas, GUM)[teeth]
    tooth_of_slot = np.full(UNKNOWN + 1, -1)
    tooth_of_slot[teeth] = np.arange(len(teeth))
    return levels, {
        **{f"queries.{name}": values[is_reached] for name, values in queries._asdict().items()},
        "cell_teeth": tooth_of_slot[cell_slots],
        "cell_weights": np.minimum(cells.areas, 1) * (cell_slots != UNKNOWN),
        "face_teeth": tooth_of_slot[arch.slots[chosen]],
        "face_weights": (arch.slots[chosen] != UNKNOWN).astype(np.float32),
        "face_positions": face_positions[is_reached],
        "centres": ((arch.centres()[teeth] - frame.origin) @ frame.axes).astype(np.float32),
        "slots": teeth,
        "slot_weights": ((tooth_areas > _LEAST_NUMBERED_MM2) & arch.is_numbered).astype(np.float32),
        "prepared": np.isin(teeth, arch.prepared).astype(np.float32),
    }


def _as_if_dense(
    arch: LabelledArch, triangles: Triangles, chosen: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return a point in each chosen face, and its normal, as a scanner's own dense mesh would have them."""
    corners = arch.faces[chosen]
    shares = rng.dirichlet(np.ones(3), len(chosen))
    vertex_normals = group_means(
        np.repeat(triangles.normals, 3, 0), np.ones(arch.faces.size), arch.faces.ravel(), len(arch.vertices)
    )
    rounded = np.einsum("qk,qkc->qc", shares, vertex_normals[corners])
    normals = triangles.normals[chosen] + rng.uniform(0.3, 1) * (rounded - triangles.normals[chosen])
    normals += rng.normal(0, rng.uniform(0.01, 0.12), normals.shape)
    points = np.einsum("qk,qkc->qc", shares, arch.vertices[corners])
    return points, normals / np.linalg.norm(normals, axis=1, keepdims=True)


def _near_teeth(jaw: _Sampled, rng: np.random.Generator) -> np.ndarray:
    """Choose the cells that the finder might pass on: round the teeth, and round some things that are not."""
    seeds = jaw.cell_slots != GUM
    false_count = rng.integers(1, 6) if rng.random() < 0.4 else 0
    if not seeds.any():
        false_count = 40
    positions = jaw.cells.positions
    false_seeds = positions[rng.integers(len(seeds), size=false_count)]
    coarse, parents = coarsen(jaw.cells, FINDER_CELLS_MM[0])
    holds_tooth = np.bincount(parents, seeds) > 0
    landmarks = np.concatenate([coarse.positions[holds_tooth], false_seeds])
    is_near = nearest_within(landmarks, coarse.positions, rng.uniform(2.2, 4.2)) != NOBODY
    near = is_near[parents]
    return near & (np.cumsum(near) <= _MOST_CELLS)


def _rough_frame(jaw: _Sampled, rng: np.random.Generator) -> Frame:
    tooth_areas = jaw.cells.areas * ((jaw.cell_slots < GUM) + 1e-6)
    mean_normal = tooth_areas @ jaw.cells.normals / tooth_areas.sum()
    up = jaw.up + 2 * rng.random() * mean_normal
    origin, axes = arch_frame(jaw.cells.positions, tooth_areas, _PLACES[jaw.cell_slots], up)
    count = len(jaw.arch.teeth)
    spin_deg = 8 if count > 9 else 15
    if rng.random() < (0.25 if count < 6 else 0.02):
        spin_deg = 120
    error = Rotation.from_euler("xyz", rng.normal(0, [6, 6, spin_deg]), degrees=True)
    return Frame(origin + axes @ rng.normal(0, [1.5, 1.5, 0.7]), axes @ error.as_matrix())


def _renumbered(examples: list[tuple[list[Level], Arrays]]) -> list[tuple[list[Level], Arrays]]:
    """Number the cells and teeth through the whole batch. Gum gets the number after the last tooth."""
    gum = sum(len(targets["slots"]) for _, targets in examples)
    first_cell = first_tooth = 0
    for arch, (levels, targets) in enumerate(examples):
        targets["queries.cells"] += first_cell
        for name in ("cell_teeth", "face_teeth"):
            targets[name] = np.where(targets[name] < 0, gum, targets[name] + first_tooth)
        targets["tooth_arches"] = np.full(len(targets["slots"]), arch)
        targets["face_arches"] = np.full(len(targets["face_teeth"]), arch)
        first_cell += len(levels[0].areas)
        first_tooth += len(targets["slots"])
    return examples


def _joined(network: str, examples: list[tuple[list[Level], Arrays]]) -> Arrays:
    arrays = {name: np.concatenate([targets[name] for _, targets in examples]) for name in examples[0][1]}
    for depth, level in enumerate(join_pyramids([levels for levels, _ in examples])):
        arrays |= {f"{network}.{depth}.{name}": values for name, values in level._asdict().items()}
    return arrays
