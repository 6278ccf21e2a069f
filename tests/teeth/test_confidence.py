import numpy as np
import pytest

from raydent.teeth.poses.confidence import Calibration


def fitted(doubts, slopes, rng):
    errors_deg = rng.gamma(4, doubts @ slopes / 4)
    return Calibration.fit(doubts, errors_deg, np.ones((len(doubts), 3))).degrees_per_doubt


def test_many_teeth_give_the_true_weights():
    rng = np.random.default_rng(0)
    assert fitted(rng.exponential(size=(50_000, 3)), [0.5, 2, 6], rng) == pytest.approx([0.5, 2, 6], rel=0.1)


def test_a_doubt_that_validation_never_raised_keeps_the_others_scale():
    rng = np.random.default_rng(0)
    doubts = rng.exponential(size=(200, 3)) * [1, 1, 0]
    assert fitted(doubts, [3, 3, 0], rng) == pytest.approx([3, 3, 3], rel=0.2)
