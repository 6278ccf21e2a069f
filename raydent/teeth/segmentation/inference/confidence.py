"""How far to trust a segmentation: its flags, with thresholds calibrated on validation patients."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from raydent.teeth.numbering import KINDS
from raydent.teeth.segmentation.inference.segmenter import Answer, FoundTooth
from raydent.teeth.segmentation.slots import KIND_OF_SLOT, PLACE_OF_SLOT, PLACES, WIDTH_MM_OF_SLOT
from raydent.training.section import Section

# The shares of rightly numbered validation arches that `uncertain_number` and `uncertain_margin` are set to flag.
NUMBER_FLAG_SHARE = 0.11
MARGIN_FLAG_SHARE = 0.04
# However a few validation arches went, the thresholds stay within these. 1.1 nats are odds of 3 to 1.
_NUMBER_LEAD_LIMITS = (1.1, 8.0)
_EXPECTED_IOU_LIMITS = (0.6, 0.9)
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
    is_uncut: bool
    """Its crowns have their full sizes."""


class Calibration(Section):
    least_number_lead: float
    """In nats. A number that beats the next best by less is flagged."""
    iou_loss_per_doubt: float
    least_expected_iou: float
    usual_width_ratio: float
    """Of a crown's width as it is measured here to the textbook's."""
    usual_areas_mm2: list[float | None]
    """For each kind of tooth. None for a kind that no validation patient had."""

    @classmethod
    def fit(cls, arches: Sequence[CheckedArch]) -> Self:
        right = [arch for arch in arches if arch.is_right and arch.teeth]
        leads = [min(tooth.found.number_lead for tooth in arch.teeth) for arch in right]
        doubts = [max(tooth.found.margin_doubt for tooth in arch.teeth) for arch in right]
        lead = np.quantile(leads or [_NUMBER_LEAD_LIMITS[1]], NUMBER_FLAG_SHARE)
        doubt = np.quantile(doubts or [0], 1 - MARGIN_FLAG_SHARE)

        teeth = [tooth for arch in arches for tooth in arch.teeth]
        total_doubt = sum(tooth.found.margin_doubt for tooth in teeth)
        loss_per_doubt = sum(1 - tooth.iou for tooth in teeth) / total_doubt if total_doubt else 1.0

        uncut = [tooth.found for arch in right if arch.is_uncut for tooth in arch.teeth]
        ratios = [tooth.width_mm / WIDTH_MM_OF_SLOT[tooth.slot] for tooth in uncut]
        areas = [[one.area_mm2 for one in uncut if KIND_OF_SLOT[one.slot] == kind] for kind in range(KINDS)]
        return cls(
            least_number_lead=float(np.clip(lead, *_NUMBER_LEAD_LIMITS)),
            iou_loss_per_doubt=loss_per_doubt,
            least_expected_iou=float(np.clip(1 - loss_per_doubt * doubt, *_EXPECTED_IOU_LIMITS)),
            usual_width_ratio=float(np.median(ratios or [1])),
            usual_areas_mm2=[float(np.median(own)) if own else None for own in areas],
        )

    def expected_iou(self, tooth: FoundTooth) -> float:
        return max(0.0, 1 - self.iou_loss_per_doubt * tooth.margin_doubt)

    def tooth_flags(self, tooth: FoundTooth, answer: Answer) -> tuple[str, ...]:
        raised = {
            "uncertain_number": min(tooth.number_lead, answer.jaw_lead) < self.least_number_lead,
            "uncertain_margin": self.expected_iou(tooth) < self.least_expected_iou,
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
