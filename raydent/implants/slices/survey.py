"""Take a coarse look at a scan, to find where its teeth are and what its grey values mean.

Scanners' grey scales differ, so at first only the order of grey values is trusted: on any scale,
crowns are the densest matter in a head, and they stand together.

Sizes and indices here are in array order, (slice, row, column), unless a docstring says otherwise.
Amounts of matter are given as an area in one slice, so that they suit thin scans and volumes alike.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from raydent.errors import Reason, ScanError
from raydent.implants.orientation import spacing_mm
from raydent.implants.volume import Volume

_STEP_MM = 1.0
# So that a voxel of 0.4 mm, which lies halfway between two strides, always gets the smaller one.
_STRIDE_TIE_BREAK = 0.01
# A scan thinner than this cannot show which way the roots go.
_THIN_MM = 8.0
# The box that the crowns of both jaws fill, and the box that also holds their roots.
_CROWNS_BOX_MM = np.array([16.0, 56.0, 64.0])
_REGION_BOX_MM = np.array([56.0, 84.0, 92.0])

# The brightest matter, up to the first area, is surely enamel or metal. Beyond the second, it is neither.
_SURE_ENAMEL_MM2 = 70.0
_POSSIBLE_ENAMEL_MM2 = 450.0
_ENAMEL_HEIGHT_MM = 12.0
_MIN_ENAMEL_SHARE_IN_REGION = 0.3

# The corners are padding if more than this share of them has one value.
_PADDED_CORNER_SHARE = 0.7

# The search for the crowns counts enamel in cells, and then moves a box a little larger than the crowns'.
_CELL_MM = 4.0
_MEAN_SHIFT_REACH = 0.65
_MEAN_SHIFT_STEPS = 3
# The arch's extremes are taken at these quantiles, so that stray voxels do not count.
_EXTREME_QUANTILES = [0.02, 0.98]

_AIR_QUANTILE = 0.02
# Air may be half of what is not tooth, so soft tissue is sought in the brighter part.
_SOFT_TISSUE_QUANTILE = 0.68
_LEVEL_STEPS = 3
# A tooth differs from soft tissue by at least this share of the difference between soft tissue and air.
_MIN_CONTRAST = 0.75

# A voxel is dense above both this density and this share of the contrast with air.
_MIN_DENSE = 0.5
_MIN_DENSE_CONTRAST = 0.4
# A place is solid if the square round it is mostly dense. The shell of a bone is thinner than the square.
_SOLID_SQUARE_MM = 3.5
_SOLID_SHARE = 0.8
_MIN_SOLID_MM2 = 12.0


@dataclass(frozen=True)
class Survey:
    """The region round the teeth at about a millimetre, as arrays indexed (slice, row, column)."""

    density: np.ndarray
    """0 for soft tissue and 1 for tooth; NaN outside the field of view."""
    enamel: np.ndarray
    """How much each voxel looks like enamel, from 0 to 1."""
    index_to_patient: np.ndarray
    """4x4, from (column, row, slice, 1) of these arrays to LPS millimetres."""
    soft_grey: float
    """The scan's own grey value of soft tissue."""
    tooth_grey: float
    arch_centre: np.ndarray
    """As (column, row, slice) of these arrays."""
    is_thin: bool
    """Whether the scan is too thin to show which jaw it holds."""


def survey_volume(volume: Volume) -> Survey:
    """Find the teeth in an upright volume, reading about one voxel in each cubic millimetre.

    Raises `ScanError` if there are no teeth.
    """
    spacing = spacing_mm(volume)[::-1]
    is_thin = len(volume.voxels) == 1 or len(volume.voxels) * spacing[0] < _THIN_MM
    strides = np.maximum(np.rint(_STEP_MM / spacing - _STRIDE_TIE_BREAK), 1).astype(int)
    grey = _without_padding(volume.voxels[:: strides[0], :: strides[1], :: strides[2]].astype(np.float32))
    step_mm = strides * spacing
    pixel_mm2 = step_mm[1] * step_mm[2]
    enamel_slices = len(grey) if is_thin else min(len(grey), _ENAMEL_HEIGHT_MM / step_mm[0])
    voxels_per_mm2 = enamel_slices / pixel_mm2

    enamel = _enamel(grey, voxels_per_mm2)
    centre = _densest_cluster(enamel, step_mm)
    start = np.maximum(np.rint(centre - _REGION_BOX_MM / 2 / step_mm), 0).astype(int)
    stop = np.rint(centre + _REGION_BOX_MM / 2 / step_mm).astype(int) + 1
    region = tuple(map(slice, start, stop))
    if enamel[region].sum() < _MIN_ENAMEL_SHARE_IN_REGION * enamel.sum():
        raise ScanError(Reason.NO_TEETH, "no teeth found: the densest matter is scattered, not in an arch")

    crown_heights = region[0] if is_thin else _range_round(centre[0], _CROWNS_BOX_MM[0] / 2 / step_mm[0])
    crowns = grey[crown_heights, region[1], region[2]]
    soft_grey, tooth_grey = _grey_levels(crowns[~np.isnan(crowns)], len(crowns) / pixel_mm2)
    density = (grey[region] - soft_grey) / (tooth_grey - soft_grey)
    _require_teeth(density, step_mm, voxels_per_mm2)

    survey_to_volume = np.diag([*strides[::-1], 1.0])
    survey_to_volume[:3, 3] = (start * strides)[::-1]
    return Survey(
        density=density,
        enamel=enamel[region],
        index_to_patient=volume.index_to_patient @ survey_to_volume,
        soft_grey=soft_grey,
        tooth_grey=tooth_grey,
        arch_centre=_arch_centre(enamel[region]),
        is_thin=is_thin,
    )


