"""One tooth's triangles to a clean cloud of surface points."""

from dataclasses import dataclass

import numpy as np

from raydent.teeth.crowns.faces import Faces, survey
from raydent.teeth.crowns.sampling import sample_surface


@dataclass(frozen=True)
class Crown:
    centre: np.ndarray
    """The surface's centroid in the scan, in millimetres."""
    points: np.ndarray
    """(n, 6) positions from the centre and outward normals. Any prefix covers the surface evenly."""
    across_mm: float
    flags: tuple[str, ...] = ()
    label: int | None = None
    fdi: int | None = None


def in_millimetres(vertices: np.ndarray, scale: float = 1.0) -> np.ndarray:
    """As `make_crown` takes them: contiguous float64, with no -0, whose bits differ from 0's."""
    scaled = np.multiply(vertices, scale, dtype=float, order="C")
    return np.add(scaled, 0.0, out=scaled)


def make_crown(vertices: np.ndarray, faces: np.ndarray, points: int) -> Crown | None:
    """Sample these faces, less their repeats and stray islands. None if they have no area."""
    faces = np.ascontiguousarray(faces, np.int64)
    found = survey(vertices, faces)
    if not (whole := found.areas.sum()):
        return None

    flags, areas = [], found.areas * _belongs(found)
    if areas.sum() < 0.85 * whole:
        flags.append("split_label")
    centre = areas @ found.centroids / areas.sum()
    cloud = sample_surface(vertices, faces, areas, found.centroids, found.normals, centre, points)
    positions, normals = cloud[:256, :3], cloud[:256, 3:]
    # Seen from its own centroid even an open crown is a cup, whose normals must point away.
    if (positions * normals).sum() < 0:
        flags.append("inside_out")
        cloud[:, 3:] *= -1
    farthest = positions[(positions**2).sum(1).argmax()]
    return Crown(centre, cloud, float(((positions - farthest) ** 2).sum(1).max() ** 0.5), tuple(flags))


def _belongs(found: Faces) -> np.ndarray | bool:
    """Per face: is it in the largest connected piece, or in a sizeable one within that piece's reach?"""
    areas, centroids, _, pieces = found
    if not pieces.any():
        return True
    piece_areas = np.bincount(pieces, areas)
    if piece_areas.max() < 0.25 * areas.sum():  # nothing but loose fragments
        return True
    main = pieces == piece_areas.argmax()
    distances = np.linalg.norm(centroids - areas[main] @ centroids[main] / piece_areas.max(), axis=1)
    near = np.bincount(pieces, areas * distances) < distances[main].max() * piece_areas
    return main | (near & (piece_areas > 0.1 * piece_areas.max()))[pieces]
