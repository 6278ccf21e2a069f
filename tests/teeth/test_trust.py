import numpy as np
import pytest

from raydent.teeth.review.trust import trust_figures


def test_calibration_reviewing_and_suspects():
    expected = np.arange(1.0, 101)
    errors = expected / 4
    errors[[0, 99]] = 90, 100  # a flip that the model was sure of, and one that it was not
    figures = trust_figures(errors, expected, [f"tooth {number}" for number in range(100)])
    assert figures["calibration"][1] == {"teeth": 20, "expected_deg": 30.5, "real_deg": 30.5 / 4}
    assert figures["reviewing"][1] == pytest.approx(
        {"share": 0.02, "error_left_deg": errors[:98].sum() / 100, "worst_found": 0.4, "flips_found": 0.5}
    )
    assert figures["suspect_labels"] == [{"tooth": "tooth 0", "error_deg": 90, "expected_deg": 1}]
