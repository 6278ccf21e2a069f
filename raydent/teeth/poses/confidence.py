"""How far to trust a pose: its expected error and its flags, calibrated on validation patients."""

from typing import Self

import numpy as np
from scipy.optimize import minimize

from raydent.teeth import numbering
from raydent.teeth.crowns.crown import Crown
from raydent.teeth.poses.estimator import Estimates
from raydent.training.job import Section

_UNCERTAIN_DEG = 15.0  # the error that the paper takes as the limit of clinical use
_OFF_ARCH_DEG = 50.0
_AS_NUMBERED = 0.1
# A few validation patients can set the doubts' common scale, but only hint at their ratios: they may hold no flip.
_PULL_TOGETHER = 15.0
_SIZE_MARGIN = 1.25
# Typical mesiodistal widths, from the central incisor back.
_WIDTHS_MM = {
    True: (8.6, 7.0, 7.9, 7.2, 6.8, 10.5, 10.0, 9.5),
    False: (5.4, 6.0, 6.9, 7.1, 7.2, 11.2, 10.8, 10.5),
}


class Calibration(Section):
    degrees_per_doubt: list[float]
    smallest_mm: list[float]
    largest_mm: list[float]

    @classmethod
    def fit(cls, doubts: np.ndarray, errors_deg: np.ndarray, extents_mm: np.ndarray) -> Self:
        """By a gamma distribution's likelihood, since errors scatter in proportion to their size."""

        def surprise(log_slopes: np.ndarray) -> float:
            expected, apart = doubts @ np.exp(log_slopes), log_slopes - log_slopes.mean()
            pull = _PULL_TOGETHER * apart @ apart / len(doubts)
            return np.mean(np.log(expected) + errors_deg / expected) + pull

        start = np.full(doubts.shape[1], np.log(errors_deg.mean() / doubts.sum(1).mean()))
        slopes = np.exp(minimize(surprise, start).x)
        return cls(
            degrees_per_doubt=slopes.tolist(),
            smallest_mm=(np.quantile(extents_mm, 0.01, axis=0) / _SIZE_MARGIN).tolist(),
            largest_mm=(np.quantile(extents_mm, 0.99, axis=0) * _SIZE_MARGIN).tolist(),
        )

    def judge(
        self, crowns: list[Crown], points: np.ndarray, estimates: Estimates
    ) -> list[tuple[float, list[str]]]:
        """Each crown's expected error in degrees, and its flags."""
        expected_deg = np.minimum(estimates.doubts @ self.degrees_per_doubt, 180)
        extents = extents_mm(points, estimates.rotations)
        unusual = ((extents < self.smallest_mm) | (extents > self.largest_mm)).any(1) | _is_artificial(points)
        judged = []
        for index, crown in enumerate(crowns):
            milk = crown.fdi is not None and numbering.is_milk(crown.fdi)
            raised = {
                "milk_tooth": milk,
                "unusual_shape": milk or unusual[index],
                "odd_for_number": not milk
                and (
                    _is_odd_width(crown.fdi, extents[index, 0]) or estimates.as_numbered[index] < _AS_NUMBERED
                ),
                "off_arch": estimates.off_arch_deg[index] > _OFF_ARCH_DEG,
                "uncertain": expected_deg[index] > _UNCERTAIN_DEG,
            }
            judged.append(
                (float(expected_deg[index]), [*crown.flags, *(flag for flag in raised if raised[flag])])
            )
        return judged


def extents_mm(points: np.ndarray, rotations: np.ndarray) -> np.ndarray:
    """(crowns, 3): width, depth and height in the tooth's frame."""
    return np.ptp(rotations.mT @ points[..., :3].mT, axis=2)


def _is_odd_width(fdi: int | None, width_mm: float) -> bool:
    return fdi is not None and not 0.6 < width_mm / _WIDTHS_MM[numbering.is_upper(fdi)][fdi % 10 - 1] < 1.5


def _is_artificial(points: np.ndarray) -> np.ndarray:
    """Is the surface a quadric, such as a ball or a cylinder's wall, or mostly flat facets? No tooth is."""
    some = points[:, :128].astype(float)
    normals = some[..., 3:]
    parallel = (np.abs(normals @ normals.mT) > 0.9999).mean(2)
    # A quadric's normal is along a linear function of position.
    positions = np.concatenate([some[..., :3], np.ones_like(some[..., :1])], 2)
    fitted = positions @ (np.linalg.pinv(positions) @ normals)
    agreement = (fitted * normals).sum(2) / (np.linalg.norm(fitted, axis=2) + 1e-9)
    return ((parallel > 0.04).mean(1) > 0.6) | (agreement.mean(1) > 0.985)
