"""What the networks read: a surface's cells at several sizes, with the graph of each size."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from raydent.teeth.segmentation.geometry.cells import CELL_MM, Cells, coarsen
from raydent.teeth.segmentation.geometry.neighbours import convexity, within

FINDER_CELLS_MM = (2.2, 4.4, 8.8)
LABELLER_CELLS_MM = (CELL_MM, 2 * CELL_MM, 4 * CELL_MM, 8 * CELL_MM)
FEATURES = 8
_NEIGHBOURS = 12
_REACH_CELLS = 1.55
_QUERY_NEIGHBOURS = 5
_QUERY_REACH_MM = 1.75 * CELL_MM  # the diagonal of a cell, so that a face always reaches its own
QUERY_FEATURES = 9


class Level(NamedTuple):
    """The n cells of one size, of one arch or of several: NumPy arrays, or tensors of them."""

    positions: Any
    """(n, 3), in mm."""
    features: Any
    """(n, FEATURES): the normal, its length, the area and three measures of convexity."""
    areas: Any
    neighbours: Any
    """(n, k) int32 rows of this level."""
    parents: Any
    """(n,) int64 rows of the next level. In the last level, the arch's number in the batch."""


class Queries(NamedTuple):
    """q faces to be labelled, each seen from its nearest cells of the first level."""

    cells: Any
    """(q, k) int64."""
    features: Any
    """(q, k, QUERY_FEATURES)."""
    weights: Any
    """(q, k), with a sum of 1 for each face."""


def build_pyramid(cells: Cells, sizes_mm: Sequence[float]) -> list[Level]:
    """Build a level for each size. `cells` have the first size already."""
    levels = []
    for index, size_mm in enumerate(sizes_mm):
        neighbours = within(cells.positions, cells.positions, _REACH_CELLS * size_mm, _NEIGHBOURS)
        features = np.empty((len(cells.areas), FEATURES), np.float32)
        # The factors bring each feature's spread near to 1.
        features[:, :3] = 1.5 * cells.normals
        features[:, 3] = 5 * (1 - np.sqrt(np.einsum("nc,nc->n", cells.normals, cells.normals)))
        features[:, 4] = np.minimum(2 * cells.areas / size_mm**2, 5) - 1.4
        features[:, 5] = 15 / size_mm * cells.bulges
        features[:, 6:] = 6 / size_mm * convexity(cells.positions, cells.normals, neighbours)
        if index + 1 < len(sizes_mm):
            coarser, parents = coarsen(cells, sizes_mm[index + 1])
        else:
            coarser, parents = cells, np.zeros(len(features))
        levels.append(Level(cells.positions, features, cells.areas, neighbours, parents.astype(np.int64)))
        cells = coarser
    return levels


def build_queries(cells: Cells, centroids: np.ndarray, normals: np.ndarray) -> Queries:
    """Describe faces, by their (q, 3) centroids and normals, as seen from the cells around them."""
    near = within(cells.positions, centroids, _QUERY_REACH_MM, _QUERY_NEIGHBOURS).astype(np.int64)
    steps = (centroids[:, None] - cells.positions.take(near, 0)) / np.float32(CELL_MM)
    cell_normals = cells.normals.take(near, 0)
    features = np.empty((*near.shape, QUERY_FEATURES), np.float32)
    features[..., :3] = 2 * steps
    features[..., 3:6] = 2 * (normals[:, None] - cell_normals)
    agreement = np.einsum("qkc,qc->qk", cell_normals, normals)
    features[..., 6] = 2 * (1 - agreement)
    features[..., 7] = 4 * np.einsum("qkc,qkc->qk", steps, cell_normals)
    features[..., 8] = 4 * np.einsum("qkc,qc->qk", steps, normals)
    # A cell that faces the other way is across a gap, on the next tooth.
    weights = np.exp(agreement - 2 * np.einsum("qkc,qkc->qk", steps, steps)) + np.float32(1e-12)
    return Queries(near, features, weights / np.einsum("qk->q", weights)[:, None])


def join_pyramids(pyramids: Sequence[list[Level]]) -> list[Level]:
    """Join several arches' pyramids into one, in which no edge leads from one arch to another."""
    counts = np.array([[len(level.areas) for level in pyramid] + [1] for pyramid in pyramids])
    firsts = (np.cumsum(counts, 0) - counts).tolist()
    joined = []
    for depth, levels in enumerate(zip(*pyramids, strict=True)):
        shifted = [
            level._replace(
                neighbours=level.neighbours + first[depth], parents=level.parents + first[depth + 1]
            )
            for level, first in zip(levels, firsts, strict=True)
        ]
        joined.append(Level(*map(np.concatenate, zip(*shifted, strict=True))))
    return joined
