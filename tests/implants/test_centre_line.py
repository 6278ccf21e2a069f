import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from raydent.implants.sites.centre_line import fit_centre_line

UP = np.array([0.0, 0.0, 1.0])
slopes = st.floats(-0.5, 0.5)


def along(slope_x, slope_y, count):
    return np.array([10, -20, 30]) + np.outer(np.arange(count), [slope_x, slope_y, 1])


def angle_deg(first, second):
    return np.degrees(np.arctan2(np.linalg.norm(np.cross(first, second)), first @ second))


@settings(deadline=None, derandomize=True)
@given(slopes, slopes, st.sampled_from([6, 9, 12]), st.booleans(), st.integers(0, 2**32))
def test_the_line_survives_a_third_of_its_points_being_outliers(slope_x, slope_y, count, agreeing, seed):
    rng = np.random.default_rng(seed)
    truth = along(slope_x, slope_y, count)
    points = truth + rng.normal(0, 0.03, truth.shape) * [1, 1, 0]
    # The worst outliers agree with each other, and lie at one end.
    wrong = np.arange(count // 3) if agreeing else rng.choice(count, count // 3, replace=False)
    turn, length = rng.uniform([0, 4], [2 * np.pi, 30], (1 if agreeing else len(wrong), 2)).T
    points[wrong] += np.column_stack([np.cos(turn), np.sin(turn), 0 * turn]) * length[:, None]
    line = fit_centre_line(points, np.ones(count), UP)
    assert set(np.flatnonzero(~line.inliers)) == set(wrong)
    assert angle_deg(line.direction, truth[1] - truth[0]) < 3
    assert np.abs(line.intersect(truth, UP) - truth).max() < 0.2


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 2**32))
def test_the_fit_turns_with_the_slices(seed):
    rng = np.random.default_rng(seed)
    points = along(0.2, -0.1, 8) + rng.normal(0, 0.15, (8, 3)) * [1, 1, 0]
    weights, turn = rng.uniform(0.3, 1, 8), Rotation.random(rng=rng)
    plain, turned = (
        fit_centre_line(points, weights, UP),
        fit_centre_line(turn.apply(points), weights, turn.apply(UP)),
    )
    assert np.allclose(turn.apply(plain.direction), turned.direction, atol=1e-4)
    assert np.allclose(turn.apply(plain.point), turned.point, atol=1e-4)


def test_the_stated_uncertainty_is_the_error_that_noise_causes():
    rng, truth = np.random.default_rng(0), along(0, 0, 8)
    lines = [
        fit_centre_line(truth + rng.normal(0, 0.2, (8, 3)) * [1, 1, 0], np.ones(8), UP) for _ in range(150)
    ]
    error_deg = np.sqrt(np.mean([angle_deg(line.direction, UP) ** 2 for line in lines]))
    assert np.mean([line.uncertainty_deg for line in lines]) == pytest.approx(error_deg, rel=0.2)


@pytest.mark.parametrize("points", [along(0.3, 0, 1), along(0.3, 0, 2), [[0, 0, 0], [9, 0, 1], [0, 9, 2]]])
def test_points_that_cannot_check_each_other_give_no_direction(points):
    line = fit_centre_line(np.array(points, float), np.ones(len(points)), UP)
    assert line.uncertainty_deg == 90
    assert np.array_equal(line.direction, UP)
