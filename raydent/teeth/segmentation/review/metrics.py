"""How good a segmentation is, by surface area and tooth by tooth."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

LEAST_TOOTH_MM2 = 15.0
"""Smaller labelled teeth are not scored."""
FOUND_IOU = 0.5
_NUMBERS = 100


class Match(NamedTuple):
    """A labelled tooth, and the predicted one that overlaps it most (0 if none does)."""

    fdi: int
    predicted_fdi: int
    iou: float

    @property
    def is_found(self) -> bool:
        return self.iou > FOUND_IOU

    @property
    def is_numbered(self) -> bool:
        return self.is_found and self.fdi == self.predicted_fdi


class Comparison(NamedTuple):
    matches: list[Match]
    reported: int
    """How many teeth were predicted."""
    false: int
    """How many of those are no labelled tooth's match."""

    @property
    def is_whole(self) -> bool:
        return all(match.is_numbered for match in self.matches)


def compare(true_fdis: np.ndarray, predicted_fdis: np.ndarray, areas: np.ndarray) -> Comparison:
    """Compare two labellings of one mesh's faces, in which 0 is gum.

    >>> compare(np.array([11, 11, 0, 0]), np.array([21, 21, 21, 22]), np.array([10.0, 20, 10, 5]))
    Comparison(matches=[Match(fdi=11, predicted_fdi=21, iou=0.75)], reported=2, false=1)
    """
    pairs = true_fdis.astype(np.int64) * _NUMBERS + predicted_fdis
    overlaps = np.bincount(pairs, areas, _NUMBERS**2).reshape(_NUMBERS, _NUMBERS)
    true_areas = overlaps.sum(1)
    predicted_areas = overlaps.sum(0)
    matches = []
    unmatched = set((np.flatnonzero(predicted_areas[1:]) + 1).tolist())
    reported = len(unmatched)
    for fdi in (np.flatnonzero(true_areas[1:]) + 1).tolist():
        best = int(overlaps[fdi, 1:].argmax()) + 1
        shared = overlaps[fdi, best]
        iou = float(shared / (true_areas[fdi] + predicted_areas[best] - shared))
        if true_areas[fdi] >= LEAST_TOOTH_MM2:
            matches.append(Match(fdi, best if shared else 0, iou))
        # A patch of gum that happens to touch a tooth does not count as that tooth.
        if shared > 0.25 * predicted_areas[best]:
            unmatched.discard(best)
    return Comparison(matches, reported, len(unmatched))


def summarise(comparisons: Sequence[Comparison]) -> dict[str, float]:
    """Return the mean IoU, and the shares of teeth found, numbered and false, and of arches wholly numbered."""
    matches = [match for comparison in comparisons for match in comparison.matches]
    teeth = max(len(matches), 1)
    return {
        "iou": sum(match.iou for match in matches) / teeth,
        "found": sum(match.is_found for match in matches) / teeth,
        "numbered": sum(match.is_numbered for match in matches) / teeth,
        "whole": sum(comparison.is_whole for comparison in comparisons) / max(len(comparisons), 1),
        "false": sum(one.false for one in comparisons) / max(sum(one.reported for one in comparisons), 1),
    }
