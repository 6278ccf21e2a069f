"""A triangle mesh as read from a file, and the limits on its size."""

from dataclasses import dataclass, field

import numpy as np

MAX_FILE_BYTES = 2_000_000_000
MAX_FACES = 20_000_000


@dataclass(frozen=True)
class Mesh:
    """A triangle mesh, in the file's own unit and coordinates."""

    vertices: np.ndarray
    """(n, 3) positions. They keep the file's order, since labels follow it."""
    faces: np.ndarray
    """(m, 3) indices into `vertices`, in the file's order. A polygon is split into consecutive triangles."""
    vertex_arrays: dict[str, np.ndarray] = field(default_factory=dict)
    """The file's (n,) values for each vertex, by name."""
    face_arrays: dict[str, np.ndarray] = field(default_factory=dict)
    """The file's (m,) values for each face, by name."""
    fingerprint: str = ""
    """Identifies the file's content."""
    is_ras: bool = False
    """Whether the file has 3D Slicer's tag for RAS coordinates."""
