"""The first half of segmenting: a mesh to its cells. It needs no torch, so it runs where the file is read."""

from dataclasses import dataclass

import numpy as np

from raydent.errors import Reason, ScanError
from raydent.teeth.crowns.faces import clear_repeats
from raydent.teeth.segmentation.geometry.cells import (
    WELD_MM,
    Cells,
    Triangles,
    coarsen,
    cube_numbers,
    group_means,
    join_cells,
    measure,
    sample_cells,
)
from raydent.teeth.segmentation.geometry.frames import Frame, principal_frame
from raydent.teeth.segmentation.geometry.topology import adjacent_faces, pieces_and_winding

MAX_AREA_MM2 = 100_000.0
"""Two plaster models on their bases have about a third of this."""
# A connected piece may be a jaw if it is this large, and has this share of the largest piece's area.
_LEAST_PART_MM2 = 500.0
_LEAST_PART_SHARE = 0.15
_BULGE_MM = 3.2
_LANDMARKS = 3000


@dataclass(frozen=True)
class RawArch:
    """A mesh with no labels: welded, wound outwards, and without its empty or repeated faces."""

    vertices: np.ndarray
    """(n, 3) float64, in mm, in the scan's own coordinates."""
    faces: np.ndarray
    """(m, 3) int32."""
    face_of_original: np.ndarray
    """For each face of the file, the one of `faces` whose label it takes."""
    adjacent: np.ndarray
    """(m, 3): each face's neighbours."""
    areas: np.ndarray
    """(m,) float32, in mm²."""
    frame: Frame
    """The mesh's principal axes."""
    cells: Cells
    """In `frame`."""
    cell_of_face: np.ndarray
    part_of_cell: np.ndarray
    """Large pieces that do not touch are parts, each with cells of its own. Two jaws are usually two."""
    is_inside_out: bool

    def triangles(self, rows: np.ndarray) -> Triangles:
        """Measure some faces in `frame`. That is quicker than to bring all their measures from the reader."""
        return measure((self.vertices - self.frame.origin) @ self.frame.axes, self.faces.take(rows, 0))


def preprocess(vertices: np.ndarray, faces: np.ndarray) -> RawArch:
    """Prepare a mesh in mm for the segmenter. Its vertices need not be shared between faces."""
    vertices, faces = _welded(vertices, faces)
    # Near the origin first, since a scan may lie far from it and the triangles are in float32.
    anchor = vertices[faces[0, 0]]
    centred = vertices - anchor
    areas, centroids, _ = measure(centred, faces)
    clear_repeats(faces, areas)
    _check_area(float(areas.sum()))
    faces, face_of_original = _kept(faces, areas > 0)
    adjacent = adjacent_faces(faces)
    pieces, is_reversed = pieces_and_winding(faces, adjacent)
    _reverse(faces, adjacent, np.flatnonzero(is_reversed))

    origin, axes = principal_frame(centroids, areas)
    upright = (centred - origin) @ axes
    triangles = measure(upright, faces)
    part_of_face = _parts(pieces, triangles)
    cell_of_face = np.empty(len(faces), np.int32)
    parts: list[Cells] = []
    total_bulge = 0.0
    for part in range(part_of_face.max() + 1):
        own = np.flatnonzero(part_of_face == part)
        cells, own_cells, _ = sample_cells(upright, faces.take(own, 0), triangles.take(own))
        bulge = _bulge(cells)
        total_bulge += bulge
        if bulge < 0:
            cells = cells._replace(normals=-cells.normals, bulges=-cells.bulges)
            _reverse(faces, adjacent, own)
        cell_of_face[own] = own_cells + sum(len(earlier.areas) for earlier in parts)
        parts.append(cells)
    return RawArch(
        vertices=vertices,
        faces=faces,
        face_of_original=face_of_original,
        adjacent=adjacent,
        areas=triangles.areas,
        frame=Frame(origin + anchor, axes),
        cells=join_cells(parts),
        cell_of_face=cell_of_face,
        part_of_cell=np.repeat(np.arange(len(parts)), [len(cells.areas) for cells in parts]),
        is_inside_out=total_bulge < 0,  # a flat part, such as a floor, may be turned by chance
    )


def _welded(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Merge the vertices that differ only by rounding, as those of an STL's neighbouring faces may."""
    numbers, count = cube_numbers(vertices, WELD_MM)
    source = np.empty(count, np.int64)
    source[numbers] = np.arange(len(numbers))
    return np.asarray(vertices.take(source, 0), np.float64), numbers.take(faces)


def _check_area(area_mm2: float) -> None:
    if not area_mm2:
        raise ScanError(Reason.UNREADABLE, "it has no surface: its faces have no area")
    if area_mm2 > MAX_AREA_MM2:
        raise ScanError(
            Reason.TOO_LARGE,
            f"its surface is {area_mm2:,.0f} mm², and the limit for segmenting is {MAX_AREA_MM2:,.0f}. "
            "If it is not in millimetres, give --unit",
        )


def _kept(faces: np.ndarray, is_kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the kept faces, and for each of all the faces a kept one: itself, or one that shares a vertex."""
    face_of_original = np.cumsum(is_kept, dtype=np.int32) - 1
    if is_kept.all():
        return faces, face_of_original
    kept = faces.compress(is_kept, 0)
    face_of_vertex = np.zeros(faces.max() + 1, np.int32)
    face_of_vertex[kept] = np.arange(len(kept))[:, None]
    face_of_original[~is_kept] = face_of_vertex[faces[~is_kept]].max(1)
    return kept, face_of_original


def _reverse(faces: np.ndarray, adjacent: np.ndarray, chosen: np.ndarray) -> None:
    """Wind the chosen faces the other way, in place."""
    faces[chosen] = faces[chosen][:, ::-1]
    adjacent[chosen] = adjacent[chosen][:, [1, 0, 2]]


def _parts(pieces: np.ndarray, triangles: Triangles) -> np.ndarray:
    """Return each face's part. A small piece, such as a loose crown, joins the nearest large one."""
    piece_areas = np.bincount(pieces, triangles.areas)
    is_large = piece_areas > max(_LEAST_PART_MM2, _LEAST_PART_SHARE * piece_areas.max())
    if is_large.sum() < 2:
        return np.zeros(len(pieces), np.int64)
    from scipy.spatial import KDTree

    part_of_piece = np.cumsum(is_large) - 1
    landmarks = np.flatnonzero(is_large[pieces])
    landmarks = landmarks[:: 1 + len(landmarks) // _LANDMARKS]
    middles = group_means(triangles.centroids, triangles.areas, pieces, len(piece_areas))[~is_large]
    nearest = landmarks[KDTree(triangles.centroids[landmarks]).query(middles)[1]]
    part_of_piece[~is_large] = part_of_piece[pieces[nearest]]
    return part_of_piece[pieces]


def _bulge(cells: Cells) -> float:
    """Return how convex a surface is at the scale of a cusp, which is negative if it is inside out.

    An arch is open, so the sign of its volume cannot tell.
    """
    coarse, _ = coarsen(cells, _BULGE_MM)
    return float(coarse.areas @ (coarse.bulges * np.abs(coarse.bulges)))
