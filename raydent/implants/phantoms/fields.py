"""The compiled arithmetic from which shapes are drawn, one voxel at a time."""

import numpy as np

from raydent.compiled import kernel

compiled = kernel(fastmath=True, error_model="numpy")

AIR_HU = -1000.0
_EDGE_MM = 0.35
# Random values between which `value_noise` interpolates. It repeats every 32 steps.
_LATTICE = np.random.default_rng(0).standard_normal((32, 32, 32)).astype(np.float32)


@compiled
def lerp(start: float, end: float, share: float) -> float:
    """Interpolate from `start` at share 0 to `end` at share 1, and no further."""
    return start + (end - start) * min(max(share, 0.0), 1.0)


@compiled
def cover(under: float, over: float, inside_mm: float) -> float:
    """Lay a material over another, with an edge about as soft as a voxel."""
    return lerp(under, over, 0.5 + inside_mm / _EDGE_MM)


@compiled
def transform_point(matrix: np.ndarray, x: float, y: float, z: float) -> tuple[float, float, float]:
    """Apply a 4x4 matrix to one point."""
    return (
        matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2] * z + matrix[0, 3],
        matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2] * z + matrix[1, 3],
        matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2] * z + matrix[2, 3],
    )


@compiled
def inside_ellipse(x: float, y: float, half_x: float, half_y: float) -> float:
    """Return roughly the distance to an ellipse's outline, which is negative outside."""
    return (1 - np.sqrt((x / half_x) ** 2 + (y / half_y) ** 2)) * min(half_x, half_y)


@compiled
def value_noise(x: float, y: float, z: float, grain_mm: float, seed: float) -> float:
    """Return smooth noise at a point, mostly within -1 to 1, with blobs about `grain_mm` wide."""
    # Adding 512 keeps coordinates positive, so that `int` rounds down.
    x = x / grain_mm + 512 + seed
    y = y / grain_mm + 512 + 1.7 * seed
    z = z / grain_mm + 512 + 2.3 * seed
    i = int(x)
    j = int(y)
    k = int(z)
    total = 0.0
    for a in range(2):
        for b in range(2):
            line = _LATTICE[(i + a) & 31, (j + b) & 31]
            value = line[k & 31] * (k + 1 - z) + line[(k + 1) & 31] * (z - k)
            total += value * (1 - abs(x - i - a)) * (1 - abs(y - j - b))
    return total
