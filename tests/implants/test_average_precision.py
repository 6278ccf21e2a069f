import math

import numpy as np
import pytest

from raydent.implants.review.average_precision import average_precision, box_overlaps, match, precision_curve
from tests.implants.coco import coco_curves


def crowded_images(seed):
    """Labels that overlap each other, with misses, repeats, false boxes and tied scores."""
    rng = np.random.default_rng(seed)
    for _ in range(40):
        labels = rng.uniform((0, 0, 3, 3), (4, 4, 5, 5), (rng.integers(4), 4))
        near = np.repeat(labels, rng.integers(3, size=len(labels)), axis=0)
        false = rng.uniform((0, 0, 1, 1), (9, 9, 8, 8), (rng.integers(2), 4))
        boxes = np.concatenate([near + rng.normal(0, 0.3, near.shape), false])
        yield labels, boxes, rng.random(len(boxes)).round(1)


@pytest.mark.parametrize("threshold", [0.5, 0.75])
@pytest.mark.parametrize("seed", range(4))
def test_equals_pycocotools(seed, threshold):
    labelled, predicted, hits = [], [], []
    for image, (labels, boxes, scores) in enumerate(crowded_images(seed)):
        labelled += [(image, *label) for label in labels]
        predicted += [(image, *box, score) for box, score in zip(boxes, scores, strict=True)]
        hits += list(match(scores, box_overlaps(boxes, labels), threshold=threshold) >= 0)
    scores = [row[5] for row in predicted]

    expected = coco_curves(labelled, predicted)[threshold]
    assert 0.05 < expected.mean() < 0.95
    np.testing.assert_allclose(precision_curve(scores, hits, labelled=len(labelled)), expected, atol=1e-12)
    assert average_precision(scores, hits, labelled=len(labelled)) == pytest.approx(expected.mean())


def test_the_ends_of_the_range():
    assert average_precision([0.9, 0.8, 0.1], [True, True, False], labelled=2) == 1
    assert average_precision([], [], labelled=2) == 0
    assert math.isnan(average_precision([0.5], [False], labelled=0))
