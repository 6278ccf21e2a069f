"""How well the expected errors foretell the real ones, and which labels they cast doubt on."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from raydent.teeth.review.metrics import FLIP_DEG

_SHARES_REVIEWED = (0, 0.02, 0.05, 0.1, 0.15, 0.3, 0.5)
_WORST_SHARE = 0.05
_SUSPECT_DEG, _SUSPECT_TIMES = 15.0, 3.0
_SUSPECTS_LISTED = 50


def trust_figures(errors_deg: np.ndarray, expected_deg: np.ndarray, names: Sequence[str]) -> dict[str, Any]:
    by_doubt = np.argsort(-expected_deg, kind="stable")
    is_worst = np.zeros(len(errors_deg), bool)
    is_worst[np.argsort(-errors_deg)[: math.ceil(_WORST_SHARE * len(errors_deg))]] = True

    def reviewing(share: float) -> dict[str, float | None]:
        seen, left = np.split(by_doubt, [round(share * len(by_doubt))])
        flips = errors_deg > FLIP_DEG
        return {
            "share": share,
            "error_left_deg": float(errors_deg[left].sum() / len(errors_deg)),
            "worst_found": float(is_worst[seen].sum() / is_worst.sum()),
            "flips_found": float(flips[seen].sum() / flips.sum()) if flips.any() else None,
        }

    surprise = errors_deg / np.maximum(expected_deg, 1e-3)
    suspects = np.flatnonzero((errors_deg > _SUSPECT_DEG) & (surprise > _SUSPECT_TIMES))
    return {
        "calibration": [
            {
                "teeth": len(fifth),
                "expected_deg": float(expected_deg[fifth].mean()),
                "real_deg": float(errors_deg[fifth].mean()),
            }
            for fifth in np.array_split(by_doubt[::-1], 5)
            if len(fifth)
        ],
        "reviewing": list(map(reviewing, _SHARES_REVIEWED)),
        "suspect_labels": [
            {
                "tooth": names[row],
                "error_deg": float(errors_deg[row]),
                "expected_deg": float(expected_deg[row]),
            }
            for row in suspects[np.argsort(-surprise[suspects])][:_SUSPECTS_LISTED]
        ],
    }
