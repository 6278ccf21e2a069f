"""How far to trust a pose: its expected error and its flags, calibrated on validation patients."""

from typing import Any, Self

import numpy as np
from pydantic import NonNegativeFloat, field_validator, model_validator
from scipy.optimize import minimize

from raydent.teeth import numbering
from raydent.teeth.crowns.crown import Crown
from raydent.teeth.poses.estimator import ErrorFeatures, Estimates
from raydent.training.job import Section

# A model with no refiner has one feature, which is always 1. So it expects its mean error of every tooth.
_CONSTANT = ("constant",)
# A few validation patients can set the weights' common scale, but only hint at their ratios: they may hold no
# flipped tooth. So the fit has a prior on the ratios, from 18 patients that a model had not seen.
_PRIOR_WEIGHTS = {
    "constant": 1.0,
    "predicted_error": 1.0,
    "unknown_identity": 4.3,
    "candidate_spread": 0.4,
    "flip": 62.0,
    "search_spread": 3.3,
    "wrong_number": 4.7,
}
_PRIOR_STRENGTH = 15.0  # the penalty on a squared log ratio; one tooth's log-likelihood has a weight of 1
# The first release multiplied the features by these, and stored only the remaining factors. Never change them.
_FIRST_RELEASE_FACTORS = (1.0, 4.3, 0.4, 62.0, 3.3, 4.7)

_UNCERTAIN_DEG = 15.0  # the error that the paper takes as the limit of clinical use
_OFF_ARCH_DEG = 50.0  # few real teeth are turned so far from their neighbours
_LEAST_NUMBER_PROBABILITY = 0.1
_SIZE_MARGIN = 1.25  # beyond the 1st and 99th percentiles, since the validation teeth are few

_WIDTH_RATIOS = (0.6, 1.5)  # half a tooth is under the first, and two teeth are over the second

_SHAPE_POINTS = 128  # enough for the tests of an artificial shape, one of which compares all pairs
_PARALLEL_COSINE = 0.9999  # normals within 0.8°
_FACET_SHARE = 0.04  # a point lies on a flat facet if this share of all normals is parallel to its own
_MOSTLY_FLAT_SHARE = 0.6
_QUADRIC_COSINE = 0.985  # normals within about 10° of a quadric's, which no tooth's cusps and ridges allow


