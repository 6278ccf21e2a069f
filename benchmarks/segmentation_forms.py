"""Labelled arches in the forms that the segmenter is measured on. None of this is the training's own augmentation."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

from raydent.teeth.numbering import quadrant
from raydent.teeth.reading import read_surface

_BASE_MM = 6.0


class Arch(NamedTuple):
    mesh: trimesh.Trimesh
    fdis: np.ndarray
    """Of the faces, 0 for gum."""


def labelled_arches(folder: Path) -> Iterator[tuple[str, Arch]]:
    """Yield each mesh under the folder that has a Teeth3DS JSON file beside it, with its name."""
    for sidecar in sorted(folder.rglob("*.json")):
        (path,) = (path for path in sidecar.parent.glob(f"{sidecar.stem}.*") if path != sidecar)
        surface = read_surface(path, sidecar=sidecar, unit="mm")
        yield path.stem, Arch(trimesh.Trimesh(surface.vertices, surface.faces, process=False), surface.labels)


def moved(arch: Arch, rng: np.random.Generator) -> Arch:
    vertices = Rotation.random(rng=rng).apply(np.array(arch.mesh.vertices)) + rng.uniform(-100, 100, 3)
    return Arch(trimesh.Trimesh(vertices, arch.mesh.faces, process=False), arch.fdis)


def whole(arch: Arch) -> list[Arch]:
    return [arch]


def halves(arch: Arch) -> list[Arch]:
    """Cut by the plane that lies midway between the two sides' teeth."""
    centres = {fdi: _centre(arch, fdi) for fdi in np.unique(arch.fdis[arch.fdis > 0]).tolist()}
    pairs = np.array(
        [(centres[fdi], centres[fdi + 10]) for fdi in centres if quadrant(fdi) % 2 and fdi + 10 in centres]
    )
    across = (pairs[:, 1] - pairs[:, 0]).sum(0)
    # The first pair is the front one, so the plane passes between the central incisors.
    side = (arch.mesh.triangles_center - pairs[0].mean(0)) @ across > 0
    return [
        Arch(trimesh.Trimesh(arch.mesh.vertices, arch.mesh.faces[kept], process=False), arch.fdis[kept])
        for kept in (side, ~side)
    ]


def on_closed_base(arch: Arch) -> list[Arch]:
    """Draw the longest rim down to a plane, and close it there."""
    mesh = arch.mesh.copy()
    mesh.merge_vertices()
    centres = np.array([_centre(arch, fdi) for fdi in np.unique(arch.fdis[arch.fdis > 0])])
    up = np.linalg.svd(centres - centres.mean(0))[2][2]
    up *= np.sign((mesh.area_faces * (arch.fdis > 0)) @ mesh.face_normals @ up)
    open_edges = mesh.edges[trimesh.grouping.group_rows(mesh.edges_sorted, require_count=1)]
    if not len(open_edges):
        return [arch]
    rims = trimesh.graph.connected_components(open_edges)
    start, end = open_edges[np.isin(open_edges[:, 0], max(rims, key=len))].T

    heights = mesh.vertices @ up
    feet = mesh.vertices - np.outer(heights - heights.min() + _BASE_MM, up)
    count = len(feet)
    middle = np.full(len(start), 2 * count)
    added = [
        (end, start, start + count),
        (end, start + count, end + count),
        (end + count, start + count, middle),
    ]
    faces = np.concatenate([mesh.faces, *(np.stack(corners, 1) for corners in added)])
    closed = trimesh.Trimesh(np.vstack([mesh.vertices, feet, feet[start].mean(0)]), faces, process=False)
    closed.remove_unreferenced_vertices()
    return [Arch(closed, np.pad(arch.fdis, (0, 3 * len(start))))]


def dense(arch: Arch) -> list[Arch]:
    """Split each face into 16, and round the result off, for as many faces as a scanner exports."""
    mesh = arch.mesh.subdivide().subdivide()
    trimesh.smoothing.filter_taubin(mesh, iterations=6)
    return [Arch(mesh, np.repeat(arch.fdis, 16))]


def _centre(arch: Arch, fdi: int) -> np.ndarray:
    own = arch.fdis == fdi
    return np.average(arch.mesh.triangles_center[own], 0, arch.mesh.area_faces[own])


FORMS = {"whole": whole, "halves": halves, "base": on_closed_base, "dense": dense}
