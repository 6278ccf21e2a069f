"""The occlusal plane, and how far from it each jaw's biting surface lies."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, optimize

from raydent.errors import Reason, ScanError
from raydent.implants.orientation import transform
from raydent.implants.slices.survey import Survey

ROOTWARD = {"upper": 1, "lower": -1}
GAP_SHOWS_MM = (1.0, 13.0)
"""Depths below the biting surface. Among the cusps and far down the roots, a gap says little about an axis."""

_BIN_MM, _BLUR_MM = 0.5, 0.7
_HEIGHTS_MM = np.arange(-28, 28 + _BIN_MM, _BIN_MM)
_SURFACES_MM = np.arange(-15, 15, 0.1)
_OVERLAP_MM = 1.5
# A row of teeth, by depth below its biting surface: enamel ends at the neck, and density goes on.
_ENAMEL_BY_DEPTH = ([-1.5, 0, 2.5, 4.5, 8, 11], [0, 0.25, 1, 0.9, 0.2, 0])
_DENSITY_BY_DEPTH = ([-1.5, 0, 3.5, 5.5, 9, 14, 28], [0, 0.15, 0.95, 1, 0.8, 0.8, 0.3])
_FAINTEST_CROWN, _FAINTEST_JAW = 0.3, 0.12
# The dip in density between the jaws sharpens the tilt, but bone has others like it, so enamel must lead.
_RELIEF_WEIGHT = 1.5
# Metal makes enamel lopsided between the jaws, so for their heights density counts for more.
_DENSITY_WEIGHT = 3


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
    footprint = ndimage.uniform_filter(survey.enamel.max(axis=0), 3) > _FAINTEST_CROWN
    inside = footprint & ~np.isnan(survey.density)
    if not survey.enamel[inside].any():
        raise ScanError(Reason.NO_TEETH, "no teeth found: the densest matter is only specks")
    # Front teeth come out brighter than molars, but every part of the arch should have an equal say.
    amount = ndimage.uniform_filter(survey.enamel.sum(axis=0), 3)
    enamel = survey.enamel / np.maximum(amount / np.median(amount[footprint]), 0.5)
    density = np.nan_to_num(survey.density).clip(0, 1.2)
    points = transform(survey.index_to_patient, np.argwhere(inside)[:, ::-1])
    origin = np.average(points, axis=0, weights=enamel[inside])

    # Only changes within a column count, or a steep plane that parts front from back would seem to fit.
    nearby = ndimage.gaussian_filter1d(density, 4 / np.linalg.norm(survey.index_to_patient[:3, 2]), axis=0)
    changes = [(enamel - enamel.mean(axis=0))[inside], _RELIEF_WEIGHT * (density - nearby)[inside]]
    up = _layering_direction(points - origin, changes)
    return Bite(origin, up, _surfaces(*_profiles((points - origin) @ up, [enamel[inside], density[inside]])))


def _profiles(heights_mm: np.ndarray, quantities: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Each quantity's mean at `_HEIGHTS_MM`, and the number of voxels there. Both change smoothly."""
    bins = len(_HEIGHTS_MM)
    at = np.clip((heights_mm - _HEIGHTS_MM[0]) / _BIN_MM, 0, bins - 1.001)
    below = at.astype(int)
    share = at - below
    sums = [
        np.bincount(below, values * (1 - share), bins) + np.bincount(below + 1, values * share, bins)
        for values in [*quantities, np.ones_like(share)]
    ]
    blurred = ndimage.gaussian_filter1d(sums, _BLUR_MM / _BIN_MM)
    scanned = np.maximum(blurred[-1], 1e-6)
    return blurred[:-1] / scanned, scanned


def _layering_direction(points: np.ndarray, quantities: list[np.ndarray]) -> np.ndarray:
    """The normal along which a point's height alone best predicts the quantities."""

    def blending(slopes: np.ndarray) -> float:
        means, scanned = _profiles(points @ _normal(slopes), quantities)
        # Heads are seldom rolled, and teeth on one side alone say little about it.
        return float(-np.log((means**2 @ scanned).sum() + 1e-9) + slopes**2 @ [2, 0.5])

    start = min((np.array([0, pitch]) for pitch in np.linspace(-0.5, 0.5, 11)), key=blending)
    simplex = start + np.array([[0, 0], [0.05, 0], [0, 0.05]])
    options = {"initial_simplex": simplex, "xatol": 2e-3, "fatol": 1e-3}
    return _normal(optimize.minimize(blending, start, method="Nelder-Mead", options=options).x)


def _normal(slopes: np.ndarray) -> np.ndarray:
    return np.array([*slopes, 1]) / np.sqrt(slopes @ slopes + 1)


def _surfaces(profiles: np.ndarray, scanned: np.ndarray) -> dict[str, float]:
    """The pair of heights at which two rows of teeth, of any strengths, best explain both profiles."""
    enamel, density = profiles
    enamel_misfit, strengths = _fit_rows(enamel, scanned, _ENAMEL_BY_DEPTH)
    misfit = enamel_misfit + _DENSITY_WEIGHT * _fit_rows(density, scanned, _DENSITY_BY_DEPTH)[0]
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
    root = np.sqrt(scanned / scanned.max())
    above = _HEIGHTS_MM - _SURFACES_MM[:, None]
    upper, lower = (np.interp(sign * above, *by_depth) * root for sign in ROOTWARD.values())
    target = profile * root / np.linalg.norm(profile * root)
    # The small ridge term makes a jaw that lies outside the scan count as absent.
    uu, ll, ul = (upper**2).sum(axis=1)[:, None] + 0.05, (lower**2).sum(axis=1) + 0.05, upper @ lower.T
    ut, lt = (upper @ target)[:, None], lower @ target
    strengths = np.maximum(np.array([ll * ut - ul * lt, uu * lt - ul * ut]) / (uu * ll - ul**2), 0)
    a, b = strengths
    return 1 - 2 * (a * ut + b * lt) + a * a * uu + 2 * a * b * ul + b * b * ll, strengths
