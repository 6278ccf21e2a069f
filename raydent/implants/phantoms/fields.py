"""The compiled arithmetic from which shapes are drawn, one voxel at a time."""

import numpy as np

from raydent.compiled import kernel

compiled = kernel(fastmath=True, error_model="numpy")

AIR_HU = -1000.0
_LATTICE = np.random.default_rng(0).standard_normal((32, 32, 32)).astype(np.float32)


@compiled
def mix(start: float, end: float, share: float) -> float:
    """From `start` at share 0 to `end` at share 1, and no further."""
    return start + (end - start) * min(max(share, 0.0), 1.0)


@compiled
def cover(under: float, over: float, inside_mm: float) -> float:
    """Lay a material over another, with an edge about as soft as a voxel."""
    return mix(under, over, 0.5 + inside_mm / 0.35)


@compiled
def moved(matrix: np.ndarray, x: float, y: float, z: float) -> tuple[float, float, float]:
    return (
        matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2] * z + matrix[0, 3],
        matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2] * z + matrix[1, 3],
        matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2] * z + matrix[2, 3],
    )


@compiled
def inside_ellipse(x: float, y: float, half_x: float, half_y: float) -> float:
    """Roughly the distance to the outline, negative outside."""
    return (1 - np.sqrt((x / half_x) ** 2 + (y / half_y) ** 2)) * min(half_x, half_y)


@compiled
def mottle(x: float, y: float, z: float, grain_mm: float, seed: float) -> float:
    """Smooth noise, mostly within -1 to 1."""
    x, y, z = x / grain_mm + 512 + seed, y / grain_mm + 512 + 1.7 * seed, z / grain_mm + 512 + 2.3 * seed
    i, j, k = int(x), int(y), int(z)
    total = 0.0
    for a in range(2):
        for b in range(2):
            line = _LATTICE[(i + a) & 31, (j + b) & 31]
            value = line[k & 31] * (k + 1 - z) + line[(k + 1) & 31] * (z - k)
            total += value * (1 - abs(x - i - a)) * (1 - abs(y - j - b))
    return total
