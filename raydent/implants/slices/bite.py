"""Find the occlusal plane, and how far from it each jaw's biting surface lies.

A *profile* is the mean of enamel, or of density, at each height above the plane. The plane is tilted until the
profiles are sharpest. Then a template for each jaw's row of teeth is fitted to them.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, optimize

from raydent.errors import Reason, ScanError
from raydent.implants.orientation import transform
from raydent.implants.slices.survey import Survey

ROOTWARD = {"upper": 1, "lower": -1}
"""For each jaw, the sign of the way to its roots along `Bite.up`."""
GAP_SHOWS_MM = (1.0, 13.0)
"""The depths below the biting surface at which a gap shows its axis: not among the cusps, nor far down the roots."""

# The heights at which profiles are sampled, and the heights at which a biting surface is tried.
_BIN_MM = 0.5
_HEIGHTS_MM = np.arange(-28, 28 + _BIN_MM, _BIN_MM)
_SURFACES_MM = np.arange(-15, 15, 0.1)
_PROFILE_BLUR_MM = 0.7
# The upper cusps may reach this far below the lower ones.
_MAX_OVERLAP_MM = 1.5

_Template = tuple[list[float], list[float]]
# A row of teeth, as depths below its biting surface (mm) and values: enamel ends at the neck, and density goes on.
_ENAMEL_TEMPLATE: _Template = ([-1.5, 0, 2.5, 4.5, 8, 11], [0, 0.25, 1, 0.9, 0.2, 0])
_DENSITY_TEMPLATE: _Template = ([-1.5, 0, 3.5, 5.5, 9, 14, 28], [0, 0.15, 0.95, 1, 0.8, 0.8, 0.3])
# Metal makes enamel lopsided between the jaws, so for their heights density counts for more.
_DENSITY_WEIGHT_IN_HEIGHTS = 3
# This ridge penalty makes a jaw that lies outside the scan count as absent.
_RIDGE_PENALTY = 0.05
# A jaw has teeth if its template's amplitude is at least this share of the other jaw's.
_MIN_JAW_AMPLITUDE = 0.12

# A column of voxels passes through a crown if its enamel, averaged with its neighbours', reaches this.
_MIN_CROWN_ENAMEL = 0.3
_NEIGHBOURHOOD_VOXELS = 3
# Faint columns are brightened at most twofold, and metal counts little more than tooth.
_MIN_COLUMN_DIVISOR = 0.5
_MAX_DENSITY = 1.2

# The dip in density between the jaws sharpens the tilt, but bone has others like it, so enamel must lead.
_DENSITY_WEIGHT_IN_TILT = 1.5
_DENSITY_TREND_MM = 4
# A tilt is a pair of slopes: roll, then pitch. Heads are seldom rolled, and teeth on one side say little about it.
_SLOPE_PENALTIES = [2, 0.5]
_STARTING_PITCHES = np.linspace(-0.5, 0.5, 11)
_FIRST_SLOPE_STEP = 0.05


@dataclass(frozen=True)
class Bite:
    """A plane through `origin` with the unit normal `up` (LPS, mm), from which heights are measured.

    >>> bite = Bite(np.zeros(3), np.array([0, 0, 1.0]), {"upper": 1.0, "lower": -1.0})
    >>> point = np.array([20, 0, -5.0])
    >>> bite.jaw_at(point), float(bite.depth_mm(point, "lower"))
    ('lower', 4.0)
    """

    origin: np.ndarray
    up: np.ndarray
    surfaces_mm: dict[str, float]
    """The height of the biting surface of each jaw that has teeth in the scan."""

    def depth_mm(self, points: np.ndarray, jaw: str) -> np.ndarray:
        """Measure how far (..., 3) points lie from a jaw's biting surface, towards its roots."""
        return ROOTWARD[jaw] * ((points - self.origin) @ self.up - self.surfaces_mm[jaw])

    def jaw_at(self, point: np.ndarray) -> str:
        """Name the jaw, of those with teeth, in which a point lies deepest."""
        return max(self.surfaces_mm, key=lambda jaw: float(self.depth_mm(point, jaw)))


def find_bite(survey: Survey) -> Bite:
    """Fit the occlusal plane and the biting surfaces. Raises `ScanError` if there are no crowns."""
    footprint = ndimage.uniform_filter(survey.enamel.max(axis=0), _NEIGHBOURHOOD_VOXELS) > _MIN_CROWN_ENAMEL
    inside = footprint & ~np.isnan(survey.density)
    if not survey.enamel[inside].any():
        raise ScanError(Reason.NO_TEETH, "no teeth found: the densest matter is only specks")
    # Front teeth come out brighter than molars, but every part of the arch should count equally.
    column_sums = ndimage.uniform_filter(survey.enamel.sum(axis=0), _NEIGHBOURHOOD_VOXELS)
    enamel = survey.enamel / np.maximum(column_sums / np.median(column_sums[footprint]), _MIN_COLUMN_DIVISOR)
    density = np.nan_to_num(survey.density).clip(0, _MAX_DENSITY)
    points = transform(survey.index_to_patient, np.argwhere(inside)[:, ::-1])
    origin = np.average(points, axis=0, weights=enamel[inside])

    # Only changes within a column count, or a steep plane that parts front from back would seem to fit.
    slice_step_mm = np.linalg.norm(survey.index_to_patient[:3, 2])
    density_trend = ndimage.gaussian_filter1d(density, _DENSITY_TREND_MM / slice_step_mm, axis=0)
    enamel_change = (enamel - enamel.mean(axis=0))[inside]
    density_change = _DENSITY_WEIGHT_IN_TILT * (density - density_trend)[inside]
    up = _fit_normal(points - origin, [enamel_change, density_change])

    profiles, counts = _profiles((points - origin) @ up, [enamel[inside], density[inside]])
    return Bite(origin, up, _fit_surfaces(profiles, counts))


