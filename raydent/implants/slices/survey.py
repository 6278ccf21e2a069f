"""A coarse look at a scan: where its teeth are, and what its grey values mean.

Only the order of grey values is trusted at first: whatever the scale, crowns are the densest
matter in a head, and they stand together.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from raydent.errors import Reason, ScanError
from raydent.implants.orientation import spacing_mm
from raydent.implants.volume import Volume

_STEP_MM = 1.0
# A scan thinner than this cannot show which way the roots go.
_THIN_MM = 8.0
_CROWNS_MM = np.array([16.0, 56.0, 64.0])
_REGION_MM = np.array([56.0, 84.0, 92.0])
# The brightest matter of this cross-section is enamel or metal; beyond that, it is neither.
_ENAMEL_MM2 = (70.0, 450.0)
_ENAMEL_HEIGHT_MM = 12.0
_MIN_CONTRAST = 0.75
_MIN_TOGETHER = 0.3
_MIN_SOLID_MM2 = 12.0


@dataclass(frozen=True)
class Survey:
    """The region round the teeth at about a millimetre, as arrays indexed (slice, row, column)."""

    density: np.ndarray
    """0 for soft tissue and 1 for tooth; NaN outside the field of view."""
    enamel: np.ndarray
    """From 0 to 1."""
    index_to_patient: np.ndarray
    soft_grey: float
    tooth_grey: float
    arch_centre: np.ndarray
    """As (column, row, slice) of these arrays."""
    thin: bool


def survey(volume: Volume) -> Survey:
    """Survey an upright volume, reading about one voxel in each cubic millimetre."""
    spacing = spacing_mm(volume)[::-1]
    thin = len(volume.voxels) == 1 or len(volume.voxels) * spacing[0] < _THIN_MM
    strides = np.maximum(np.rint(_STEP_MM / spacing - 0.01), 1).astype(int)
    grey = _without_padding(volume.voxels[:: strides[0], :: strides[1], :: strides[2]].astype(np.float32))
    step_mm = strides * spacing
    layers = len(grey) if thin else min(len(grey), _ENAMEL_HEIGHT_MM / step_mm[0])
    voxels_per_mm2 = layers / (step_mm[1] * step_mm[2])

    enamel = _enamel(grey, voxels_per_mm2)
    centre = _densest_cluster(enamel, step_mm)
    start = np.maximum(np.rint(centre - _REGION_MM / 2 / step_mm), 0).astype(int)
    region = tuple(map(slice, start, np.rint(centre + _REGION_MM / 2 / step_mm).astype(int) + 1))
    if enamel[region].sum() < _MIN_TOGETHER * enamel.sum():
        raise ScanError(Reason.NO_TEETH, "no teeth found: the densest matter is scattered, not in an arch")

    band = grey[region] if thin else grey[_near(centre[0], _CROWNS_MM[0] / 2 / step_mm[0]), *region[1:]]
    soft, tooth = _levels(band[~np.isnan(band)], len(band) / (step_mm[1] * step_mm[2]))
    density = (grey[region] - soft) / (tooth - soft)
    _require_teeth(density, step_mm, voxels_per_mm2)
    coarse_to_index = np.diag([*strides[::-1], 1.0])
    coarse_to_index[:3, 3] = (start * strides)[::-1]
    matrix = volume.index_to_patient @ coarse_to_index
    return Survey(density, enamel[region], matrix, soft, tooth, _middle(enamel[region]), thin)


def _near(centre: float, reach: float) -> slice:
    return slice(max(round(centre - reach), 0), round(centre + reach) + 1)


def _without_padding(grey: np.ndarray) -> np.ndarray:
    """A round field of view is stored with one constant value in its corners."""
    corners = grey[:, [0, 0, -1, -1], [0, -1, 0, -1]]
    fill = np.median(corners)
    grey[~np.isfinite(grey) | ((grey == fill) & (np.mean(corners == fill) > 0.7))] = np.nan
    return grey


def _brightest(values: np.ndarray, counts: list[float]) -> np.ndarray:
    """The grey values that so many voxels exceed."""
    ranks = np.maximum(len(values) - 1 - np.rint(counts).astype(int), len(values) // 2)
    return np.partition(values, ranks)[ranks]


def _enamel(grey: np.ndarray, voxels_per_mm2: float) -> np.ndarray:
    """Capped, so that a metal crown counts for no more than a sound one."""
    values = grey[~np.isnan(grey)]
    if not values.size or values.min() == values.max():
        raise ScanError(Reason.NO_TEETH, "no teeth found: the scan is blank")
    full, none = _brightest(values, [area * voxels_per_mm2 for area in _ENAMEL_MM2])
    enamel, bright = np.zeros_like(grey), grey >= none
    enamel[bright] = np.sqrt(np.minimum((grey[bright] - none) / (full - none), 1)) if full > none else 1
    return enamel


def _densest_cluster(enamel: np.ndarray, step_mm: np.ndarray) -> np.ndarray:
    """The centre of mass, as (slice, row, column), of the arch-sized box that holds the most enamel."""
    cell_mm = 4.0
    indices = np.argwhere(enamel)
    weights, points_mm = enamel[tuple(indices.T)], indices * step_mm
    cells = (points_mm // cell_mm).astype(int)
    coarse = np.zeros(cells.max(axis=0) + 1)
    np.add.at(coarse, tuple(cells.T), weights)
    crowding = ndimage.gaussian_filter(coarse, _CROWNS_MM / cell_mm / 3, mode="constant")
    centre_mm = (np.array(np.unravel_index(crowding.argmax(), crowding.shape)) + 0.5) * cell_mm
    for _ in range(3):
        near = (np.abs(points_mm - centre_mm) < 0.65 * _CROWNS_MM).all(axis=1)
        if near.any():
            centre_mm = np.average(points_mm[near], axis=0, weights=weights[near])
    return centre_mm / step_mm


def _middle(enamel: np.ndarray) -> np.ndarray:
    """Halfway between the arch's extremes, which a missing side moves less than it would a centre of mass."""
    indices = np.argwhere(enamel)
    extremes = np.quantile(
        indices, [0.02, 0.98], axis=0, weights=enamel[tuple(indices.T)], method="inverted_cdf"
    )
    return extremes.mean(axis=0)[::-1]


