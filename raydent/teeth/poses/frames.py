"""Frames from crowns' own geometry, so that they move with the scan. Points are (crowns, n, 6)."""

import numpy as np

_CLOSED = 0.14  # sampling leaves a closed crown up to 0.09, and real open ones start at 0.16
_NEIGHBOUR_REACH_MM = 14.0
_TANGENT_REACH_MM = 9.0


def own_frames(points: np.ndarray) -> np.ndarray:
    """A frame fixed to each crown: z is its mean normal, or if closed its longest axis; x is its widest."""
    positions = points[..., :3].astype(float)

    def principal(spread: np.ndarray) -> np.ndarray:
        axes = np.linalg.eigh(spread.mT @ spread).eigenvectors[..., -1]
        skews = ((spread @ axes[..., None]) ** 3).sum(1)
        return axes * np.where(skews < 0, -1, 1)

    opening = points[..., 3:].mean(1, dtype=float)
    openness = np.linalg.norm(opening, axis=1, keepdims=True)
    z = np.where(openness > _CLOSED, opening / np.maximum(openness, _CLOSED), principal(positions))
    x = principal(positions - (positions @ z[..., None]) * z[:, None])
    return np.stack([x, np.cross(z, x), z], 2)


def is_closed(points: np.ndarray) -> np.ndarray:
    """A closed surface's normals cancel."""
    return np.linalg.norm(points[..., 3:].mean(1), axis=1) < _CLOSED


def principal_frames(points: np.ndarray) -> np.ndarray:
    """(6, crowns, 3, 3): z along each of a crown's principal axes, either way."""
    positions = points[..., :3].astype(float)
    axes = np.linalg.eigh(positions.mT @ positions).eigenvectors
    axes *= np.where(((positions @ axes) ** 3).sum(1, keepdims=True) < 0, -1, 1)
    axes[..., 0] *= np.linalg.det(axes)[:, None]
    return np.stack([np.roll(axes, shift, 2) * (1, way, way) for shift in range(3) for way in (1, -1)])


def angle_deg(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Between (..., 3, 3) rotations."""
    chord = np.linalg.norm(first - second, axis=(-2, -1)) / 8**0.5
    return np.degrees(2 * np.arcsin(chord.clip(0, 1)))


def neighbour_votes(centres: np.ndarray, rotations: np.ndarray) -> np.ndarray:
    """(crowns, voters): the say that each tooth has in another's guess. Teeth side by side have like frames."""
    offsets = centres[:, None] - centres
    distances = np.linalg.norm(offsets, axis=2)
    rises = np.abs(np.einsum("cvi,vi->cv", offsets, rotations[..., 2]))
    beside = (rises < 0.6 * distances) & (distances < 2 * _NEIGHBOUR_REACH_MM)  # not the opposing jaw
    votes = beside * np.exp(-0.5 * (distances / _NEIGHBOUR_REACH_MM) ** 2)
    return votes * (beside.sum(1, keepdims=True) >= 2)


def along_arch(frames: np.ndarray, centres: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """The frames, turned about their z until x follows the line of the neighbouring crowns."""
    x, _, z = frames.transpose(2, 0, 1)
    offsets = centres - centres[:, None]
    offsets -= (offsets @ z[..., None]) * z[:, None]
    weights = (neighbours | np.eye(len(centres), dtype=bool)) * np.exp(
        -0.5 * (offsets**2).sum(2) / _TANGENT_REACH_MM**2
    )
    offsets -= weights[:, None] @ offsets / weights.sum(1)[:, None, None]
    tangents = np.linalg.eigh(offsets.mT @ (weights[..., None] * offsets)).eigenvectors[..., -1]

    # An arch is convex, so the cheek is on the side away from its middle. Only a straight run leaves that open.
    from_middle = centres - centres.mean(0)
    outward_mm = (np.cross(z, tangents) * from_middle).sum(1)
    is_clear = np.abs(outward_mm) > np.maximum(4, 0.35 * np.linalg.norm(from_middle, axis=1))
    tangents[np.where(is_clear, outward_mm, (tangents * x).sum(1)) < 0] *= -1
    return np.stack([tangents, np.cross(z, tangents), z], 2)


def mean_rotation(rotations: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The rotation nearest each crown's weighted sum of (voters, crowns or 1, 3, 3), by (crowns, voters) weights."""
    left, _, right = np.linalg.svd((rotations * weights.T[..., None, None]).sum(0))
    left[..., 2] *= np.linalg.det(left @ right)[:, None]
    return left @ right