class Calibration(Section):
    """What a model learned about its own errors, and about the size of teeth, from its validation patients."""

    error_weights: dict[str, NonNegativeFloat]
    """Degrees of expected error for one unit of each of the `ErrorFeatures`, by name."""
    smallest_mm: list[float]
    """The least usual width, depth and height of a crown."""
    largest_mm: list[float]
    """The greatest usual width, depth and height."""

    @model_validator(mode="before")
    @classmethod
    def _from_first_release(cls, stored: Any) -> Any:
        """Convert the first release's list `degrees_per_doubt` to named weights that give the same errors."""
        if not isinstance(stored, dict) or "degrees_per_doubt" not in stored:
            return stored
        converted = dict(stored)
        slopes = converted.pop("degrees_per_doubt")
        named = zip(_feature_names(len(slopes)), slopes, _FIRST_RELEASE_FACTORS[: len(slopes)], strict=True)
        converted["error_weights"] = {name: slope * factor for name, slope, factor in named}
        return converted

    @field_validator("error_weights")
    @classmethod
    def _names_every_feature(cls, weights: dict[str, float]) -> dict[str, float]:
        expected = _feature_names(len(weights))
        if set(weights) != set(expected):
            raise ValueError(f"the weights must be for {', '.join(expected)}; got {', '.join(weights)}")
        return weights

    @classmethod
    def fit(cls, features: np.ndarray, errors_deg: np.ndarray, extents_mm: np.ndarray) -> Self:
        """Fit to (teeth, n) error features, (teeth,) real errors, and (crowns, 3) results of `extents_mm`.

        The likelihood is a gamma distribution's, since errors scatter in proportion to their size.

        >>> calibration = Calibration.fit(np.ones((3, 1)), np.array([2.0, 3.0, 7.0]), np.full((3, 3), 8.0))
        >>> round(calibration.error_weights["constant"], 3), calibration.largest_mm
        (4.0, [10.0, 10.0, 10.0])
        """
        names = _feature_names(features.shape[1])
        prior = np.array([_PRIOR_WEIGHTS[name] for name in names])

        def negative_log_posterior(log_factors: np.ndarray) -> float:
            expected_deg = features @ (prior * np.exp(log_factors))
            log_ratios = log_factors - log_factors.mean()
            penalty = _PRIOR_STRENGTH * log_ratios @ log_ratios / len(features)
            return np.mean(np.log(expected_deg) + errors_deg / expected_deg) + penalty

        start = np.full(len(names), np.log(errors_deg.mean() / (features @ prior).mean()))
        weights = prior * np.exp(minimize(negative_log_posterior, start).x)
        return cls(
            error_weights=dict(zip(names, weights.tolist(), strict=True)),
            smallest_mm=(np.quantile(extents_mm, 0.01, axis=0) / _SIZE_MARGIN).tolist(),
            largest_mm=(np.quantile(extents_mm, 0.99, axis=0) * _SIZE_MARGIN).tolist(),
        )

    def expected_errors_deg(self, features: np.ndarray) -> np.ndarray:
        """Return (crowns,) expected errors, from (crowns, n) error features."""
        weights = [self.error_weights[name] for name in _feature_names(features.shape[1])]
        return np.minimum(features @ weights, 180)

    def judge(
        self, crowns: list[Crown], points: np.ndarray, estimates: Estimates
    ) -> list[tuple[float, list[str]]]:
        """Return each crown's expected error in degrees, and its flags. `points` is (crowns, n, 6)."""
        expected_deg = self.expected_errors_deg(estimates.error_features)
        extents = extents_mm(points, estimates.rotations)
        has_unusual_size = ((extents < self.smallest_mm) | (extents > self.largest_mm)).any(1)
        is_unusual = has_unusual_size | _is_artificial(points)
        judged = []
        for index, crown in enumerate(crowns):
            flags = list(crown.flags)
            if crown.fdi is not None and numbering.is_milk(crown.fdi):
                flags += ["milk_tooth", "unusual_shape"]
            else:
                if is_unusual[index]:
                    flags.append("unusual_shape")
                is_unlikely = estimates.number_probabilities[index] < _LEAST_NUMBER_PROBABILITY
                if is_unlikely or _has_odd_width(crown.fdi, extents[index, 0]):
                    flags.append("odd_for_number")
            if estimates.off_arch_deg[index] > _OFF_ARCH_DEG:
                flags.append("off_arch")
            if expected_deg[index] > _UNCERTAIN_DEG:
                flags.append("uncertain")
            judged.append((float(expected_deg[index]), flags))
        return judged


def extents_mm(points: np.ndarray, rotations: np.ndarray) -> np.ndarray:
    """Return (crowns, 3) width, depth and height of (crowns, n, 6) points, in each tooth's frame."""
    return np.ptp(rotations.mT @ points[..., :3].mT, axis=2)


def _feature_names(count: int) -> tuple[str, ...]:
    return _CONSTANT if count == 1 else ErrorFeatures._fields


def _has_odd_width(fdi: int | None, width_mm: float) -> bool:
    if fdi is None:
        return False
    least, most = _WIDTH_RATIOS
    return not least < width_mm / numbering.typical_width_mm(fdi) < most


def _is_artificial(points: np.ndarray) -> np.ndarray:
    """Return for each crown whether it is mostly flat facets, or a quadric such as a ball. No tooth is."""
    sample = points[:, :_SHAPE_POINTS].astype(float)
    normals = sample[..., 3:]
    parallel_shares = (np.abs(normals @ normals.mT) > _PARALLEL_COSINE).mean(2)
    is_faceted = (parallel_shares > _FACET_SHARE).mean(1) > _MOSTLY_FLAT_SHARE

    # A quadric's normal is along a linear function of position.
    positions = np.concatenate([sample[..., :3], np.ones_like(sample[..., :1])], 2)
    fitted = positions @ (np.linalg.pinv(positions) @ normals)
    cosines = (fitted * normals).sum(2) / (np.linalg.norm(fitted, axis=2) + 1e-9)
    return is_faceted | (cosines.mean(1) > _QUADRIC_COSINE)
