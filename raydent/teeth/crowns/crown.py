"""One tooth's triangles to a clean cloud of surface points."""

from dataclasses import dataclass

import numpy as np

from raydent.teeth.crowns.faces import Faces, survey
from raydent.teeth.crowns.sampling import sample_surface

_WHOLE_SHARE = 0.85  # of a label's area. If less is kept, the rest was more than specks, and may be a tooth
_MAIN_PIECE_SHARE = 0.25  # of a label's area. If no piece is so large, the faces are loose, and all are kept
_SMALL_PIECE_SHARE = 0.1  # of the largest piece's area
_MEASURED_POINTS = 256  # enough to find a crown's size and which way its faces are wound


@dataclass(frozen=True)
class Crown:
    """One tooth's surface, as the pose networks see it."""

    centre: np.ndarray
    """(3,) centroid of the surface in the scan, in millimetres."""
    points: np.ndarray
    """(n, 6) millimetres from the centre, then outward unit normals. Any prefix covers the surface evenly."""
    across_mm: float
    """About the greatest distance between two of its points."""
    flags: tuple[str, ...] = ()
    label: int | None = None
    """Its number in the file."""
    fdi: int | None = None


def in_millimetres(vertices: np.ndarray, scale: float = 1.0) -> np.ndarray:
    """Multiply (n, 3) vertices by `scale`, into the contiguous float64 array that `make_crown` takes.

    Vertices are merged by their bits, so -0 is replaced by 0.

    >>> in_millimetres(np.array([[1.5, -0.0, 2]]), 10).tolist()
    [[15.0, 0.0, 20.0]]
    """
    scaled = np.multiply(vertices, scale, dtype=float, order="C")
    return np.add(scaled, 0.0, out=scaled)


def make_crown(vertices: np.ndarray, faces: np.ndarray, points: int) -> Crown | None:
    """Sample `points` points from one tooth's (m, 3) faces, leaving out repeated faces and stray islands.

    `vertices` come from `in_millimetres`, and may be the whole arch's. Return None if the faces have no area.

    >>> crown = make_crown(in_millimetres(9 * np.eye(3)), np.array([[0, 1, 2]]), 100)
    >>> crown.centre.round(3).tolist(), crown.points.shape
    ([3.0, 3.0, 3.0], (100, 6))
    """
    faces = np.ascontiguousarray(faces, np.int64)
    surveyed = survey(vertices, faces)
    total_area = surveyed.areas.sum()
    if not total_area:
        return None

    flags = []
    areas = _areas_without_islands(surveyed)
    if areas.sum() < _WHOLE_SHARE * total_area:
        flags.append("split_label")
    centre = areas @ surveyed.centroids / areas.sum()
    cloud = sample_surface(vertices, faces, areas, surveyed.centroids, surveyed.normals, centre, points)

    positions = cloud[:_MEASURED_POINTS, :3]
    normals = cloud[:_MEASURED_POINTS, 3:]
    # Even an open crown surrounds its own centroid, so on average its normals must point away from it.
    if (positions * normals).sum() < 0:
        flags.append("inside_out")
        cloud[:, 3:] *= -1
    farthest = positions[(positions**2).sum(1).argmax()]
    across_mm = float(((positions - farthest) ** 2).sum(1).max() ** 0.5)
    return Crown(centre, cloud, across_mm, tuple(flags))


def _areas_without_islands(surveyed: Faces) -> np.ndarray:
    """Return the faces' areas, with 0 for pieces that are small, or that lie beyond the largest piece's radius."""
    areas, centroids, _, pieces = surveyed
    if not pieces.any():
        return areas
    piece_areas = np.bincount(pieces, areas)
    main_area = piece_areas.max()
    if main_area < _MAIN_PIECE_SHARE * areas.sum():
        return areas
    in_main = pieces == piece_areas.argmax()
    distances = np.linalg.norm(centroids - areas[in_main] @ centroids[in_main] / main_area, axis=1)
    is_near = np.bincount(pieces, areas * distances) < distances[in_main].max() * piece_areas
    is_kept = is_near & (piece_areas > _SMALL_PIECE_SHARE * main_area)
    return areas * (in_main | is_kept[pieces])
