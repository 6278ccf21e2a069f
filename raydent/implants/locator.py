"""TSIPR: crown slices in, rows of the result tables out."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import nn

from raydent.archive import storage
from raydent.implants.detection import find_points, find_regions
from raydent.implants.ird.network import IRD
from raydent.implants.jobs import IRDJob, MSPENetJob
from raydent.implants.layers import fold_norms
from raydent.implants.linking import Point, Site, link
from raydent.implants.mspenet.network import MSPENet
from raydent.implants.orientation import transform
from raydent.implants.slices import PIXEL_MM, CrownSlices
from raydent.implants.windows import View, Window, round_arch
from raydent.training import folder

Row = dict[str, Any]

# From the crown level, 4 mm below the biting surface, to the apex of a long implant.
_AXIS_EXTENT_MM = (-4.0, 20.0)


class Locator:
    """`model` is a folder that holds two trained models, as `mspenet/` and `ird/`."""

    def __init__(self, model: str, *, device: str = "cpu", use_ird: bool = True) -> None:
        url = storage.join(model, "mspenet")
        description = folder.describe(url, network="mspenet")
        self._job = MSPENetJob(**description.job)
        self._threshold = description.calibration["threshold"]
        self._mspenet = _load(url, MSPENet(self._job.model), device)
        self._regions = _Regions(storage.join(model, "ird"), device) if use_ird else None

    def locate(self, slices: CrownSlices) -> dict[str, list[Row]]:
        """Rows, less their `scan`, for the tables `implants`, `slices` and `crown_slices`."""
        boxes, masks = [np.empty((0, 5))] * len(slices.images), None
        if self._regions is not None:
            boxes, masks = self._regions.find(slices)
        points = [
            Point(image, slices.to_patient(image, peak[:2]), float(peak[2]))
            for image, peaks in enumerate(find_points(self._mspenet, _windows(slices, self._job.view), masks))
            for peak in peaks
        ]
        sites = link(points, slices, threshold=self._threshold)
        # Numbered by place and not by score, so that a slight change to the scan keeps the numbers.
        numbered = list(
            enumerate(sorted(sites, key=lambda site: (site.jaw or "", site.position[0])), start=1)
        )
        return {
            "implants": [_implant_row(number, site, slices) for number, site in numbered],
            "slices": [row for number, site in numbered for row in _slice_rows(number, site, slices)],
            "crown_slices": [_crown_slice_row(image, found, slices) for image, found in enumerate(boxes)],
        }


class _Regions:
    def __init__(self, url: str, device: str) -> None:
        description = folder.describe(url, network="ird")
        self._job = IRDJob(**description.job)
        self._threshold = description.calibration["threshold"]
        self._ird = _load(url, IRD(self._job.model), device)

    def find(self, slices: CrownSlices) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Each slice's boxes, and those of them that make its mask."""
        boxes = find_regions(self._ird, _windows(slices, self._job.view))
        return boxes, [found[found[:, 4] >= self._threshold][: self._job.max_boxes] for found in boxes]


def _load(url: str, network: nn.Module, device: str) -> nn.Module:
    folder.load_weights(url, network)
    return fold_norms(network).to(device)


def _windows(slices: CrownSlices, view: View) -> list[Window]:
    return [round_arch(image, slices.arch_centre_px, view) for image in slices.images]


def _named(names: str, values: np.ndarray | None) -> Row:
    return (
        dict.fromkeys(names.split())
        if values is None
        else dict(zip(names.split(), values.tolist(), strict=True))
    )


def _implant_row(number: int, site: Site, slices: CrownSlices) -> Row:
    return {
        "site": number,
        **_named("x y z", site.position),
        **_named("dx dy dz", site.rootward),
        "jaw": site.jaw,
        "score": site.score,
        "flags": [*site.flags, *slices.flags],
    }


def _slice_rows(number: int, site: Site, slices: CrownSlices) -> Iterator[Row]:
    """The networks' point where the line fits one, and the line's own in the other slices to the apex."""
    found = {index: (point, site.score, "projected") for index, point in _projections(site, slices).items()}
    for point in site.points:
        found[_stored_slice(point.position, slices)] = (point.position, point.score, "predicted")
    for index, (position, score, source) in sorted(found.items()):
        place = _named("column row", slices.to_stored(position)[:2]) | _named("x y z", position)
        yield {"site": number, "slice": index, **place, "score": score, "source": source}


def _projections(site: Site, slices: CrownSlices) -> dict[int, np.ndarray]:
    if site.rootward is None:
        return {}
    first, last = np.sort(slices.to_stored(site.position + np.outer(_AXIS_EXTENT_MM, site.rootward))[:, 2])
    indices = np.arange(max(np.ceil(first), 0), min(np.floor(last) + 1, slices.stored_shape[2]), dtype=int)
    points = site.line.meet(transform(slices.stored_to_patient, np.outer(indices, [0, 0, 1])), slices.normal)
    stored = slices.to_stored(points)[:, :2]
    scanned = ((stored >= -0.5) & (stored <= np.subtract(slices.stored_shape[:2], 0.5))).all(axis=1)
    return dict(zip(indices[scanned].tolist(), points[scanned], strict=True))


def _stored_slice(point: np.ndarray, slices: CrownSlices) -> int:
    return round(slices.to_stored(point)[2])


def _crown_slice_row(image: int, boxes: np.ndarray, slices: CrownSlices) -> Row:
    centre = slices.to_patient(image, slices.arch_centre_px)
    regions = [
        _named("x y z", slices.to_patient(image, box[:2]))
        | _named("width_mm height_mm score", box[2:] * [PIXEL_MM, PIXEL_MM, 1])
        for box in boxes
    ]
    plane = _named("x y z", centre) | _named("nx ny nz", slices.normal)
    return {"slice": _stored_slice(centre, slices), "jaw": slices.jaws[image], **plane, "regions": regions}
