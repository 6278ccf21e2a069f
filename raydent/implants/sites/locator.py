"""Run the whole TSIPR method, from one scan's crown slices to its rows of the result tables."""

import numpy as np
from torch import nn

from raydent.archive import storage
from raydent.implants.networks.folding import for_inference
from raydent.implants.networks.ird.network import IRD
from raydent.implants.networks.mspenet.network import MSPENet
from raydent.implants.networks.windows import View, Window, round_arch
from raydent.implants.sites.detection import find_points, find_regions
from raydent.implants.sites.linking import Site, SlicePoint, link
from raydent.implants.slices.bite import ROOTWARD, Bite
from raydent.implants.slices.crown_slices import PIXEL_MM, CrownSlices
from raydent.implants.slices.grid import Row, named
from raydent.implants.training.jobs import IRDJob, MSPENetJob
from raydent.training import folder


class Locator:
    """Finds implant sites. `model` is a folder that holds two trained models, as `mspenet/` and `ird/`."""

    def __init__(self, model: str, *, device: str = "cpu", use_ird: bool = True) -> None:
        url = storage.join(model, "mspenet")
        description = folder.describe(url, network="mspenet")
        self._job = MSPENetJob(**description.job)
        self._threshold = description.calibration["threshold"]
        self._mspenet = _load(url, MSPENet(self._job.model), device)
        self._region_detector = _RegionDetector(storage.join(model, "ird"), device) if use_ird else None

    def locate(self, slices: CrownSlices) -> dict[str, list[Row]]:
        """Return the rows of the tables `implants`, `slices` and `crown_slices`, without their `scan` column."""
        boxes = [np.empty((0, 5))] * len(slices.images)
        masks = None
        if self._region_detector is not None:
            boxes, masks = self._region_detector.find(slices)
        found = find_points(
            self._mspenet, _windows(slices, self._job.view), masks, twice=self._job.looks_twice
        )
        points = [
            SlicePoint(image, slices.to_patient(image, peak[:2]), float(peak[2]))
            for image, peaks in enumerate(found)
            for peak in peaks
        ]
        sites = link(points, slices, threshold=self._threshold)
        # Numbered by place and not by score, so that a slight change to the scan keeps the numbers.
        sites.sort(key=lambda site: (site.jaw or "", site.position[0]))
        implants = [_implant_row(number, site, slices) for number, site in enumerate(sites, start=1)]
        slice_rows = []
        for row, site in zip(implants, sites, strict=True):
            predicted = [(point.position, point.score) for point in site.points]
            slice_rows += slices.grid.slice_rows(row, site.position, site.rootward, predicted)
        return {
            "implants": implants,
            "slices": slice_rows,
            "crown_slices": [_crown_slice_row(image, boxes[image], slices) for image in range(len(boxes))],
        }


class _RegionDetector:
    """A trained IRD, with its threshold."""

    def __init__(self, url: str, device: str) -> None:
        description = folder.describe(url, network="ird")
        self._job = IRDJob(**description.job)
        self._threshold = description.calibration["threshold"]
        self._ird = _load(url, IRD(self._job.model), device)

    def find(self, slices: CrownSlices) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Return all of each slice's (box, 5) boxes, and those of them that make its mask."""
        boxes = find_regions(self._ird, _windows(slices, self._job.view))
        confident = [found[found[:, 4] >= self._threshold] for found in boxes]
        return boxes, [found[: self._job.max_boxes] for found in confident]


def _load(url: str, network: nn.Module, device: str) -> nn.Module:
    folder.load_weights(url, network)
    return for_inference(network, device)


def _windows(slices: CrownSlices, view: View) -> list[Window]:
    return [round_arch(image, slices.arch_centre_px, view) for image in slices.images]


def _implant_row(number: int, site: Site, slices: CrownSlices) -> Row:
    return {
        "site": number,
        **named("x y z", site.position),
        **named("dx dy dz", site.rootward),
        "jaw": site.jaw,
        "score": site.score,
        "axis_uncertainty_deg": None if site.jaw is None else site.line.uncertainty_deg,
        "flags": [*site.flags, *slices.flags],
        "reviewed": False,
    }


def _crown_slice_row(image: int, boxes: np.ndarray, slices: CrownSlices) -> Row:
    centre = slices.to_patient(image, slices.arch_centre_px)
    regions = [
        named("x y z", slices.to_patient(image, box[:2]))
        | named("width_mm height_mm score", box[2:] * [PIXEL_MM, PIXEL_MM, 1])
        for box in boxes
    ]
    return {
        "slice": slices.grid.slice_at(centre),
        "jaw": slices.jaws[image],
        **named("x y z", centre),
        **named("nx ny nz", slices.normal),
        "bite": None if slices.bite is None else _bite_row(slices.bite),
        "regions": regions,
    }


def _bite_row(bite: Bite) -> Row:
    surfaces = {f"{jaw}_mm": bite.surfaces_mm.get(jaw) for jaw in ROOTWARD}
    return named("x y z", bite.origin) | named("nx ny nz", bite.up) | surfaces
