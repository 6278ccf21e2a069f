"""Average precision as COCO defines it, for one class at one overlap threshold."""

import numpy as np
from numpy.typing import ArrayLike

RECALL_LEVELS = np.linspace(0.0, 1.0, 101)


def box_overlaps(predicted: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """Compute the (n, m) intersection over union of (n, 4) and (m, 4) boxes: centre x, centre y, width, height.

    >>> box_overlaps(np.array([[0, 0, 3, 3]]), np.array([[1, 0, 3, 3]])).tolist()
    [[0.5]]
    """
    first = predicted[:, None]
    second = labelled[None]
    overlap_sides = (first[..., 2:] + second[..., 2:]) / 2 - np.abs(first[..., :2] - second[..., :2])
    intersection = overlap_sides.clip(0, np.minimum(first[..., 2:], second[..., 2:])).prod(axis=-1)
    return intersection / (first[..., 2:].prod(axis=-1) + second[..., 2:].prod(axis=-1) - intersection)


def match(scores: ArrayLike, overlaps: np.ndarray, *, threshold: float) -> np.ndarray:
    """Match one image's n predictions to its m labels. Returns each prediction's label, or -1.

    In order of score, each prediction takes the free label that it overlaps most. `overlaps` is (n, m).

    >>> match([0.2, 0.9], np.array([[0.8], [0.6]]), threshold=0.5).tolist()
    [-1, 0]
    """
    matches = np.full(len(overlaps), -1)
    free = np.where(overlaps >= threshold, overlaps, -np.inf)
    for prediction in _by_falling_score(scores):
        if free[prediction].max(initial=-np.inf) > -np.inf:
            matches[prediction] = free[prediction].argmax()
            free[:, matches[prediction]] = -np.inf
    return matches


def precision_curve(scores: ArrayLike, hits: ArrayLike, *, labelled: int) -> np.ndarray:
    """Return the best precision at or beyond each of `RECALL_LEVELS`, or 0 where that recall is not reached.

    `scores` and `hits` (whether it matched a label) hold every prediction in every image. `labelled` is the
    number of labels; with none, the curve is NaN.
    """
    if not labelled:
        return np.full(len(RECALL_LEVELS), np.nan)
    found = np.cumsum(np.asarray(hits, bool)[_by_falling_score(scores)])
    precision = np.append(found / np.arange(1, len(found) + 1), 0.0)
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    return envelope[np.searchsorted(found / labelled, RECALL_LEVELS)]


def average_precision(scores: ArrayLike, hits: ArrayLike, *, labelled: int) -> float:
    """Return the mean of `precision_curve`, from 0 to 1, or NaN with no labels.

    >>> average_precision([0.9, 0.8], [False, True], labelled=1)
    0.5
    """
    return float(precision_curve(scores, hits, labelled=labelled).mean())


def _by_falling_score(scores: ArrayLike) -> np.ndarray:
    return np.argsort(-np.asarray(scores, float), kind="stable")
