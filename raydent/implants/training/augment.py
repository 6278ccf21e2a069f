"""Random changes to training slices, which carry their sites along."""

from dataclasses import dataclass

import numpy as np
from pydantic import Field, NonNegativeFloat
from scipy import ndimage

from raydent.implants.networks.windows import AIR, View, cut
from raydent.implants.slices.crown_slices import PIXEL_MM
from raydent.implants.training.dataset_rows import Sample
from raydent.training.job import Section

_SMALL_FIELD_MM = (25, 60)


class Augmentation(Section):
    """A random crop and a flip from left to right are always applied. Shares are of the slices in a batch."""

    shift_mm: NonNegativeFloat = 15
    """How far a crop's centre strays."""
    scale: float = Field(0.2, ge=0, lt=1)
    turn_deg: NonNegativeFloat = 0
    on_site_share: float = Field(0, ge=0, le=1)
    """Crop round a site, not round the arch: small crops would seldom hold one otherwise."""
    upside_down_share: float = Field(0, ge=0, le=1)
    small_field_share: float = Field(0, ge=0, le=1)
    """Blank all but a disc or a square. Attention is global, so it must learn to disregard empty space."""
    photometric: bool = False
    mosaic_share: float = Field(0, ge=0, le=1)
    mixup_share: float = Field(0, ge=0, le=1)


@dataclass(frozen=True)
class Crop:
    pixels: np.ndarray
    sites_px: np.ndarray
    """(site, 2), as column and row."""
    scales: np.ndarray
    """(site,): by how much the anatomy round each was enlarged."""


def augment(
    samples: list[Sample], view: View, settings: Augmentation, rng: np.random.Generator
) -> list[Crop]:
    crops = [_crop(sample, view, settings, rng) for sample in samples]

    def others(count: int) -> list[Crop]:
        return [crops[index] for index in rng.integers(len(crops), size=count)]

    mixed = [
        mosaic([crop, *others(3)], rng) if rng.random() < settings.mosaic_share else crop for crop in crops
    ]
    return [mixup(crop, others(1)[0], rng) if rng.random() < settings.mixup_share else crop for crop in mixed]


def _crop(sample: Sample, view: View, settings: Augmentation, rng: np.random.Generator) -> Crop:
    centre_px, reach_mm = sample.arch_centre_px, settings.shift_mm
    if len(sample.sites_px) and rng.random() < settings.on_site_share:
        centre_px, reach_mm = rng.choice(sample.sites_px), 0.3 * view.crop_px * view.pixel_mm
    centre_px = centre_px + rng.uniform(-reach_mm, reach_mm, 2) / PIXEL_MM
    scale = 1 + rng.uniform(-settings.scale, settings.scale)
    turn = np.radians(rng.uniform(-settings.turn_deg, settings.turn_deg))
    flips = np.where(rng.random(2) < [0.5, settings.upside_down_share], -1, 1)
    linear = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]]) * flips
    window = cut(sample.image, centre_px, linear * view.pixel_mm / PIXEL_MM / scale, view.crop_px)
    pixels, sites_px = window.pixels, window.from_slice(sample.sites_px)
    sites_px = sites_px[window.holds(sites_px)]
    if rng.random() < settings.small_field_share:
        pixels, sites_px = _narrow(pixels, sites_px, rng.uniform(*_SMALL_FIELD_MM) / view.pixel_mm, rng)
    if settings.photometric:
        pixels = _distort(pixels, rng)
    return Crop(pixels, sites_px, np.full(len(sites_px), scale))


def _narrow(
    pixels: np.ndarray, sites_px: np.ndarray, width_px: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    centre_px, norm = rng.uniform(0.2, 0.8, 2) * len(pixels), rng.choice([2, np.inf])

    def inside(points_px: np.ndarray) -> np.ndarray:
        return np.linalg.norm(points_px - centre_px, norm, axis=-1) < width_px / 2

    return np.where(inside(np.indices(pixels.shape).T), pixels, AIR), sites_px[inside(sites_px)]


def _distort(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Another scanner's sharpness, contrast, window and noise."""
    if rng.random() < 0.4:
        pixels = pixels + rng.uniform(-0.8, 1) * (ndimage.gaussian_filter(pixels, 0.8) - pixels)
    air, soft, bone = rng.uniform(-0.9, -0.3), rng.normal(0, 0.07), rng.uniform(0.38, 0.62)
    tooth = rng.uniform(0.8, 1.25)
    pixels = np.interp(pixels, [AIR, 0, 0.5, 1, 2], [air, soft, bone, tooth, tooth + rng.uniform(0.1, 1.1)])
    return pixels + rng.uniform(0, 0.06) * rng.standard_normal(pixels.shape, np.float32)


def mosaic(crops: list[Crop], rng: np.random.Generator) -> Crop:
    """Four crops, each keeping its own quarter round a random point."""
    size = len(crops[0].pixels)
    meeting = rng.integers(size // 4, 3 * size // 4, 2)

    def quarter(columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return (columns > meeting[0] - 0.5) + 2 * (rows > meeting[1] - 0.5)

    pixels = np.choose(quarter(np.arange(size), np.arange(size)[:, None]), [crop.pixels for crop in crops])
    owners = np.concatenate([np.full(len(crop.sites_px), index) for index, crop in enumerate(crops)])
    whole = _joined(pixels, crops)
    kept = quarter(*whole.sites_px.T) == owners
    return Crop(pixels, whole.sites_px[kept], whole.scales[kept])


def mixup(first: Crop, second: Crop, rng: np.random.Generator) -> Crop:
    share = rng.beta(8, 8)
    return _joined(share * first.pixels + (1 - share) * second.pixels, [first, second])


def _joined(pixels: np.ndarray, crops: list[Crop]) -> Crop:
    sites_px = np.concatenate([crop.sites_px for crop in crops])
    return Crop(pixels, sites_px, np.concatenate([crop.scales for crop in crops]))
