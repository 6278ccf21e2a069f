"""Arches as other scanners and segmenters would give them. Meshes are changed, where training changes points."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import trimesh
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation


@dataclass(frozen=True)
class Arch:
    vertices: np.ndarray
    faces: np.ndarray
    labels: np.ndarray
    """The FDI number of each face; 0 for gum."""
    rows: list[dict[str, Any]]
    """Its teeth's poses."""


def pose_of(row: dict[str, Any]) -> tuple[Rotation, np.ndarray]:
    return Rotation.from_quat([row[name] for name in ("qx", "qy", "qz", "qw")]), np.array(
        [row[name] for name in "xyz"]
    )


def finer(arch: Arch) -> Arch:
    vertices, faces, children = trimesh.remesh.subdivide(arch.vertices, arch.faces, return_index=True)
    labels = np.empty(len(faces), int)
    labels[np.array(list(children.values()))] = arch.labels[list(children), None]
    return Arch(vertices, faces, labels, arch.rows)


def smoothed(arch: Arch, _: np.random.Generator) -> Arch:
    arch = finer(arch)
    mesh = trimesh.smoothing.filter_taubin(
        trimesh.Trimesh(arch.vertices, arch.faces, process=False), iterations=20
    )
    return replace(arch, vertices=np.array(mesh.vertices))


def closed(arch: Arch, _: np.random.Generator) -> Arch:
    """Each crown's rim is joined to a point 1 mm below its middle, and the gum goes."""
    vertices, faces, labels = [arch.vertices], [], []
    for row in arch.rows:
        own = arch.faces[arch.labels == row["fdi"]]
        edges = trimesh.geometry.faces_to_edges(own)
        rim = edges[trimesh.grouping.group_rows(np.sort(edges, axis=1), require_count=1)]
        apex = arch.vertices[rim[:, 0]].mean(0) - pose_of(row)[0].apply([0, 0, 1])
        faces.append(np.vstack([own, np.insert(rim[:, ::-1], 2, sum(map(len, vertices)), axis=1)]))
        vertices.append(apex[None])
        labels += [row["fdi"]] * len(faces[-1])
    return Arch(np.vstack(vertices), np.vstack(faces), np.array(labels), arch.rows)


def short_margins(arch: Arch, _: np.random.Generator) -> Arch:
    arch = finer(arch)
    gum = KDTree(arch.vertices[np.unique(arch.faces[arch.labels == 0])])
    return replace(
        arch,
        labels=arch.labels * (gum.query(arch.vertices[arch.faces].mean(1), distance_upper_bound=1)[0] > 1),
    )


def long_margins(arch: Arch, _: np.random.Generator) -> Arch:
    arch = finer(arch)
    corners, owners = arch.faces[arch.labels > 0].ravel(), arch.labels[arch.labels > 0].repeat(3)
    nearest = KDTree(arch.vertices[corners]).query(arch.vertices[arch.faces].mean(1), distance_upper_bound=1)[
        1
    ]
    return replace(arch, labels=np.where(arch.labels > 0, arch.labels, np.append(owners, 0)[nearest]))


def brackets(arch: Arch, _: np.random.Generator) -> Arch:
    """A block of 3 x 3 mm stands 1.5 mm proud of the middle of every crown's cheek side."""
    arch = finer(arch)
    vertices = arch.vertices.copy()
    for row in arch.rows:
        own, (rotation, origin) = np.unique(arch.faces[arch.labels == row["fdi"]]), pose_of(row)
        x, y, z = rotation.inv().apply(vertices[own] - origin).T
        vertices[own[(np.abs(x) < 1.5) & (np.abs(z - z.min() / 2) < 1.5) & (y > 0.5)]] += rotation.apply(
            [0, 1.5, 0]
        )
    return replace(arch, vertices=vertices)


def misnumbered(arch: Arch, rng: np.random.Generator) -> Arch:
    """In seven arches of ten, two teeth swap numbers: one tooth in ten. Half of the pairs are neighbours."""
    numbers, fdis = np.arange(100), sorted(row["fdi"] for row in arch.rows)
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