def _range_round(centre: float, reach: float) -> slice:
    return slice(max(round(centre - reach), 0), round(centre + reach) + 1)


def _without_padding(grey: np.ndarray) -> np.ndarray:
    """Set padding to NaN, in place. A round field of view is stored with one constant value in its corners."""
    corners = grey[:, [0, 0, -1, -1], [0, -1, 0, -1]]
    fill = np.median(corners)
    if np.mean(corners == fill) > _PADDED_CORNER_SHARE:
        grey[grey == fill] = np.nan
    grey[~np.isfinite(grey)] = np.nan
    return grey


def _grey_exceeded_by(values: np.ndarray, counts: list[float]) -> np.ndarray:
    """For each count, return the grey value that so many voxels exceed, but no less than the median."""
    ranks = np.maximum(len(values) - 1 - np.rint(counts).astype(int), len(values) // 2)
    return np.partition(values, ranks)[ranks]


def _enamel(grey: np.ndarray, voxels_per_mm2: float) -> np.ndarray:
    """Rate each voxel as enamel, from 0 to 1. The cap makes a metal crown count no more than a sound one."""
    values = grey[~np.isnan(grey)]
    if not values.size or values.min() == values.max():
        raise ScanError(Reason.NO_TEETH, "no teeth found: the scan is blank")
    counts = [_SURE_ENAMEL_MM2 * voxels_per_mm2, _POSSIBLE_ENAMEL_MM2 * voxels_per_mm2]
    sure_grey, possible_grey = _grey_exceeded_by(values, counts)
    enamel = np.zeros_like(grey)
    bright = grey >= possible_grey
    if sure_grey > possible_grey:
        enamel[bright] = np.sqrt(np.minimum((grey[bright] - possible_grey) / (sure_grey - possible_grey), 1))
    else:
        enamel[bright] = 1
    return enamel


def _densest_cluster(enamel: np.ndarray, step_mm: np.ndarray) -> np.ndarray:
    """Return the centre of mass, as (slice, row, column), of the arch-sized box that holds the most enamel."""
    indices = np.argwhere(enamel)
    weights = enamel[tuple(indices.T)]
    points_mm = indices * step_mm
    cells = (points_mm // _CELL_MM).astype(int)
    histogram = np.zeros(cells.max(axis=0) + 1)
    np.add.at(histogram, tuple(cells.T), weights)
    # The box is three standard deviations wide.
    blurred = ndimage.gaussian_filter(histogram, _CROWNS_BOX_MM / _CELL_MM / 3, mode="constant")
    centre_mm = (np.array(np.unravel_index(blurred.argmax(), blurred.shape)) + 0.5) * _CELL_MM
    for _ in range(_MEAN_SHIFT_STEPS):
        near = (np.abs(points_mm - centre_mm) < _MEAN_SHIFT_REACH * _CROWNS_BOX_MM).all(axis=1)
        if near.any():
            centre_mm = np.average(points_mm[near], axis=0, weights=weights[near])
    return centre_mm / step_mm


def _arch_centre(enamel: np.ndarray) -> np.ndarray:
    """Return the (column, row, slice) halfway between the arch's extremes.

    Missing teeth on one side move this point less than they would move a centre of mass.
    """
    indices = np.argwhere(enamel)
    weights = enamel[tuple(indices.T)]
    extremes = np.quantile(indices, _EXTREME_QUANTILES, axis=0, weights=weights, method="inverted_cdf")
    return extremes.mean(axis=0)[::-1]


def _grey_levels(values: np.ndarray, voxels_per_mm2: float) -> tuple[float, float]:
    """Estimate the grey values of soft tissue and of tooth, from the values round the crowns."""
    air, soft = np.quantile(values, [_AIR_QUANTILE, 0.5]).tolist()
    (bright,) = _grey_exceeded_by(values, [_POSSIBLE_ENAMEL_MM2 * voxels_per_mm2])
    # With few teeth in view, `bright` is only noise.
    tooth = max(bright, soft + _MIN_CONTRAST * (soft - air))
    for _ in range(_LEVEL_STEPS):
        dense = values > (soft + tooth) / 2
        if not dense.any():
            raise ScanError(Reason.NO_TEETH, "no teeth found: nothing is denser than soft tissue")
        tooth = float(np.median(values[dense]))
        soft = float(np.quantile(values[~dense], _SOFT_TISSUE_QUANTILE))
    return soft, tooth


def _require_teeth(density: np.ndarray, step_mm: np.ndarray, voxels_per_mm2: float) -> None:
    """Raise `ScanError` unless something is as dense as enamel, and as solid as a crown."""
    values = density[~np.isnan(density)]
    # Soft tissue is 0, so air is negative. The contrast stays positive in a scan with no air.
    air_contrast = -min(np.quantile(values, _AIR_QUANTILE), -1e-3)
    # A quarter of the usual enamel is enough, since a scan may show few teeth.
    (brightest,) = _grey_exceeded_by(values, [_SURE_ENAMEL_MM2 / 4 * voxels_per_mm2])
    if brightest < air_contrast * _MIN_CONTRAST:
        raise ScanError(Reason.NO_TEETH, "no teeth found: nothing is as dense as enamel")
    square = [1, *np.maximum(np.rint(_SOLID_SQUARE_MM / step_mm[1:]), 1).astype(int)]
    dense = density > max(_MIN_DENSE, _MIN_DENSE_CONTRAST * air_contrast)
    dense_share = ndimage.uniform_filter(dense, square, output=np.float32)
    if (dense_share > _SOLID_SHARE).sum() < _MIN_SOLID_MM2 * voxels_per_mm2:
        raise ScanError(Reason.NO_TEETH, "no teeth found: nothing dense is as thick as a crown")
