"""The square of a crown slice that a network sees, at that network's pixel size."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from pydantic import Field, PositiveFloat

from raydent.implants.slices.crown_slices import PIXEL_MM, SOFT_TISSUE, TOOTH
from raydent.training.job import Section

AIR = -SOFT_TISSUE / (TOOTH - SOFT_TISSUE)


class View(Section):
    pixel_mm: PositiveFloat
    size_px: int = Field(gt=0, multiple_of=32)
    """Of the square round the arch in which sites are sought."""
    crop_px: int = Field(gt=0, multiple_of=32)
    """Of the squares cut for training."""


@dataclass(frozen=True)
class Window:
    """`pixels` are 0 for soft tissue and 1 for tooth. Pixel p shows the slice's `linear @ p + shift`."""

    pixels: np.ndarray
    linear: np.ndarray
    shift: np.ndarray

    def to_slice(self, points_px: np.ndarray) -> np.ndarray:
        return points_px @ self.linear.T + self.shift

    def from_slice(self, points_px: np.ndarray) -> np.ndarray:
        return (points_px - self.shift) @ np.linalg.inv(self.linear).T

    def holds(self, points_px: np.ndarray) -> np.ndarray:
        return np.asarray(((points_px > -0.5) & (points_px < len(self.pixels) - 0.5)).all(axis=-1))


def cut(image: np.ndarray, centre_px: np.ndarray, linear: np.ndarray, size_px: int) -> Window:
    """Whatever lies beyond the slice is air."""
    shift = centre_px - linear @ np.full(2, (size_px - 1) / 2)
    # Pillow counts from the first pixel's corner, and we from its centre.
    matrix = np.column_stack([linear, shift + 0.5 - linear @ [0.5, 0.5]]).ravel().tolist()
    square = Image.fromarray(image).transform(
        (size_px, size_px), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR
    )
    return Window((np.asarray(square, np.float32) - SOFT_TISSUE) / (TOOTH - SOFT_TISSUE), linear, shift)


def round_arch(image: np.ndarray, arch_centre_px: np.ndarray, view: View) -> Window:
    return cut(image, arch_centre_px, np.eye(2) * view.pixel_mm / PIXEL_MM, view.size_px)


def as_batch(images: Iterable[np.ndarray]) -> torch.Tensor:
    """(batch, 1, row, column)"""
    return torch.from_numpy(np.stack(list(images))[:, None]).float()
