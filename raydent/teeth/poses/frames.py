"""Frames from crowns' own geometry, so that they move with the scan.

A frame is a rotation whose columns are its x, y and z axes. Points are (crowns, n, 6), each a `Crown.points`.
"""

import numpy as np

_CLOSED_NORMAL = (
    0.14  # sampling leaves a closed crown a mean normal of up to 0.09; real open ones start at 0.16
)
_NEIGHBOUR_SIGMA_MM = 14.0  # about two teeth
_TANGENT_SIGMA_MM = 9.0  # about one tooth, so that the line follows the arch's curve
_MAX_RISE = 0.6  # the sine of 37°. A tooth that is more steeply above or below another is in the opposing jaw
_FEWEST_NEIGHBOURS = 2  # one cannot outvote a crown's own answer
# The cheek's side is clear if the crown is this far out from the arch's middle, across the line of its neighbours.
_CLEARLY_OUTWARD_MM = 4
_CLEARLY_OUTWARD_SHARE = 0.35


def own_frames(points: np.ndarray) -> np.ndarray:
    """Return a (crowns, 3, 3) frame fixed to each crown's shape.

    z is the crown's mean normal, or its longest axis if it is closed. x is its widest direction across z.
    """
    positions = points[..., :3].astype(float)
    mean_normals = points[..., 3:].mean(1, dtype=float)
    lengths = np.linalg.norm(mean_normals, axis=1, keepdims=True)
    unit_normals = mean_normals / np.maximum(lengths, _CLOSED_NORMAL)
    z = np.where(lengths > _CLOSED_NORMAL, unit_normals, _longest_axes(positions))
    x = _longest_axes(positions - (positions @ z[..., None]) * z[:, None])
    return np.stack([x, np.cross(z, x), z], 2)


def _longest_axes(positions: np.ndarray) -> np.ndarray:
    """Return (crowns, 3) first principal axes, each pointing the way that its positions are skewed."""
    axes = np.linalg.eigh(positions.mT @ positions).eigenvectors[..., -1]
    skews = ((positions @ axes[..., None]) ** 3).sum(1)
    return axes * np.where(skews < 0, -1, 1)


def is_closed(points: np.ndarray) -> np.ndarray:
    """Return for each crown whether its surface is closed, which makes its normals cancel."""
    return np.linalg.norm(points[..., 3:].mean(1), axis=1) < _CLOSED_NORMAL


def principal_frames(points: np.ndarray) -> np.ndarray:
    """Return (6, crowns, 3, 3) frames, with z along each of a crown's principal axes, in both directions."""
    positions = points[..., :3].astype(float)
    axes = np.linalg.eigh(positions.mT @ positions).eigenvectors
    axes *= np.where(((positions @ axes) ** 3).sum(1, keepdims=True) < 0, -1, 1)
    axes[..., 0] *= np.linalg.det(axes)[:, None]
    return np.stack([np.roll(axes, shift, 2) * (1, sign, sign) for shift in range(3) for sign in (1, -1)])


def angle_deg(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the angle in degrees between (..., 3, 3) rotations.

    >>> float(angle_deg(np.eye(3), np.diag([-1, -1, 1])))
    180.0
    """
    half_angle_sine = np.linalg.norm(first - second, axis=(-2, -1)) / 8**0.5
    return np.degrees(2 * np.arcsin(half_angle_sine.clip(0, 1)))


def neighbour_weights(centres: np.ndarray, rotations: np.ndarray) -> np.ndarray:
    """Return (crowns, crowns) weights: how much each column's frame says about each row's.

    Teeth side by side have similar frames. The diagonal is 0, and so is the row of a crown with too few neighbours.
    """
    offsets = centres[:, None] - centres
    distances = np.linalg.norm(offsets, axis=2)
    rises = np.abs(np.einsum("cni,ni->cn", offsets, rotations[..., 2]))
    is_beside = (rises < _MAX_RISE * distances) & (distances < 2 * _NEIGHBOUR_SIGMA_MM)
    weights = is_beside * np.exp(-0.5 * (distances / _NEIGHBOUR_SIGMA_MM) ** 2)
    return weights * (is_beside.sum(1, keepdims=True) >= _FEWEST_NEIGHBOURS)


def along_arch(frames: np.ndarray, centres: np.ndarray, is_neighbour: np.ndarray) -> np.ndarray:
    """Turn (crowns, 3, 3) frames about their z, until x follows the line of the neighbouring crowns' centres."""
    x, _, z = frames.transpose(2, 0, 1)
    offsets = centres - centres[:, None]
    offsets -= (offsets @ z[..., None]) * z[:, None]
    is_on_line = is_neighbour | np.eye(len(centres), dtype=bool)
    weights = is_on_line * np.exp(-0.5 * (offsets**2).sum(2) / _TANGENT_SIGMA_MM**2)
    offsets -= weights[:, None] @ offsets / weights.sum(1)[:, None, None]
    tangents = np.linalg.eigh(offsets.mT @ (weights[..., None] * offsets)).eigenvectors[..., -1]

    # An arch is convex, so the cheek is on the side away from its middle. In a straight row, x keeps its direction.
    from_middle = centres - centres.mean(0)
    outward_mm = (np.cross(z, tangents) * from_middle).sum(1)
    clear_mm = np.maximum(_CLEARLY_OUTWARD_MM, _CLEARLY_OUTWARD_SHARE * np.linalg.norm(from_middle, axis=1))
    directions = np.where(np.abs(outward_mm) > clear_mm, outward_mm, (tangents * x).sum(1))
    tangents[directions < 0] *= -1
    return np.stack([tangents, np.cross(z, tangents), z], 2)


def mean_rotation(rotations: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return (crowns, 3, 3) chordal means of (n, crowns or 1, 3, 3) rotations, by (crowns, n) weights.

    >>> quarter_turn = np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]])
    >>> halfway = mean_rotation(np.array([[np.eye(3)], [quarter_turn]]), np.ones((1, 2)))
    >>> angle_deg(halfway, np.eye(3)).round().tolist()
    [45.0]
    """
    left, _, right = np.linalg.svd((rotations * weights.T[..., None, None]).sum(0))
    left[..., 2] *= np.linalg.det(left @ right)[:, None]
    return left @ right
