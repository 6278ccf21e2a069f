"""From cells to faces, with each margin refined on the mesh itself."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from raydent.compiled import kernel
from raydent.teeth.segmentation.geometry.cells import Cells, coarsen
from raydent.teeth.segmentation.geometry.topology import OPEN, regions
from raydent.teeth.segmentation.inference.clusters import assign
from raydent.teeth.segmentation.inference.views import Ballots, View, mean_ballots
from raydent.teeth.segmentation.preprocess import RawArch

# Faces that share a cube of this size share one query, which bounds the network's work on a dense mesh.
_QUERY_MM = 0.3
_SURE_LOGIT = 3.0
_MOST_LOGIT = 4.0
# The answers are then spread over about this distance along the surface, but hardly across a crease.
_SPREAD_MM = 0.25
_SPREAD_ROUNDS = 8
_CREASE_RADIUS_MM = 0.6
_ISLAND_SHARE = 0.25
_GUM_ISLAND_MM2 = 6.0


class FaceTeeth(NamedTuple):
    teeth: np.ndarray
    """(m,): each face's tooth, or the number of teeth for gum and for faces of another jaw."""
    doubts: np.ndarray
    """(t,): the area that may be on the wrong side of each tooth's margin, as a share of the tooth's."""


def label_faces(scan: RawArch, rows: np.ndarray, views: Sequence[View], centres: np.ndarray) -> FaceTeeth:
    """Label the faces of one jaw, whose cells are these `rows` of the scan's."""
    gum = len(centres)
    cell_ballots = mean_ballots([view.cell_ballots for view in views])
    cell_teeth = assign(cell_ballots, centres)
    differs = (cell_teeth[views[0].neighbours] != cell_teeth[:, None]).any(1)
    in_doubt = differs | (np.abs(cell_ballots.tooth_logits) < _SURE_LOGIT)

    def for_faces(values: np.ndarray, elsewhere: int) -> np.ndarray:
        of_cells = np.full(len(scan.cells.areas), elsewhere, values.dtype)
        of_cells[rows] = values
        return of_cells[scan.cell_of_face]

    teeth = for_faces(cell_teeth.astype(np.uint8), gum)
    band = np.flatnonzero(for_faces(in_doubt, False))
    doubtful_mm2 = np.zeros(gum + 1)
    if len(band):
        ballots = _band_ballots(scan, band, views[-1])
        teeth[band] = assign(ballots, centres)
        nearest = assign(ballots._replace(tooth_logits=np.ones(len(band))), centres)
        wrong_mm2 = scan.areas[band] * expit(-np.abs(ballots.tooth_logits))
        doubtful_mm2 += np.bincount(nearest, wrong_mm2, gum + 1)
    teeth = without_islands(teeth, scan.adjacent, scan.areas, gum)
    areas = np.bincount(teeth, scan.areas, gum + 1)
    return FaceTeeth(teeth, (doubtful_mm2 / np.maximum(areas, 1))[:gum])


def _band_ballots(scan: RawArch, band: np.ndarray, view: View) -> Ballots:
    """Ask one view about the faces near the margins. To average two is no more exact."""
    areas, centroids, normals = scan.triangles(band)
    queries, query_of_face = coarsen(Cells(centroids, normals, areas, np.zeros_like(areas)), _QUERY_MM)
    directions = queries.normals / np.maximum(np.linalg.norm(queries.normals, axis=1, keepdims=True), 1e-3)
    asked = view.face_ballots(queries.positions, directions)
    values = np.column_stack([asked.tooth_logits.clip(-_MOST_LOGIT, _MOST_LOGIT), asked.targets])

    # One place more than there are faces, so that `OPEN` maps to itself.
    row_in_band = np.full(len(scan.faces) + 1, OPEN, np.int32)
    row_in_band[band] = np.arange(len(band))
    adjacent = row_in_band[scan.adjacent.take(band, 0)]
    links = _conductances(centroids, normals, adjacent, _SPREAD_MM, _CREASE_RADIUS_MM)
    spread = _diffuse(values.take(query_of_face, 0), areas, adjacent, links, _SPREAD_ROUNDS)
    return Ballots(spread[:, 0], spread[:, 1:])


@kernel(fastmath=True)
def _conductances(
    centroids: np.ndarray, normals: np.ndarray, adjacent: np.ndarray, spread_mm: float, crease_mm: float
) -> np.ndarray:
    """Return (m, 3), in mm²: how strongly each face is tied to each neighbour. A concave fold weakens the tie."""
    links = np.zeros(adjacent.shape, np.float32)
    for face in range(len(adjacent)):
        for corner in range(3):
            other = adjacent[face, corner]
            if other == OPEN:
                continue
            bend = 0.0
            squared = 1e-12
            for axis in range(3):
                step = centroids[other, axis] - centroids[face, axis]
                bend += step * (normals[other, axis] - normals[face, axis])
                squared += step * step
            concavity = max(-bend / squared, 0.0) * crease_mm
            links[face, corner] = spread_mm**2 / (1 + concavity**2)
    return links


@kernel(fastmath=True)
def _diffuse(
    values: np.ndarray, areas: np.ndarray, adjacent: np.ndarray, links: np.ndarray, rounds: int
) -> np.ndarray:
    """Smooth (m, 4) values by Jacobi's method. Each face holds on to its own in proportion to its area."""
    current = values.copy()
    following = np.empty_like(values)
    for _ in range(rounds):
        for face in range(len(values)):
            scale = 1 / (areas[face] + links[face, 0] + links[face, 1] + links[face, 2])
            for channel in range(4):
                total = areas[face] * values[face, channel]
                for corner in range(3):
                    total += links[face, corner] * current[adjacent[face, corner], channel]
                following[face, channel] = total * scale
        current, following = following, current
    return current


def without_islands(teeth: np.ndarray, adjacent: np.ndarray, areas: np.ndarray, gum: int) -> np.ndarray:
    """Give each stray patch of a tooth, and each speck of gum, the label of the largest region that it touches.

    A patch that touches nothing, such as a bracket that is a piece of its own, keeps its label.
    """
    region = regions(teeth, adjacent)
    region_areas = np.bincount(region, areas)
    labels = np.empty(len(region_areas), teeth.dtype)
    labels[region] = teeth
    largest = np.zeros(gum + 1)
    np.maximum.at(largest, labels, region_areas)
    is_island = region_areas < np.where(labels == gum, _GUM_ISLAND_MM2, _ISLAND_SHARE * largest[labels])

    faces = np.flatnonzero(is_island[region])
    others = adjacent[faces].ravel()
    islands = np.repeat(region[faces], 3)[others != OPEN]
    touched = region[others[others != OPEN]]
    order = np.flatnonzero(~is_island[touched])
    order = order[np.argsort(region_areas[touched[order]])]
    labels[islands[order]] = labels[touched[order]]
    return labels[region]
