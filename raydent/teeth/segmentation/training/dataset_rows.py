"""A labelled arch as a row of a dataset."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from raydent.teeth import numbering
from raydent.teeth.segmentation.geometry.cells import WELD_MM, Triangles, cube_numbers, group_means, measure
from raydent.teeth.segmentation.geometry.frames import arch_frame
from raydent.teeth.segmentation.slots import FDI_OF_SLOT, JAW_SLOTS, PLACE_OF_SLOT, SLOTS, slot_of

GUM = SLOTS
UNKNOWN = SLOTS + 1
"""Faces whose label cannot be right. Nothing is learned from them."""

SCHEMA = pa.schema(
    [
        ("vertices", pa.binary()),  # (n, 3) float32, in mm, in the arch's own frame
        ("faces", pa.binary()),  # (m, 3) int32
        ("face_slots", pa.binary()),  # (m,) uint8
        ("is_numbered", pa.bool_()),
    ]
)

_MOST_FACES = 40_000
_SIMPLIFIED_MM = 0.4
_TOOTH_REACH_MM = 12.0
_LEAST_TOOTH_MM2 = 3.0


@dataclass(frozen=True)
class LabelledArch:
    """One jaw, with z towards the bite, y towards the front teeth, and quadrant 1 or 3 at negative x."""

    vertices: np.ndarray
    faces: np.ndarray
    slots: np.ndarray
    """Each face's slot, or `GUM` or `UNKNOWN`."""
    is_numbered: bool = True
    """False if the teeth's outlines are to be learned, but not their numbers."""
    prepared: tuple[int, ...] = ()
    """The slots of teeth that are ground down for crowns."""

    @property
    def teeth(self) -> np.ndarray:
        """The slots that hold a tooth, in order along the arch."""
        return np.flatnonzero(np.bincount(self.slots, minlength=SLOTS)[:SLOTS])

    def triangles(self) -> Triangles:
        return measure(self.vertices, self.faces)

    def centres(self) -> np.ndarray:
        """Return (UNKNOWN + 1, 3): the centroid of each slot's faces."""
        areas, centroids, _ = self.triangles()
        return group_means(centroids, areas, self.slots, UNKNOWN + 1)

    def keeping(self, chosen: np.ndarray) -> "LabelledArch":
        """Return the arch with only the faces of this (m,) mask."""
        return replace(self, faces=self.faces.compress(chosen, 0), slots=self.slots[chosen])

    def adding(self, vertices: np.ndarray, faces: np.ndarray, slots: np.ndarray | int) -> "LabelledArch":
        return replace(
            self,
            vertices=np.concatenate([self.vertices, vertices], dtype=np.float32),
            faces=np.concatenate([self.faces, faces + len(self.vertices)], dtype=np.int32),
            slots=np.concatenate([self.slots, np.full(len(faces), slots, np.uint8)]),
        )

    def compacted(self) -> "LabelledArch":
        """Return the arch without the vertices that no face uses."""
        is_used = np.zeros(len(self.vertices), bool)
        is_used[self.faces] = True
        numbers = np.cumsum(is_used, dtype=np.int32) - 1
        return replace(self, vertices=self.vertices.compress(is_used, 0), faces=numbers[self.faces])

    def face_fdis(self) -> np.ndarray:
        return np.append(FDI_OF_SLOT, np.zeros(2, np.uint8))[self.slots]


def training_rows(
    vertices: np.ndarray, faces: np.ndarray, face_fdis: np.ndarray, *, is_numbered: bool = True
) -> list[dict[str, Any]]:
    """Return a row for each jaw of a mesh in mm, from the FDI number of each face (0 for gum)."""
    slots = np.full(len(faces), GUM, np.uint8)
    for fdi in np.unique(face_fdis[face_fdis > 0]).tolist():
        slots[face_fdis == fdi] = slot_of(fdi) if numbering.is_fdi(fdi) else UNKNOWN
    whole = _simplified(LabelledArch(vertices - vertices.mean(0), faces, slots, is_numbered))
    arches = [_upright(arch) for arch in _by_jaw(_without_stray_labels(whole))]
    return [
        {
            "vertices": arch.vertices.astype("<f4").tobytes(),
            "faces": arch.faces.astype("<i4").tobytes(),
            "face_slots": arch.slots.tobytes(),
            "is_numbered": is_numbered,
        }
        for arch in arches
    ]


