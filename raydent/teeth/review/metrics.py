"""Pose errors, as in tables 1 to 3 of the TP-Net paper."""

from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

FLIP_DEG = 45.0
"""A pose that is further off is called flipped: its axes may be nearer to the wrong ones than to their own."""

# The thresholds of the paper's tables.
_TOOTH_THRESHOLDS_DEG = (5, 10, 15, 20, 25, 40, 90)
_PATIENT_THRESHOLDS_DEG = (4, 5, 6, 7, 8, 10, 13, 30)


def pose_metrics(
    predicted: np.ndarray, labelled: np.ndarray, *, fdis: np.ndarray, cases: np.ndarray
) -> dict[str, Any]:
    """Return the errors of (teeth, 4, 4) tooth-to-scan matrices: overall, by threshold and by tooth number.

    `fdis` is each tooth's number, or 0 if it is unknown. `cases` is each tooth's patient.

    >>> labelled = np.eye(4)[None]
    >>> predicted = labelled.copy()
    >>> predicted[0, :3, 3] = (3, 4, 0)
    >>> pose_metrics(predicted, labelled, fdis=np.array([11]), cases=np.array(["a"]))["origin_l2_mm"]
    5.0
    """
    relative = Rotation.from_matrix(labelled[:, :3, :3].mT @ predicted[:, :3, :3])
    geodesic = np.degrees(relative.magnitude())
    euler = np.abs(relative.as_euler("XYZ", degrees=True, suppress_warnings=True))
    shift = predicted[:, :3, 3] - labelled[:, :3, 3]
    distance = np.linalg.norm(shift, axis=1)
    patient = np.unique(cases, return_inverse=True)[1]
    by_patient = np.bincount(patient, euler.mean(1)) / np.bincount(patient)

    def of_number(fdi: int) -> dict[str, Any]:
        chosen = fdis == fdi
        return {
            "fdi": fdi or None,
            "teeth": int(chosen.sum()),
            "geodesic_deg": float(geodesic[chosen].mean()),
            "euler_deg": euler[chosen].mean(0).tolist(),
            "euler_deviation_deg": euler[chosen].std(0).tolist(),
            "origin_l2_mm": float(distance[chosen].mean()),
        }

    return {
        "teeth": len(geodesic),
        "patients": len(by_patient),
        "geodesic_mean_deg": float(geodesic.mean()),
        "geodesic_median_deg": float(np.median(geodesic)),
        "geodesic_p95_deg": float(np.quantile(geodesic, 0.95)),
        **{f"euler_{axis}_deg": float(mean) for axis, mean in zip("xyz", euler.mean(0), strict=True)},
        "origin_l1_mm": float(np.abs(shift).sum(1).mean()),
        "origin_l2_mm": float(distance.mean()),
        "flips": int((geodesic > FLIP_DEG).sum()),
        "teeth_within": [
            {
                "deg": limit,
                "geodesic": float((geodesic <= limit).mean()),
                "euler_max": float((euler.max(1) <= limit).mean()),
                "euler_mean": float((euler.mean(1) <= limit).mean()),
            }
            for limit in _TOOTH_THRESHOLDS_DEG
        ],
        "patients_within": [
            {"deg": limit, "euler_mean": float((by_patient <= limit).mean())}
            for limit in _PATIENT_THRESHOLDS_DEG
        ],
        "by_fdi": [of_number(fdi) for fdi in np.unique(fdis).tolist()],
    }
