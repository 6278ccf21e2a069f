"""How far to trust a segmentation: its flags, with thresholds calibrated on validation patients."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from raydent.teeth.segmentation.inference.segmenter import Answer, FoundTooth
from raydent.teeth.segmentation.slots import KIND_OF_SLOT, PLACE_OF_SLOT, PLACES, WIDTH_MM_OF_SLOT
from raydent.training.section import Section

FLAGGED_SHARE = 0.12
"""The share of rightly numbered validation arches that `uncertain_number` is set to flag."""
LEAST_EXPECTED_IOU = 0.85
# In nats. However well a few validation arches went, a number with odds of under 3 to 1 is in doubt.
_LEAST_NUMBER_LEAD = 1.1
_MOST_NUMBER_LEAD = 8.0
_MOST_UNNUMBERED_MM2 = 40.0
# A second milk molar is about 1.4 times as wide as the premolar that replaces it.
_MILK_MOLAR_WIDTH = 1.25
_MILK_AREA = 0.85
_FIRST_MILK_PLACE = 3  # incisors are replaced years before the canines and molars
_MILK_MOLAR_PLACE = 5


class CheckedTooth(NamedTuple):
    """A tooth that was found in a labelled arch, and its IoU with the label."""

    found: FoundTooth
    iou: float


class CheckedArch(NamedTuple):
    teeth: list[CheckedTooth]
    is_right: bool
    """Every labelled tooth was found and has its number."""
    is_whole: bool
    """The arch was not cut, so its crowns have their full sizes."""


class Calibration(Section):
    least_number_lead: float
    """In nats. A number that beats the next best by less is flagged."""
    iou_loss_per_doubt: float
    usual_width_ratio: float
    """Of a crown's width as it is measured here to the textbook's."""
    usual_areas_mm2: list[float | None]
    """For each kind of tooth. None for a kind that no validation patient had."""

    @classmethod
    def fit(cls, arches: Sequence[CheckedArch]) -> Self:
        leads = [
            min(tooth.found.number_lead for tooth in arch.teeth)
            for arch in arches
            if arch.is_right and arch.teeth
        ]
        lead = np.quantile(leads, FLAGGED_SHARE) if leads else _MOST_NUMBER_LEAD
        teeth = [tooth for arch in arches for tooth in arch.teeth]
        doubt = sum(tooth.found.margin_doubt for tooth in teeth)
        whole = [tooth.found for arch in arches if arch.is_whole and arch.is_right for tooth in arch.teeth]
        ratios = [tooth.width_mm / WIDTH_MM_OF_SLOT[tooth.slot] for tooth in whole]
        areas = [
            [one.area_mm2 for one in whole if KIND_OF_SLOT[one.slot] == kind] for kind in range(2 * PLACES)
        ]
        return cls(
            least_number_lead=float(np.clip(lead, _LEAST_NUMBER_LEAD, _MOST_NUMBER_LEAD)),
            iou_loss_per_doubt=sum(1 - tooth.iou for tooth in teeth) / doubt if doubt else 1.0,
            usual_width_ratio=float(np.median(ratios)) if ratios else 1.0,
            usual_areas_mm2=[float(np.median(own)) if own else None for own in areas],
        )

    def expected_iou(self, tooth: FoundTooth) -> float:
        return max(0.0, 1 - self.iou_loss_per_doubt * tooth.margin_doubt)

    def tooth_flags(self, tooth: FoundTooth, answer: Answer) -> tuple[str, ...]:
        raised = {
            "uncertain_number": min(tooth.number_lead, answer.jaw_lead) < self.least_number_lead,
            "uncertain_margin": self.expected_iou(tooth) < LEAST_EXPECTED_IOU,
            "milk_tooth": self._is_milk(tooth, answer.teeth),
            "prepared_tooth": tooth.prepared_probability > 0.5,
        }
        return tuple(flag for flag in raised if raised[flag])

    def scan_flags(self, answer: Answer) -> tuple[str, ...]:
        raised = {
            "uncertain_jaw": answer.jaw_lead < self.least_number_lead,
            "uncertain_numbering": any(tooth.number_lead < self.least_number_lead for tooth in answer.teeth),
            "unnumbered_teeth": answer.unnumbered_mm2 > _MOST_UNNUMBERED_MM2,
        }
        return tuple(flag for flag in raised if raised[flag])

    def _is_milk(self, tooth: FoundTooth, teeth: Sequence[FoundTooth]) -> bool:
        """Is it a molar in a second premolar's place, or a small tooth just in front of such a one?"""
        place = PLACE_OF_SLOT[tooth.slot]
        if place == _MILK_MOLAR_PLACE:
            return tooth.width_mm > _MILK_MOLAR_WIDTH * self.usual_width_ratio * WIDTH_MM_OF_SLOT[tooth.slot]
        usual_mm2 = self.usual_areas_mm2[KIND_OF_SLOT[tooth.slot]]
        if not _FIRST_MILK_PLACE <= place < _MILK_MOLAR_PLACE or usual_mm2 is None:
            return False
        behind = [
            other
            for other in teeth
            if other.slot // PLACES == tooth.slot // PLACES and PLACE_OF_SLOT[other.slot] == _MILK_MOLAR_PLACE
        ]
        return tooth.area_mm2 < _MILK_AREA * usual_mm2 and any(self._is_milk(one, teeth) for one in behind)
