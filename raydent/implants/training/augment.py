"""Change training slices at random, and move their sites with them."""

from dataclasses import dataclass

import numpy as np
from pydantic import Field, NonNegativeFloat
from scipy import ndimage

from raydent.implants.networks.windows import AIR, View, cut_window
from raydent.implants.slices.crown_slices import PIXEL_MM
from raydent.implants.training.dataset_rows import Sample
from raydent.training.job import Section

# A crop round a site strays by up to this share of its side, so that the site stays in view.
_ON_SITE_SHIFT = 0.3
# The ranges of a small field of view's width, and of its centre as a share of the crop's side.
_SMALL_FIELD_MM = (25, 60)
_SMALL_FIELD_CENTRE = (0.2, 0.8)
# Both parameters of mixup's beta distribution. They keep the two crops about equally strong.
_MIXUP_BETA = 8

# How scanners differ. Grey values are on a window's scale, on which soft tissue is 0 and tooth is 1.
_REBLUR_SHARE = 0.4
_BLUR_SIGMA_PX = 0.8
# A negative amount of blur sharpens.
_BLUR_AMOUNT = (-0.8, 1)
# Air, soft tissue, bone, tooth and metal, and then the ranges of their new values.
_USUAL_GREYS = [AIR, 0, 0.5, 1, 2]
_AIR_GREY = (-0.9, -0.3)
_SOFT_TISSUE_SIGMA = 0.07
_BONE_GREY = (0.38, 0.62)
_TOOTH_GREY = (0.8, 1.25)
_METAL_ABOVE_TOOTH = (0.1, 1.1)
_MAX_NOISE_SIGMA = 0.06


class Augmentation(Section):
    """The `augment` section of a job. Each share is of the slices in a batch.

    A random crop and a flip from left to right are always applied.
    """

    shift_mm: NonNegativeFloat = 15
    """How far a crop's centre strays."""
    scale: float = Field(0.2, ge=0, lt=1)
    """The largest change of size, as a share."""
    turn_deg: NonNegativeFloat = 0
    on_site_share: float = Field(0, ge=0, le=1)
    """Crop round a site, not round the arch: small crops would seldom hold one otherwise."""
    upside_down_share: float = Field(0, ge=0, le=1)
    small_field_share: float = Field(0, ge=0, le=1)
    """Blank all but a disc or a square. Attention is global, so it must learn to disregard empty space."""
    photometric: bool = False
    """Change sharpness, contrast and noise."""
    mosaic_share: float = Field(0, ge=0, le=1)
    mixup_share: float = Field(0, ge=0, le=1)


@dataclass(frozen=True)
class Crop:
    """One training image, in which soft tissue is 0 and tooth is 1, and its sites."""

    pixels: np.ndarray
    sites_px: np.ndarray
    """(site, 2), as column and row."""
    scales: np.ndarray
    """(site,): by how much the anatomy round each was enlarged."""


def augment(
    samples: list[Sample], view: View, settings: Augmentation, rng: np.random.Generator
) -> list[Crop]:
    """Make one random crop, `view.crop_px` wide, of each sample in a batch."""
    crops = [_random_crop(sample, view, settings, rng) for sample in samples]

    def others(count: int) -> list[Crop]:
        return [crops[index] for index in rng.integers(len(crops), size=count)]

    mixed = list(crops)
    for index, crop in enumerate(crops):
        if rng.random() < settings.mosaic_share:
            mixed[index] = mosaic([crop, *others(3)], rng)
    for index, crop in enumerate(mixed):
        if rng.random() < settings.mixup_share:
            mixed[index] = mixup(crop, others(1)[0], rng)
    return mixed


