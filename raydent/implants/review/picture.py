"""A CBCT scan's sites: the crown slice with IRD's region and the point, and two sections with the axis."""

from typing import Any

import numpy as np
from PIL import Image
from scipy import ndimage

from raydent.implants.orientation import transform
from raydent.implants.slices.grid import AXIS_EXTENT_MM
from raydent.implants.volume import Volume
from raydent.review.report.canvas import AMBER, BLUE, FINE, RED, Panel, tiled

Row = dict[str, Any]

MOST_SITES = 6
_HEIGHT_PX, _SECTION_PX = 330, 228
_SLICE_MM, _SECTION_MM = 90.0, 42.0


class _Plane:
    """A view of `height_mm` of the volume round `middle`, with `right` and `down` as unit vectors."""

    def __init__(
        self, middle: np.ndarray, right: np.ndarray, down: np.ndarray, width_px: int, height_mm: float
    ) -> None:
        self.middle, self.axes = middle, np.array([right, down])
        self.size, self.pixel_mm = np.array([width_px, _HEIGHT_PX]), height_mm / _HEIGHT_PX

    def grey(self, volume: Volume) -> np.ndarray:
        offsets_mm = (np.indices(self.size.tolist()).T - (self.size - 1) / 2) * self.pixel_mm
        indices = transform(np.linalg.inv(volume.index_to_patient), self.middle + offsets_mm @ self.axes)[
            ..., ::-1
        ]
        scanned = ((indices > -0.6) & (indices < np.subtract(volume.voxels.shape, 0.4))).all(2)
        grey = ndimage.map_coordinates(volume.voxels, np.moveaxis(indices, 2, 0), np.float32, 1, "nearest")
        return np.where(scanned, grey, np.nan)

    def placed(self, points: np.ndarray) -> np.ndarray:
        return FINE * ((points - self.middle) @ self.axes.T / self.pixel_mm + self.size / 2)


def draw_sites(volume: Volume, sites: list[Row], slices: list[Row], crown_slices: list[Row]) -> Image.Image:
    """A row of panels for each site, the least sure first. With none, a slice of each jaw."""
    if not sites:
        by_jaw = {jaw: [row for row in crown_slices if row["jaw"] == jaw] for jaw in ("upper", "lower", None)}
        middles = [rows[len(rows) // 2] for rows in by_jaw.values() if rows]
        panels = [_axial(volume, row, f"No site, slice {row['slice']}")[1].finished() for row in middles]
        return tiled(panels, across=True)
    shown = sorted(sites, key=lambda site: site["score"])[:MOST_SITES]
    return tiled([_site(volume, site, slices, crown_slices) for site in shown], across=shown[0]["dx"] is None)


def window(grey: np.ndarray, like: np.ndarray) -> np.ndarray:
    """Eight bits that span the grey values of `like`, but for its metal."""
    low, high = np.nan_to_num(np.nanquantile(like, [0.02, 0.998]))
    return np.nan_to_num((grey - low) * (255 / max(high - low, 1e-9))).clip(0, 255).astype(np.uint8)


def _site(volume: Volume, site: Row, slices: list[Row], crown_slices: list[Row]) -> Image.Image:
    point, normal = _vector(site, "x y z"), _vector(crown_slices[0], "nx ny nz")
    crown = min(crown_slices, key=lambda row: abs((_vector(row, "x y z") - point) @ normal))
    plane, axial, like = _axial(volume, crown, f"Site {site['site']}, slice {crown['slice']}")
    around = [
        box for box in crown["regions"] if np.linalg.norm(_vector(box, "x y z") - point) < box["width_mm"] / 2
    ]
    for box in around[:1]:
        corners = (
            np.array([[-1, -1], [1, -1], [1, 1], [-1, 1], [-1, -1]]) * [box["width_mm"], box["height_mm"]] / 2
        )
        axial.line(plane.placed(_vector(box, "x y z") + corners @ plane.axes), BLUE, 1.5)
    axial.dot(plane.placed(point), RED, 4)
    if site["dx"] is None:
        return axial.finished()

    axis = point + np.outer(AXIS_EXTENT_MM, _vector(site, "dx dy dz"))
    predicted = [row for row in slices if row["site"] == site["site"] and row["source"] == "predicted"]
    # An arch is near enough to an arc round a point behind its middle.
    outward = (point - plane.middle) @ plane.axes.T - [0, 12] + 1e-6
    across = outward / np.linalg.norm(outward) @ plane.axes
    panels = [axial]
    for title, right in (("Along the arch", np.cross(normal, across)), ("Across it", across)):
        # Each section leans with the axis, so that it holds the whole of it.
        down = axis[1] - axis[0] - right * ((axis[1] - axis[0]) @ right)
        down *= -np.sign(down @ normal or 1) / (np.linalg.norm(down) or 1)
        section = _Plane(axis.mean(0), right, down, _SECTION_PX, _SECTION_MM)
        panels.append(_panel(section.grey(volume), like, title))
        panels[-1].line(section.placed(axis), AMBER, 1.5)
        for row in predicted:
            panels[-1].dot(section.placed(_vector(row, "x y z")), RED, 2.5)
    return tiled([panel.finished() for panel in panels], across=True)


def _axial(volume: Volume, crown: Row, title: str) -> tuple[_Plane, Panel, np.ndarray]:
    """As radiologists see it: the front at the top, and the patient's right on the left."""
    normal = _vector(crown, "nx ny nz")
    down = np.cross(normal, [1, 1e-9, 0])
    down /= np.linalg.norm(down)
    plane = _Plane(_vector(crown, "x y z"), np.cross(down, normal), down, _HEIGHT_PX, _SLICE_MM)
    grey = plane.grey(volume)
    return plane, _panel(grey, grey, title), grey


def _panel(grey: np.ndarray, like: np.ndarray, title: str) -> Panel:
    return Panel(window(grey, like).repeat(FINE, 0).repeat(FINE, 1), title)


def _vector(row: Row, names: str) -> np.ndarray:
    return np.array([row[name] for name in names.split()])
