import numpy as np
import pyarrow.parquet as pq
import pytest
from pydantic import ValidationError

from raydent import estimate_poses
from raydent.teeth.poses.confidence import Calibration
from raydent.teeth.poses.estimator import ErrorFeatures

SIZES = {"smallest_mm": [0, 0, 0], "largest_mm": [99, 99, 99]}
FIRST_RELEASE_FACTORS = np.array([1, 4.3, 0.4, 62, 3.3, 4.7])  # they are the prior's ratios too


def fitted(features, weights, rng):
    errors_deg = rng.gamma(4, features @ weights / 4)
    return Calibration.fit(features, errors_deg, np.ones((len(features), 3))).error_weights


def test_many_teeth_give_the_true_weights_whatever_the_prior():
    rng = np.random.default_rng(0)
    weights = np.array([0.5, 2, 6, 20, 1, 12])
    features = rng.exponential(size=(50_000, 6)) / weights
    expected = dict(zip(ErrorFeatures._fields, weights, strict=True))
    assert fitted(features, weights, rng) == pytest.approx(expected, rel=0.1)


def test_with_no_flip_in_validation_its_weight_follows_the_others_scale():
    rng = np.random.default_rng(0)
    features = rng.exponential(size=(200, 6)) / FIRST_RELEASE_FACTORS * [1, 1, 1, 0, 1, 1]
    weights = 3 * FIRST_RELEASE_FACTORS
    assert list(fitted(features, weights, rng).values()) == pytest.approx(weights, rel=0.2)


def test_weights_are_found_by_name_and_all_are_needed():
    weights = dict(zip(reversed(ErrorFeatures._fields), range(6), strict=True))
    calibration = Calibration(error_weights=weights, **SIZES)
    assert calibration.expected_errors_deg(np.eye(6)).tolist() == [5, 4, 3, 2, 1, 0]
    del weights["flip"]
    with pytest.raises(ValidationError, match=r"must be for .* flip"):
        Calibration(error_weights=weights, **SIZES)


@pytest.mark.parametrize("slopes", [[1.1, 1.4, 0.9, 1.2, 2.5, 0.7], [38.0]], ids=["refiner", "none"])
def test_the_first_releases_calibration_gives_the_same_errors(slopes):
    features = np.random.default_rng(0).random((20, len(slopes)))
    converted = Calibration(degrees_per_doubt=slopes, **SIZES)
    expected = (features * FIRST_RELEASE_FACTORS[: len(slopes)]) @ slopes
    assert converted.expected_errors_deg(features) == pytest.approx(expected, rel=1e-12)
    assert Calibration(**converted.model_dump()) == converted


def test_a_model_of_the_first_release_expects_what_it_did(format_1):
    teeth = estimate_poses(format_1 / "archive/p1/upper.ply", model=format_1 / "model")
    first_release = [160.0095, 175.3611, 155.8405, 158.0656, 159.288, 154.5356, 157.7378]
    assert teeth["expected_error_deg"].to_pylist()[:7] == pytest.approx(first_release, rel=1e-3)


def test_the_starter_expects_what_the_first_release_stored(format_1):
    stored = pq.read_table(format_1 / "results/teeth.parquet", filters=[("scan", "=", "p2/lower.ply")])
    teeth = estimate_poses(format_1 / "archive/p2/lower.ply")
    assert teeth["expected_error_deg"].to_pylist() == pytest.approx(
        stored["expected_error_deg"].to_pylist(), rel=1e-3
    )