def _levels(values: np.ndarray, voxels_per_mm2: float) -> tuple[float, float]:
    """The grey values of soft tissue and of tooth, among those of the crowns' region."""
    air, soft = np.quantile(values, [0.02, 0.5]).tolist()
    # With few teeth in view the first guess would be noise, but teeth stand out at least as air does.
    tooth = max(_brightest(values, [_ENAMEL_MM2[1] * voxels_per_mm2])[0], soft + _MIN_CONTRAST * (soft - air))
    for _ in range(3):
        dense = values > (soft + tooth) / 2
        if not dense.any():
            raise ScanError(Reason.NO_TEETH, "no teeth found: nothing is denser than soft tissue")
        tooth = float(np.median(values[dense]))
        # Air may be half of what is not tooth, so soft tissue is sought in the brighter part.
        soft = float(np.quantile(values[~dense], 0.68))
    return soft, tooth


def _require_teeth(density: np.ndarray, step_mm: np.ndarray, voxels_per_mm2: float) -> None:
    """Teeth stand out from soft tissue at least as air does, and are solid where bone is a shell."""
    values = density[~np.isnan(density)]
    air = min(np.quantile(values, 0.02), -1e-3)
    if _brightest(values, [_ENAMEL_MM2[0] / 4 * voxels_per_mm2])[0] < -air * _MIN_CONTRAST:
        raise ScanError(Reason.NO_TEETH, "no teeth found: nothing is as dense as enamel")
    window = [1, *np.maximum(np.rint(3.5 / step_mm[1:]), 1).astype(int)]
    filled = ndimage.uniform_filter(density > max(0.5, -0.4 * air), window, output=np.float32)
    if (filled > 0.8).sum() < _MIN_SOLID_MM2 * voxels_per_mm2:
        raise ScanError(Reason.NO_TEETH, "no teeth found: nothing dense is as thick as a crown")