def _profiles(heights_mm: np.ndarray, quantities: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return each quantity's mean at `_HEIGHTS_MM`, and the number of voxels at each height.

    A voxel is shared between its two nearest bins, so that the result changes smoothly with the tilt.
    """
    bins = len(_HEIGHTS_MM)
    # Just short of the last bin, so that there is always a bin above.
    position = np.clip((heights_mm - _HEIGHTS_MM[0]) / _BIN_MM, 0, bins - 1.001)
    below = position.astype(int)
    share = position - below
    sums = [
        np.bincount(below, values * (1 - share), bins) + np.bincount(below + 1, values * share, bins)
        for values in [*quantities, np.ones_like(share)]
    ]
    blurred = ndimage.gaussian_filter1d(sums, _PROFILE_BLUR_MM / _BIN_MM)
    counts = np.maximum(blurred[-1], 1e-6)
    return blurred[:-1] / counts, counts


def _fit_normal(points: np.ndarray, quantities: list[np.ndarray]) -> np.ndarray:
    """Find the unit normal along which the heights of (n, 3) points best predict the (n,) quantities."""

    def cost(slopes: np.ndarray) -> float:
        means, counts = _profiles(points @ _normal(slopes), quantities)
        explained_variance = (means**2 @ counts).sum()
        return float(-np.log(explained_variance + 1e-9) + slopes**2 @ _SLOPE_PENALTIES)

    start = min((np.array([0, pitch]) for pitch in _STARTING_PITCHES), key=cost)
    simplex = start + np.array([[0, 0], [_FIRST_SLOPE_STEP, 0], [0, _FIRST_SLOPE_STEP]])
    # A slope of 2e-3 is about a tenth of a degree.
    options = {"initial_simplex": simplex, "xatol": 2e-3, "fatol": 1e-3}
    return _normal(optimize.minimize(cost, start, method="Nelder-Mead", options=options).x)


def _normal(slopes: np.ndarray) -> np.ndarray:
    return np.array([*slopes, 1]) / np.sqrt(slopes @ slopes + 1)


def _fit_surfaces(profiles: np.ndarray, counts: np.ndarray) -> dict[str, float]:
    """Find the heights at which two rows of teeth best explain both profiles. A faint jaw is left out."""
    enamel, density = profiles
    enamel_residual, amplitudes = _fit_templates(enamel, counts, _ENAMEL_TEMPLATE)
    density_residual, _ = _fit_templates(density, counts, _DENSITY_TEMPLATE)
    residual = enamel_residual + _DENSITY_WEIGHT_IN_HEIGHTS * density_residual
    residual[np.subtract.outer(_SURFACES_MM, _SURFACES_MM) < -_MAX_OVERLAP_MM] = np.inf
    best = np.unravel_index(residual.argmin(), residual.shape)
    best_amplitudes = amplitudes[:, best[0], best[1]]
    return {
        jaw: float(_SURFACES_MM[index])
        for jaw, index, amplitude in zip(ROOTWARD, best, best_amplitudes, strict=True)
        if amplitude >= _MIN_JAW_AMPLITUDE * best_amplitudes.max()
    }


def _fit_templates(
    profile: np.ndarray, counts: np.ndarray, template: _Template
) -> tuple[np.ndarray, np.ndarray]:
    """Fit a profile as `a * upper + b * lower` by weighted least squares, for every pair of surfaces.

    Returns the share of the profile left unexplained, as (upper surface, lower surface), and the
    amplitudes a and b, as (2, upper surface, lower surface).
    """
    weights = np.sqrt(counts / counts.max())
    above_surface_mm = _HEIGHTS_MM - _SURFACES_MM[:, None]
    upper = np.interp(above_surface_mm, *template) * weights
    lower = np.interp(-above_surface_mm, *template) * weights
    target = profile * weights / np.linalg.norm(profile * weights)
    # The dot products of upper (u), lower (l) and target (t) make the normal equations, solved by Cramer's rule.
    uu = (upper**2).sum(axis=1)[:, None] + _RIDGE_PENALTY
    ll = (lower**2).sum(axis=1) + _RIDGE_PENALTY
    ul = upper @ lower.T
    ut = (upper @ target)[:, None]
    lt = lower @ target
    amplitudes = np.maximum(np.array([ll * ut - ul * lt, uu * lt - ul * ut]) / (uu * ll - ul**2), 0)
    a, b = amplitudes
    residual = 1 - 2 * (a * ut + b * lt) + a * a * uu + 2 * a * b * ul + b * b * ll
    return residual, amplitudes
