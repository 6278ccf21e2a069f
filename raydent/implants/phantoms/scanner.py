"""What a cone-beam scanner does to true densities: streaks, blur, noise, shading and its own grey scale."""

import numpy as np
from scipy import fft, ndimage

from raydent.implants.phantoms.fields import compiled

_ANGLES = np.linspace(0, np.pi, 120, endpoint=False)
# Only matter denser than this causes streaks. They are computed with rays this far apart.
_DENSE_FROM_HU = 800.0
_RAYS_MM = 0.75


def scan(rng: np.random.Generator, densities_hu: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """Turn (slice, row, column) densities into stored grey values. `spacing_mm` is in the same order."""
    image = densities_hu + _streaks(rng, densities_hu, spacing_mm[1])
    in_plane = np.array([0, 1, 1]) / spacing_mm
    through_plane = np.array([len(image) > 1, 0, 0]) / spacing_mm
    image = ndimage.gaussian_filter(image, rng.uniform(0.1, 0.36) * (in_plane + through_plane), truncate=2.5)
    noise = rng.standard_normal(image.shape, np.float32)
    noise = ndimage.gaussian_filter(noise, rng.uniform(0.05, 0.3) * in_plane, truncate=2)
    image += noise * float(rng.uniform(15, 120) / noise.std())

    y, x = np.meshgrid(*(np.linspace(-1, 1, n, dtype=np.float32) for n in image.shape[1:]), indexing="ij")
    gain = (
        1 + rng.normal(0, 0.04) * x + rng.normal(-0.05, 0.07) * y + rng.uniform(-0.05, 0.1) * (x * x + y * y)
    )
    image = (image + 1000) * gain - 1000
    if rng.random() < 0.6:
        image[:, x * x + y * y > 1] = rng.choice([-1000, -3000])
    return _grey_values(rng, image)


def _grey_values(rng: np.random.Generator, image_hu: np.ndarray) -> np.ndarray:
    """Store an image as a scanner might: windowed to 8 bits, or in 16 bits with its own gain and offset."""
    if rng.random() < 0.25:
        black = rng.uniform(-1100, -150)
        white = rng.uniform(1500, 3300)
        shown = np.clip((image_hu - black) / (white - black), 0, 1) ** rng.uniform(0.75, 1.25)
        return np.rint(255 * shown).astype(np.uint8)
    gain, offset = (1.0, 0.0) if rng.random() < 0.5 else (rng.uniform(0.5, 2), rng.uniform(-300, 2000))
    return np.rint(np.minimum(image_hu, rng.choice([3071, 3071, 7000])) * gain + offset).astype(np.int16)


def _streaks(rng: np.random.Generator, densities_hu: np.ndarray, pixel_mm: float) -> np.ndarray:
    """Return the streaks to add, in HU. Rays through much dense matter read too low, and noisily."""
    step = max(1, round(_RAYS_MM / pixel_mm))
    hardening = rng.uniform(0.05, 0.7)
    starvation = rng.uniform(0, 0.1)
    scatter = rng.uniform(0, 20_000)
    flare = rng.uniform(0.3, 3)
    streaks = np.zeros_like(densities_hu)
    for index, image in enumerate(densities_hu):
        dense = np.maximum(image[::step, ::step] - _DENSE_FROM_HU, 0)
        if dense.max() < _DENSE_FROM_HU:
            continue
        rays = _project(dense, _ANGLES)
        harmless = 15_000 / (step * pixel_mm)
        excess = rays - harmless * np.log1p(rays / harmless)
        grain = rng.standard_normal(rays.shape)
        swell = ndimage.gaussian_filter(grain, (1.5, 2.5))
        error = excess * (starvation * grain + flare * swell - hardening) + scatter * swell
        frequency = fft.rfftfreq(rays.shape[1])
        filtered = fft.irfft(fft.rfft(error) * frequency * np.sinc(frequency), rays.shape[1])
        coarse = _back_project(filtered, _ANGLES, *dense.shape)
        fine = np.repeat(np.repeat(coarse, step, axis=0), step, axis=1)
        streaks[index] = ndimage.uniform_filter(fine, step)[: image.shape[0], : image.shape[1]]
    return streaks


@compiled
def _project(image: np.ndarray, angles: np.ndarray) -> np.ndarray:
    rows, columns = image.shape
    rays = np.zeros((len(angles), rows + columns))
    cos = np.cos(angles)
    sin = np.sin(angles)
    for j, i in np.argwhere(image > 0):
        for a in range(len(angles)):
            at = (i - columns / 2) * cos[a] + (j - rows / 2) * sin[a] + (rows + columns) / 2
            rays[a, int(at)] += image[j, i] * (1 - at % 1)
            rays[a, int(at) + 1] += image[j, i] * (at % 1)
    return rays


@compiled
def _back_project(rays: np.ndarray, angles: np.ndarray, rows: int, columns: int) -> np.ndarray:
    image = np.zeros((rows, columns), np.float32)
    for a in range(len(angles)):
        cos = np.cos(angles[a])
        sin = np.sin(angles[a])
        for j in range(rows):
            first = -columns / 2 * cos + (j - rows / 2) * sin + (rows + columns) / 2 + 0.5
            for i in range(columns):
                image[j, i] += rays[a, np.uint32(first + i * cos)]
    return image * np.float32(np.pi / len(angles))
