"""Which meshes go to the segmenter: those that show more than one tooth, with no labels to tell them apart."""

from typing import NamedTuple

import numpy as np

from raydent.archive.options import MILLIMETRES
from raydent.errors import Reason, ScanError
from raydent.teeth.segmentation.geometry.cells import measure
from raydent.teeth.surface import Surface

_MOST_MEASURED_FACES = 30_000
_SAMPLES = 3000
_RADIUS_QUANTILE = 0.7
# Radii are those of a ball that holds most of the surface. A crown's is under 7 mm, and with its root under 12.
_CROWN_RADIUS_MM = 7.5
_TOOTH_RADIUS_MM = 14.0
_LARGEST_RADIUS_MM = 120.0
# A crown has at most about 300 mm². With its roots it has up to 750, but then it is closed, or nearly.
_CROWN_MM2 = 380.0
_TOOTH_MM2 = 900.0
_OPEN_NORMAL = 0.2
# An arch in centimetres or inches is as small as a crown. But a crown's normals nearly all lie along its radii.
_LEAST_ARCH_FACES = 3000
_CROWN_RADIALITY = 0.55
_MOST_BINARY_LABELS = 2


class _Bulk(NamedTuple):
    """Measures of a surface that stray islands hardly change."""

    area_mm2: float
    radius_mm: float
    openness: float
    """The length of the mean normal: 0 for a closed surface, and 1 for a flat one."""
    radiality: float
    """The mean cosine, without its sign, between the normal and the direction from the middle."""


def needs_segmenting(surface: Surface) -> bool:
    """Say whether a surface is an arch, or a piece of one, whose labels at most tell the teeth from the gum.

    Raises `ScanError` for a bare arch that was read in too small a unit, which would pass for one tooth.
    """
    if len(surface.fdis) > _MOST_BINARY_LABELS:
        return False
    for label in surface.fdis:
        faces = surface.faces_of(label)
        bulk = _bulk(surface.vertices, faces)
        if _is_several_teeth(bulk):
            return True
        is_small = bulk.area_mm2 and bulk.radius_mm < _CROWN_RADIUS_MM / 2
        if is_small and len(faces) >= _LEAST_ARCH_FACES and bulk.radiality < _CROWN_RADIALITY:
            raise ScanError(
                Reason.WRONG_UNIT,
                f"read as {surface.unit}, it is about {2.5 * bulk.radius_mm:.2g} mm across and no tooth, where an "
                f"arch is 50 to 70 mm; set the file's unit with --unit ({', '.join(MILLIMETRES)})",
            )
    return False


def _is_several_teeth(bulk: _Bulk) -> bool:
    if not _CROWN_RADIUS_MM < bulk.radius_mm < _LARGEST_RADIUS_MM:
        return False
    is_open_piece = bulk.area_mm2 > _CROWN_MM2 and bulk.openness > _OPEN_NORMAL
    return is_open_piece or bulk.area_mm2 > _TOOTH_MM2 or bulk.radius_mm > _TOOTH_RADIUS_MM


def _bulk(vertices: np.ndarray, faces: np.ndarray) -> _Bulk:
    step = 1 + len(faces) // _MOST_MEASURED_FACES
    triangles = measure(vertices, np.ascontiguousarray(faces[::step]))
    covered = step * np.cumsum(triangles.areas, dtype=float)
    if not len(covered) or not covered[-1]:
        return _Bulk(0.0, 0.0, 0.0, 0.0)
    evenly = (np.arange(_SAMPLES) + 0.5) / _SAMPLES
    _, centroids, normals = triangles.take(np.searchsorted(covered, evenly * covered[-1]))
    radii = centroids - np.median(centroids, 0)
    lengths = np.linalg.norm(radii, axis=1)
    return _Bulk(
        area_mm2=float(covered[-1]),
        radius_mm=float(np.quantile(lengths, _RADIUS_QUANTILE)),
        openness=float(np.linalg.norm(normals.mean(0))),
        radiality=float(np.abs((radii * normals).sum(1)).sum() / max(lengths.sum(), 1e-30)),
    )
