"""How well the expected errors predict the real ones, and which labels may be wrong."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from raydent.teeth.review.metrics import FLIP_DEG

_SHARES_REVIEWED = (0, 0.02, 0.05, 0.1, 0.15, 0.3, 0.5)
_WORST_SHARE = 0.05
# A label is suspect if the error against it matters clinically, and is several times what the model expected.
_SUSPECT_DEG = 15.0
_SUSPECT_RATIO = 3.0
_SUSPECTS_LISTED = 50


def trust_figures(errors_deg: np.ndarray, expected_deg: np.ndarray, names: Sequence[str]) -> dict[str, Any]:
    """Compare (teeth,) real and expected errors. `names` names each tooth.

    Returns:
        calibration: The mean of both errors in each fifth of the teeth, the most certain first.
        reviewing: What is found, and what error is left, if a share of the least certain teeth is corrected.
        suspect_labels: The teeth whose error is far over what was expected, the most suspect first.

    >>> trust_figures(np.array([2.0, 90.0]), np.array([3.0, 4.0]), ["11", "21"])["suspect_labels"]
    [{'tooth': '21', 'error_deg': 90.0, 'expected_deg': 4.0}]
    """
    least_certain_first = np.argsort(-expected_deg, kind="stable")
    is_worst = np.zeros(len(errors_deg), bool)
    is_worst[np.argsort(-errors_deg)[: math.ceil(_WORST_SHARE * len(errors_deg))]] = True

    def reviewing(share: float) -> dict[str, float | None]:
        reviewed, left = np.split(least_certain_first, [round(share * len(least_certain_first))])
        flips = errors_deg > FLIP_DEG
        return {
            "share": share,
            "error_left_deg": float(errors_deg[left].sum() / len(errors_deg)),
            "worst_found": float(is_worst[reviewed].sum() / is_worst.sum()),
            "flips_found": float(flips[reviewed].sum() / flips.sum()) if flips.any() else None,
        }

    ratios = errors_deg / np.maximum(expected_deg, 1e-3)
    suspects = np.flatnonzero((errors_deg > _SUSPECT_DEG) & (ratios > _SUSPECT_RATIO))
    return {
        "calibration": [
            {
                "teeth": len(fifth),
                "expected_deg": float(expected_deg[fifth].mean()),
                "real_deg": float(errors_deg[fifth].mean()),
            }
            for fifth in np.array_split(least_certain_first[::-1], 5)
            if len(fifth)
        ],
        "reviewing": list(map(reviewing, _SHARES_REVIEWED)),
        "suspect_labels": [
            {
                "tooth": names[row],
                "error_deg": float(errors_deg[row]),
                "expected_deg": float(expected_deg[row]),
            }
            for row in suspects[np.argsort(-ratios[suspects])][:_SUSPECTS_LISTED]
        ],
    }
