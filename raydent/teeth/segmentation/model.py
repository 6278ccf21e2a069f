"""A trained segmenter: a preprocessed mesh in, numbered teeth and their flags out."""

from dataclasses import dataclass

import numpy as np

from raydent.errors import Reason, ScanError
from raydent.teeth.segmentation.inference.confidence import Calibration
from raydent.teeth.segmentation.inference.segmenter import segment
from raydent.teeth.segmentation.network import SegmenterNetworks
from raydent.teeth.segmentation.preprocess import RawArch
from raydent.teeth.segmentation.slots import FDI_OF_SLOT
from raydent.teeth.segmentation.training.job import SegmenterJob
from raydent.training import folder


@dataclass(frozen=True)
class SegmentedTooth:
    fdi: int
    expected_iou: float
    number_lead: float
    """In nats: the log of the odds of its number against the next best."""
    flags: tuple[str, ...]


@dataclass(frozen=True)
class SegmentedArch:
    face_fdis: np.ndarray
    """(m,) uint8: the FDI number of each face, in the file's order, or 0 for gum."""
    teeth: list[SegmentedTooth]
    """In the order of their numbers."""
    flags: tuple[str, ...]


class SegmentationModel:
    def __init__(self, url: str, *, device: str = "cpu") -> None:
        description = folder.describe(url, network="segmenter")
        networks = SegmenterNetworks(SegmenterJob(**description.job).model)
        folder.load_weights(url, networks)
        self.networks = networks.to(device).eval().requires_grad_(False)
        self.calibration = Calibration(**description.calibration)

    def segment(self, scan: RawArch) -> SegmentedArch:
        """Number the teeth of one scan, which may hold both jaws. Raises `ScanError` if it has none."""
        answer = segment(self.networks, scan)
        if not answer.teeth:
            raise ScanError(
                Reason.NO_TEETH, "no tooth was found in it: it is a jaw with no teeth, or not a jaw"
            )
        teeth = [
            SegmentedTooth(
                fdi=int(FDI_OF_SLOT[tooth.slot]),
                expected_iou=self.calibration.expected_iou(tooth),
                number_lead=min(tooth.number_lead, answer.jaw_lead),
                flags=self.calibration.tooth_flags(tooth, answer),
            )
            for tooth in sorted(answer.teeth, key=lambda tooth: FDI_OF_SLOT[tooth.slot])
        ]
        flags = self.calibration.scan_flags(answer)
        if scan.is_inside_out:
            flags += ("inside_out",)
        return SegmentedArch(answer.face_fdis[scan.face_of_original], teeth, flags)
