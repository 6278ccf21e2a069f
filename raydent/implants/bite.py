"""The occlusal plane, and how far from it each jaw's biting surface lies."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, optimize

from raydent.implants.orientation import transform
from raydent.implants.survey import Survey

ROOTWARD = {"upper": 1, "lower": -1}

_BIN_MM = 0.5
_HEIGHTS_MM = np.arange(-28, 28 + _BIN_MM, _BIN_MM)
_SURFACES_MM = np.arange(-15, 15, 0.1)
_OVERLAP_MM = 1.5
# What a row of teeth looks like by depth below its biting surface: enamel ends at the neck, and density goes on.
_ENAMEL_BY_DEPTH = ([-1.5, 0, 2.5, 4.5, 8, 11], [0, 0.25, 1, 0.9, 0.2, 0])
_DENSITY_BY_DEPTH = ([-1.5, 0, 3.5, 6, 10, 18, 30], [0, 0.12, 0.95, 1, 0.75, 0.55, 0.2])
_FAINTEST_JAW = 0.12


@dataclass(frozen=True)
class Bite:
    """A plane through `origin` with the unit normal `up` (LPS, mm), from which heights are measured."""

    origin: np.ndarray
    up: np.ndarray
    surfaces_mm: dict[str, float]
    """The height of the biting surface of each jaw that has teeth in the scan."""

    def depth_mm(self, points: np.ndarray, jaw: str) -> np.ndarray:
        """How far (..., 3) points lie from a jaw's biting surface, towards its roots."""
        return ROOTWARD[jaw] * ((points - self.origin) @ self.up - self.surfaces_mm[jaw])

    def jaw_at(self, point: np.ndarray) -> str:
        return max(self.surfaces_mm, key=lambda jaw: float(self.depth_mm(point, jaw)))


def find_bite(survey: Survey) -> Bite:
    points = transform(survey.index_to_patient, np.argwhere(survey.enamel)[:, ::-1])
    weights = survey.enamel[survey.enamel > 0]
    origin = np.average(points, axis=0, weights=weights)
    up = _flattest_direction(points - origin, weights)
    return Bite(origin, up, _surfaces(*_profiles(survey, origin, up)))


def _histogram(heights_mm: np.ndarray, weights: np.ndarray, blur_mm: float) -> np.ndarray:
    """Weights shared between neighbouring bins, so that it changes smoothly with the heights."""
    at = np.clip((heights_mm - _HEIGHTS_MM[0]) / _BIN_MM, 0, len(_HEIGHTS_MM) - 1.001)
    below = at.astype(int)
    counts = np.bincount(below, weights * (1 + below - at), len(_HEIGHTS_MM))
    counts += np.bincount(below + 1, weights * (at - below), len(_HEIGHTS_MM))
    return ndimage.gaussian_filter1d(counts, blur_mm / _BIN_MM)


def _flattest_direction(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The normal along which the enamel piles up most sharply."""

    def spread(slopes: np.ndarray) -> float:
        piled = _histogram(points @ [*slopes, 1], weights, blur_mm=1.2)
        # Heads are seldom rolled, and teeth on one side alone say little about it.
        return float(-np.log(piled @ piled) + slopes**2 @ [1.5, 0.15])

    start = min((np.array([0, pitch]) for pitch in np.linspace(-0.5, 0.5, 11)), key=spread)
    simplex = start + np.array([[0, 0], [0.05, 0], [0, 0.05]])
    options = {"initial_simplex": simplex, "xatol": 1e-3}
    up = np.array([*optimize.minimize(spread, start, method="Nelder-Mead", options=options).x, 1])
    return up / np.linalg.norm(up)


def _profiles(
    survey: Survey, origin: np.ndarray, up: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Mean enamel and density at each height over the teeth's footprint, and how much of it was scanned."""
    enamel_mm = survey.enamel.sum(axis=0) * np.linalg.norm(survey.index_to_patient[:3, 2])
    footprint = ndimage.uniform_filter(enamel_mm, 3) > 0.3 * np.quantile(enamel_mm[enamel_mm > 0], 0.9)
    inside = footprint & ~np.isnan(survey.density)
    heights_mm = (transform(survey.index_to_patient, np.argwhere(inside)[:, ::-1]) - origin) @ up
    scanned, enamel, density = (
        _histogram(heights_mm, weights, blur_mm=0.7)
        for weights in (np.ones(len(heights_mm)), survey.enamel[inside], survey.density[inside].clip(0, 1.2))
    )
    scanned = np.maximum(scanned, 1e-6)
    return enamel / scanned, density / scanned, scanned / scanned.max()


def _surfaces(enamel: np.ndarray, density: np.ndarray, scanned: np.ndarray) -> dict[str, float]:
    """The pair of heights at which two rows of teeth, of any strengths, best explain both profiles."""
    enamel_misfit, strengths = _fit_rows(enamel, scanned, _ENAMEL_BY_DEPTH)
    misfit = enamel_misfit + 3 * _fit_rows(density, scanned, _DENSITY_BY_DEPTH)[0]
    misfit[np.subtract.outer(_SURFACES_MM, _SURFACES_MM) < -_OVERLAP_MM] = np.inf
    best = np.unravel_index(misfit.argmin(), misfit.shape)
    found = strengths[:, best[0], best[1]]
    return {
        jaw: float(_SURFACES_MM[at])
        for jaw, at, strength in zip(ROOTWARD, best, found, strict=True)
        if strength >= _FAINTEST_JAW * found.max()
    }


def _fit_rows(
    profile: np.ndarray, scanned: np.ndarray, by_depth: tuple[list[float], list[float]]
) -> tuple[np.ndarray, np.ndarray]:
    """For every (upper, lower) pair of surfaces: the share of the profile unexplained, and both strengths."""
    root = np.sqrt(scanned)
    above = _HEIGHTS_MM - _SURFACES_MM[:, None]
    upper, lower = (np.interp(sign * above, *by_depth) * root for sign in ROOTWARD.values())
    target = profile * root / np.linalg.norm(profile * root)
    # The small ridge term makes a jaw that lies outside the scan count as absent.
    uu, ll, ul = (upper**2).sum(axis=1)[:, None] + 0.05, (lower**2).sum(axis=1) + 0.05, upper @ lower.T
    ut, lt = (upper @ target)[:, None], lower @ target
    strengths = np.maximum(np.array([ll * ut - ul * lt, uu * lt - ul * ut]) / (uu * ll - ul**2), 0)
    a, b = strengths
    return 1 - 2 * (a * ut + b * lt) + a * a * uu + 2 * a * b * ul + b * b * ll, strengths
