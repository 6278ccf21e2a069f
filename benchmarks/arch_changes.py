"""Arches as other scanners and segmenters would give them.

These change meshes. Training's augmentation changes points, with other code.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import trimesh
from scipy.spatial import KDTree

from raydent.teeth.poses.rows import row_to_matrix


@dataclass(frozen=True)
class Arch:
    """A segmented arch with its labelled poses, in millimetres."""

    vertices: np.ndarray
    faces: np.ndarray
    labels: np.ndarray
    """The FDI number of each face; 0 for gum."""
    rows: list[dict[str, Any]]
    """Its teeth's poses."""


def finer(arch: Arch) -> Arch:
    """Split each face into four."""
    vertices, faces, children = trimesh.remesh.subdivide(arch.vertices, arch.faces, return_index=True)
    labels = np.empty(len(faces), int)
    labels[np.array(list(children.values()))] = arch.labels[list(children), None]
    return Arch(vertices, faces, labels, arch.rows)


def smoothed(arch: Arch, _: np.random.Generator) -> Arch:
    """Remesh the arch finer, and smooth it."""
    arch = finer(arch)
    mesh = trimesh.smoothing.filter_taubin(
        trimesh.Trimesh(arch.vertices, arch.faces, process=False), iterations=20
    )
    return replace(arch, vertices=np.array(mesh.vertices))


def closed(arch: Arch, _: np.random.Generator) -> Arch:
    """Join each crown's rim to a point 1 mm below its middle, and remove the gum."""
    vertices = [arch.vertices]
    faces = []
    labels = []
    for row in arch.rows:
        own = arch.faces[arch.labels == row["fdi"]]
        edges = trimesh.geometry.faces_to_edges(own)
        rim = edges[trimesh.grouping.group_rows(np.sort(edges, axis=1), require_count=1)]
        apex = arch.vertices[rim[:, 0]].mean(0) - row_to_matrix(row)[:3, 2]
        faces.append(np.vstack([own, np.insert(rim[:, ::-1], 2, sum(map(len, vertices)), axis=1)]))
        vertices.append(apex[None])
        labels += [row["fdi"]] * len(faces[-1])
    return Arch(np.vstack(vertices), np.vstack(faces), np.array(labels), arch.rows)


def short_margins(arch: Arch, _: np.random.Generator) -> Arch:
    """Label as gum each face that is within 1 mm of the gum."""
    arch = finer(arch)
    gum = KDTree(arch.vertices[np.unique(arch.faces[arch.labels == 0])])
    distances_mm, _ = gum.query(arch.vertices[arch.faces].mean(1), distance_upper_bound=1)
    return replace(arch, labels=arch.labels * (distances_mm > 1))


def long_margins(arch: Arch, _: np.random.Generator) -> Arch:
    """Give each face of gum that is within 1 mm of a tooth that tooth's label."""
    arch = finer(arch)
    corners = arch.faces[arch.labels > 0].ravel()
    corner_labels = np.append(arch.labels[arch.labels > 0].repeat(3), 0)  # the last is for "none in reach"
    teeth = KDTree(arch.vertices[corners])
    _, nearest = teeth.query(arch.vertices[arch.faces].mean(1), distance_upper_bound=1)
    return replace(arch, labels=np.where(arch.labels > 0, arch.labels, corner_labels[nearest]))


def brackets(arch: Arch, _: np.random.Generator) -> Arch:
    """Raise a block of 3 x 3 mm by 1.5 mm from the middle of every crown's cheek side."""
    arch = finer(arch)
    vertices = arch.vertices.copy()
    for row in arch.rows:
        own = np.unique(arch.faces[arch.labels == row["fdi"]])
        pose = row_to_matrix(row)
        x, y, z = ((vertices[own] - pose[:3, 3]) @ pose[:3, :3]).T
        in_block = (np.abs(x) < 1.5) & (np.abs(z - z.min() / 2) < 1.5) & (y > 0.5)
        vertices[own[in_block]] += 1.5 * pose[:3, 1]
    return replace(arch, vertices=vertices)


def misnumbered(arch: Arch, rng: np.random.Generator) -> Arch:
    """Swap two teeth's numbers in seven arches of ten: one tooth in ten. Half of the pairs are neighbours."""
    numbers = np.arange(100)
    fdis = sorted(row["fdi"] for row in arch.rows)
    if rng.random() < 0.7:
        first = rng.integers(len(fdis) - 1)
        pair = np.take(fdis, [first, first + 1]) if rng.random() < 0.5 else rng.choice(fdis, 2, replace=False)
        numbers[pair] = pair[::-1]
    return replace(
        arch, labels=numbers[arch.labels], rows=[row | {"fdi": int(numbers[row["fdi"]])} for row in arch.rows]
    )


CHANGES = {
    each.__name__: each for each in (smoothed, closed, short_margins, long_margins, brackets, misnumbered)
}
