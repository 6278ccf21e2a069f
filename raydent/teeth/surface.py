"""A mesh in millimetres, with the tooth that each face belongs to."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Surface:
    vertices: np.ndarray
    """(n, 3) float64 millimetres, in the file's order."""
    faces: np.ndarray
    """(m, 3) indices of vertices, in the file's order."""
    labels: np.ndarray | None
    """(m,) the label of each face, 0 or less for gum. None if the file has none."""
    fdis: Mapping[int | None, int | None]
    """For each tooth's label, its FDI number if that is known. A lone tooth's label is the number in its name."""
    fingerprint: str = ""
    unit: str = "mm"
    """The unit that the file was read in."""
    is_ras: bool = False
    """The file bears Slicer's tag for RAS coordinates."""
    patient: str | None = None
    flags: Mapping[int | None, tuple[str, ...]] = field(default_factory=dict)
    """By label, the segmenter's doubts about a tooth."""
    is_from_segmenter: bool = False
    """The labels are a model's, so a tooth's number may be wrong."""
    has_note: bool = False
    """Its label file has a `note`, which says that the numbers are in doubt."""

    @property
    def is_one_tooth(self) -> bool:
        return len(self.fdis) == 1 and (self.labels is None or bool((self.labels > 0).all()))

    def faces_of(self, label: int | None) -> np.ndarray:
        """Return the (k, 3) faces of one tooth."""
        return self.faces if self.labels is None else self.faces.compress(self.labels == label, 0)