def decode(rows: pa.Table) -> list[LabelledArch]:
    return [
        LabelledArch(
            np.frombuffer(row["vertices"], "<f4").reshape(-1, 3).copy(),
            np.frombuffer(row["faces"], "<i4").reshape(-1, 3).copy(),
            np.frombuffer(row["face_slots"], np.uint8).copy(),
            row["is_numbered"],
        )
        for row in rows.select(SCHEMA.names).to_pylist()
    ]


def _simplified(arch: LabelledArch) -> LabelledArch:
    """Weld the vertices. In a dense mesh, also merge those that are far closer together than the cells."""
    size_mm = _SIMPLIFIED_MM if len(arch.faces) > _MOST_FACES else WELD_MM
    numbers, count = cube_numbers(arch.vertices.astype(np.float32), size_mm)
    vertices = group_means(arch.vertices, np.ones(len(numbers)), numbers, count)
    arch = replace(arch, vertices=vertices, faces=numbers[arch.faces])
    return arch.keeping(arch.triangles().areas > 0)


def _without_stray_labels(arch: LabelledArch) -> LabelledArch:
    """Mark as unknown any speck of a label, and all of a label that covers more than one tooth."""
    areas, centroids, _ = arch.triangles()
    slots = arch.slots.copy()
    for slot in arch.teeth:
        own = np.flatnonzero(slots == slot)
        far = np.linalg.norm(centroids[own] - np.median(centroids[own], 0), axis=1) > _TOOTH_REACH_MM
        if areas[own].sum() < _LEAST_TOOTH_MM2 or areas[own[far]].sum() > 0.1 * areas[own].sum():
            slots[own] = UNKNOWN
        slots[own[far]] = UNKNOWN
    return replace(arch, slots=slots)


def _by_jaw(arch: LabelledArch) -> list[LabelledArch]:
    """Split a mesh of both jaws, giving each face to the jaw of the nearest tooth."""
    jaws = np.unique(arch.teeth // JAW_SLOTS)
    if len(jaws) < 2:
        return [arch] * len(jaws)
    from scipy.spatial import KDTree

    centroids = arch.triangles().centroids
    is_tooth = arch.slots < GUM
    nearest = KDTree(centroids[is_tooth]).query(centroids)[1]
    return [arch.keeping(arch.slots[is_tooth][nearest] // JAW_SLOTS == jaw) for jaw in jaws]


def _upright(arch: LabelledArch) -> LabelledArch:
    """Move the arch into its own frame, with its faces wound outwards."""
    areas, centroids, normals = arch.triangles()
    is_tooth = arch.slots < GUM
    tooth_areas = areas * is_tooth
    faces = arch.faces
    if tooth_areas @ ((centroids - arch.centres()[arch.slots]) * normals).sum(1) < 0:
        faces = faces[:, ::-1]
        normals = -normals
    # Open crowns face the bite on the whole. Closed ones do not, but they stand above the gum.
    up = tooth_areas @ normals / tooth_areas.sum()
    if np.linalg.norm(up) < 0.05:
        up = tooth_areas @ centroids / tooth_areas.sum() - areas @ centroids / areas.sum()
    places = PLACE_OF_SLOT[np.minimum(arch.slots, SLOTS - 1)]
    origin, axes = arch_frame(centroids, tooth_areas, places, up)
    return replace(arch, vertices=(arch.vertices - origin) @ axes, faces=faces)
