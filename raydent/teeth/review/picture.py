"""A mesh with each tooth's axes: x red, y (to the cheek) green, and z (the long axis) blue."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from raydent.review.report.canvas import AMBER, BACKGROUND, BLUE, FINE, GREEN, RED, WHITE, Panel, tiled
from raydent.teeth.poses.rows import row_to_matrix
from raydent.teeth.review.raster import shade
from raydent.teeth.surface import Surface

_GUM, _ENAMEL, _QUEUED = (214, 150, 150), (250, 246, 236), (255, 214, 130)
_AXIS_MM = 5.0
_ARCH_PX, _TOOTH_PX = (560, 464), (230, 230)
# Right, down and towards the eye, in a tooth's own frame.
_VIEWS = {
    "from above": [[-1, 0, 0], [0, 1, 0], [0, 0, 1]],
    "from the cheek": [[-1, 0, 0], [0, 0, -1], [0, 1, 0]],
    "from the side": [[0, 1, 0], [0, 0, -1], [1, 0, 0]],
}


@dataclass(frozen=True)
class _Tooth:
    name: str
    rotation: np.ndarray
    origin: np.ndarray
    faces: np.ndarray
    is_queued: bool


def draw_teeth(surface: Surface, rows: list[dict[str, Any]], queued: Collection[int]) -> Image.Image:
    """Draw an arch from above, beside its least sure tooth; or a lone tooth from three sides.

    `queued` has the indices of the `rows` to pick out, the least sure first.
    """
    vertices, faces, labels = surface.vertices, surface.faces, surface.labels
    teeth = [
        _Tooth(
            str(row["fdi"] or row["label"] or ""),
            row_to_matrix(row)[:3, :3],
            np.array([row[name] for name in "xyz"]),
            np.ones(len(faces), bool) if labels is None else labels == int(row["label"] or -1),
            index in queued,
        )
        for index, row in enumerate(rows)
    ]
    worst = teeth[next(iter(queued), int(np.argmax([row["expected_error_deg"] or 0 for row in rows])))]
    close_ups = [
        _view(
            vertices,
            faces[worst.faces],
            [worst],
            np.array(axes) @ worst.rotation.T,
            _TOOTH_PX,
            f"{worst.name} {view}",
        )
        for view, axes in _VIEWS.items()
    ]
    if len(teeth) == 1:
        return tiled(close_ups, across=True)
    arch = _view(vertices, faces, teeth, _over_arch(teeth), _ARCH_PX, "")
    return tiled([arch, tiled(close_ups[1:], across=False)], across=True)


def _over_arch(teeth: list[_Tooth]) -> np.ndarray:
    """Return the axes of a view with the front teeth at the top, tipped a little so that the long axes show."""
    origins = np.array([tooth.origin for tooth in teeth])
    _, cheek, up = np.sum([tooth.rotation for tooth in teeth], axis=0).T
    if len(teeth) > 3:
        normal = np.linalg.svd(origins - origins.mean(0))[2][2]
        up = normal if normal @ up >= 0 else -normal
    frame = Rotation.align_vectors(
        [up + 1e-9, cheek + 1e-9 * np.eye(3)[0]], [[0, 0, 1], [0, 1, 0]], [np.inf, 1]
    )[0]
    return (frame * Rotation.from_euler("x", 18, degrees=True)).as_matrix().T * [[1], [-1], [1]]


def _view(
    vertices: np.ndarray,
    faces: np.ndarray,
    teeth: list[_Tooth],
    axes: np.ndarray,
    size: tuple[int, int],
    title: str,
) -> Image.Image:
    colours = np.tile(np.array(_ENAMEL if len(teeth) == 1 else _GUM, float), (len(faces), 1))
    for tooth in teeth if len(teeth) > 1 else ():
        colours[tooth.faces] = _QUEUED if tooth.is_queued else _ENAMEL
    origins = np.array([tooth.origin for tooth in teeth])
    framed = (np.vstack([vertices[faces[:, 0]], origins]) if len(teeth) == 1 else origins) @ axes.T
    margin_mm = 7 if len(teeth) == 1 else 22
    middle, pixels = (framed.min(0) + framed.max(0)) / 2, FINE * np.array(size)
    scale = (pixels / (np.ptp(framed, axis=0)[:2] + margin_mm)).min()

    def placed(points: np.ndarray) -> np.ndarray:
        return (points @ axes.T - middle) * scale + [*pixels / 2, 0]

    image = np.full((*pixels[::-1], 3), BACKGROUND, np.uint8)
    shade(placed(vertices), np.ascontiguousarray(faces, np.int64), colours, image)
    panel = Panel(image, title.strip())
    for tooth in teeth:
        for axis, colour in zip(tooth.rotation.T, (RED, GREEN, BLUE), strict=True):
            through = -2 if colour == BLUE and len(teeth) == 1 else 0  # down the crown, to judge its lean by
            panel.line(placed(tooth.origin + np.outer([through, 0.55], axis) * _AXIS_MM)[:, :2], colour)
        panel.dot(placed(tooth.origin)[:2], WHITE, 2.5)
        if len(teeth) > 1:
            beside = placed(tooth.origin + 1.6 * _AXIS_MM * tooth.rotation[:, 1])[:2]
            panel.label(beside, tooth.name, AMBER if tooth.is_queued else WHITE)
    return panel.finished()
