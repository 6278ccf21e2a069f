"""Average precision as COCO defines it, for one class at one overlap threshold."""

import numpy as np
from numpy.typing import ArrayLike

RECALL_LEVELS = np.linspace(0.0, 1.0, 101)


def box_overlaps(predicted: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """(n, m) intersection over union of (n, 4) and (m, 4) boxes: centre x, centre y, width, height."""
    first, second = predicted[:, None], labelled[None]
    reach = (first[..., 2:] + second[..., 2:]) / 2 - np.abs(first[..., :2] - second[..., :2])
    shared = reach.clip(0, np.minimum(first[..., 2:], second[..., 2:])).prod(axis=-1)
    return shared / (first[..., 2:].prod(axis=-1) + second[..., 2:].prod(axis=-1) - shared)


def match(scores: ArrayLike, overlaps: np.ndarray, *, threshold: float) -> np.ndarray:
    """For each of one image's n predictions the index of its label, or -1, from (n, m) overlaps.

    In order of score, each prediction takes the free label that it overlaps most.
    """
    matches = np.full(len(overlaps), -1)
    free = np.where(overlaps >= threshold, overlaps, -np.inf)
    for prediction in _by_falling_score(scores):
        if free[prediction].max(initial=-np.inf) > -np.inf:
            matches[prediction] = free[prediction].argmax()
            free[:, matches[prediction]] = -np.inf
    return matches


def precision_curve(scores: ArrayLike, hits: ArrayLike, *, labelled: int) -> np.ndarray:
    """The best precision at or beyond each of `RECALL_LEVELS`: 0 where it is not reached, NaN with no labels.

    `scores` and `hits` (whether it matched a label) hold every prediction in every image.
    """
    if not labelled:
        return np.full(len(RECALL_LEVELS), np.nan)
    found = np.cumsum(np.asarray(hits, bool)[_by_falling_score(scores)])
    precision = np.append(found / np.arange(1, len(found) + 1), 0.0)
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    return envelope[np.searchsorted(found / labelled, RECALL_LEVELS)]


def average_precision(scores: ArrayLike, hits: ArrayLike, *, labelled: int) -> float:
    """The mean of `precision_curve`, from 0 to 1; NaN with no labels."""
    return float(precision_curve(scores, hits, labelled=labelled).mean())


def _by_falling_score(scores: ArrayLike) -> np.ndarray:
    return np.argsort(-np.asarray(scores, float), kind="stable")
