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
"""The value of air in a window."""


class View(Section):
    """The pixel size and the window sizes of one network."""

    pixel_mm: PositiveFloat
    size_px: int = Field(gt=0, multiple_of=32)
    """The side of the square round the arch in which sites are sought."""
    crop_px: int = Field(gt=0, multiple_of=32)
    """The side of the squares cut for training."""


@dataclass(frozen=True)
class Window:
    """A square image for a network, in which soft tissue is 0 and tooth is 1.

    Its pixel p, as (column, row), shows the crown slice's pixel `linear @ p + shift`.
    """

    pixels: np.ndarray
    linear: np.ndarray
    shift: np.ndarray

    def to_slice(self, points_px: np.ndarray) -> np.ndarray:
        """Convert (..., 2) columns and rows of the window to those of the crown slice."""
        return points_px @ self.linear.T + self.shift

    def from_slice(self, points_px: np.ndarray) -> np.ndarray:
        """Convert (..., 2) columns and rows of the crown slice to those of the window."""
        return (points_px - self.shift) @ np.linalg.inv(self.linear).T

    def contains(self, points_px: np.ndarray) -> np.ndarray:
        """Tell whether each of (..., 2) points, in the window's pixels, lies inside it."""
        return np.asarray(((points_px > -0.5) & (points_px < len(self.pixels) - 0.5)).all(axis=-1))


def cut_window(image: np.ndarray, centre_px: np.ndarray, linear: np.ndarray, size_px: int) -> Window:
    """Cut a square from an 8-bit crown slice, round a (column, row). Whatever lies beyond the slice is air.

    The 2x2 matrix `linear` scales, turns or mirrors the square.

    >>> window = cut_window(np.full((9, 9), TOOTH, np.uint8), np.array([4, 4]), np.eye(2), size_px=3)
    >>> window.pixels[0].tolist(), window.to_slice(np.zeros(2)).tolist()
    ([1.0, 1.0, 1.0], [3.0, 3.0])
    """
    shift = centre_px - linear @ np.full(2, (size_px - 1) / 2)
    # Pillow counts from the first pixel's corner, and we from its centre.
    matrix = np.column_stack([linear, shift + 0.5 - linear @ [0.5, 0.5]]).ravel().tolist()
    square = Image.fromarray(image).transform(
        (size_px, size_px), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR
    )
    return Window((np.asarray(square, np.float32) - SOFT_TISSUE) / (TOOTH - SOFT_TISSUE), linear, shift)


def round_arch(image: np.ndarray, arch_centre_px: np.ndarray, view: View) -> Window:
    """Cut the square round the arch in which a network seeks sites."""
    return cut_window(image, arch_centre_px, np.eye(2) * view.pixel_mm / PIXEL_MM, view.size_px)


def as_batch(images: Iterable[np.ndarray]) -> torch.Tensor:
    """Stack (row, column) images as a float32 tensor of (batch, 1, row, column)."""
    return torch.from_numpy(np.stack(list(images))[:, None]).float()