def _random_crop(sample: Sample, view: View, settings: Augmentation, rng: np.random.Generator) -> Crop:
    centre_px = sample.arch_centre_px
    reach_mm = settings.shift_mm
    if len(sample.sites_px) and rng.random() < settings.on_site_share:
        centre_px = rng.choice(sample.sites_px)
        reach_mm = _ON_SITE_SHIFT * view.crop_px * view.pixel_mm
    centre_px = centre_px + rng.uniform(-reach_mm, reach_mm, 2) / PIXEL_MM
    scale = 1 + rng.uniform(-settings.scale, settings.scale)
    turn = np.radians(rng.uniform(-settings.turn_deg, settings.turn_deg))
    flips = np.where(rng.random(2) < [0.5, settings.upside_down_share], -1, 1)
    linear = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]]) * flips
    window = cut_window(sample.image, centre_px, linear * view.pixel_mm / PIXEL_MM / scale, view.crop_px)
    pixels = window.pixels
    sites_px = window.from_slice(sample.sites_px)
    sites_px = sites_px[window.contains(sites_px)]
    if rng.random() < settings.small_field_share:
        pixels, sites_px = _small_field(pixels, sites_px, rng.uniform(*_SMALL_FIELD_MM) / view.pixel_mm, rng)
    if settings.photometric:
        pixels = _photometric(pixels, rng)
    return Crop(pixels, sites_px, np.full(len(sites_px), scale))


def _small_field(
    pixels: np.ndarray, sites_px: np.ndarray, width_px: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Turn all but a disc or a square into air, and drop the sites outside it."""
    centre_px = rng.uniform(*_SMALL_FIELD_CENTRE, 2) * len(pixels)
    # The Euclidean norm makes a disc, and the maximum norm a square.
    norm = rng.choice([2, np.inf])

    def inside(points_px: np.ndarray) -> np.ndarray:
        return np.linalg.norm(points_px - centre_px, norm, axis=-1) < width_px / 2

    return np.where(inside(np.indices(pixels.shape).T), pixels, AIR), sites_px[inside(sites_px)]


def _photometric(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Imitate another scanner's sharpness, contrast, window and noise."""
    if rng.random() < _REBLUR_SHARE:
        blurred = ndimage.gaussian_filter(pixels, _BLUR_SIGMA_PX)
        pixels = pixels + rng.uniform(*_BLUR_AMOUNT) * (blurred - pixels)
    air = rng.uniform(*_AIR_GREY)
    soft = rng.normal(0, _SOFT_TISSUE_SIGMA)
    bone = rng.uniform(*_BONE_GREY)
    tooth = rng.uniform(*_TOOTH_GREY)
    metal = tooth + rng.uniform(*_METAL_ABOVE_TOOTH)
    pixels = np.interp(pixels, _USUAL_GREYS, [air, soft, bone, tooth, metal])
    return pixels + rng.uniform(0, _MAX_NOISE_SIGMA) * rng.standard_normal(pixels.shape, np.float32)


def mosaic(crops: list[Crop], rng: np.random.Generator) -> Crop:
    """Join four crops at a random point. Each keeps its own quarter, and the sites in it."""
    size = len(crops[0].pixels)
    meeting = rng.integers(size // 4, 3 * size // 4, 2)

    def quarter(columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return (columns > meeting[0] - 0.5) + 2 * (rows > meeting[1] - 0.5)

    pixels = np.choose(quarter(np.arange(size), np.arange(size)[:, None]), [crop.pixels for crop in crops])
    owners = np.concatenate([np.full(len(crop.sites_px), index) for index, crop in enumerate(crops)])
    whole = _with_sites_of(pixels, crops)
    kept = quarter(*whole.sites_px.T) == owners
    return Crop(pixels, whole.sites_px[kept], whole.scales[kept])


def mixup(first: Crop, second: Crop, rng: np.random.Generator) -> Crop:
    """Blend two crops, and keep the sites of both."""
    share = rng.beta(_MIXUP_BETA, _MIXUP_BETA)
    return _with_sites_of(share * first.pixels + (1 - share) * second.pixels, [first, second])


def _with_sites_of(pixels: np.ndarray, crops: list[Crop]) -> Crop:
    sites_px = np.concatenate([crop.sites_px for crop in crops])
    return Crop(pixels, sites_px, np.concatenate([crop.scales for crop in crops]))
