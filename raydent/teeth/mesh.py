"""A triangle mesh as read from a file, and the limits on one."""

from dataclasses import dataclass, field

import numpy as np

from raydent.errors import Reason, ScanError

MAX_FILE_BYTES = 2_000_000_000
MAX_FACES = 20_000_000


@dataclass(frozen=True)
class Mesh:
    """`vertices` (n, 3) keep the file's order, since labels follow it. `faces` (m, 3) index them.

    The arrays are whatever else the file holds per vertex or per face, by name.
    """

    vertices: np.ndarray
    faces: np.ndarray
    vertex_arrays: dict[str, np.ndarray] = field(default_factory=dict)
    face_arrays: dict[str, np.ndarray] = field(default_factory=dict)
    fingerprint: str = ""
    is_ras: bool = False
    """The file bears Slicer's tag for RAS coordinates."""


def check_claim(count: int, what: str, *, file_bytes: int) -> None:
    """Refuse a header's count before any memory is taken for it."""
    if count > MAX_FACES:
        raise ScanError(
            Reason.TOO_LARGE,
            f"its header claims {count:,} {what} in {file_bytes:,} bytes; the limit is {MAX_FACES:,}",
        )


def fan_triangles(corners: np.ndarray, sides: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split polygons, given as one run of corners, into triangles. Also returns each triangle's polygon."""
    if (sides == 3).all():
        return corners.reshape(-1, 3), np.arange(len(sides))
    if sides.min() < 3 or sides.sum() != len(corners):
        raise ValueError("a face has fewer than three corners")
    polygons = np.repeat(np.arange(len(sides)), sides - 2)
    first = (np.cumsum(sides) - sides)[polygons]
    second = np.arange(len(polygons)) + 2 * polygons + 1
    return corners[np.stack([first, second, second + 1], 1)], polygons
