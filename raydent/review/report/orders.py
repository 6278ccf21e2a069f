"""What the reader process is to make of a scan that it opens again."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from raydent.implants.orientation import axial, spacing_mm
from raydent.review.report.canvas import encoded

if TYPE_CHECKING:
    from raydent.implants.volume import Volume
    from raydent.review.answers import ScanAnswer


@dataclass(frozen=True)
class Drawing:
    """A JPEG of the scan with its answer."""

    answer: "ScanAnswer"
    doubted: list[int]
    """Rows of its teeth to pick out, the least sure first."""

    def of_mesh(self, vertices: np.ndarray, faces: np.ndarray, labels: np.ndarray | None) -> bytes:
        from raydent.teeth.review.picture import draw_teeth

        return encoded(draw_teeth(vertices, faces, labels, self.answer.rows["teeth"], self.doubted))

    def of_volume(self, volume: "Volume") -> bytes:
        from raydent.implants.review.picture import draw_sites

        return encoded(
            draw_sites(volume, *map(self.answer.rows.__getitem__, ("implants", "slices", "crown_slices")))
        )


@dataclass(frozen=True)
class CrownImages:
    """The crown slices as they are stored, as PNG."""

    answer: "ScanAnswer"

    def of_volume(self, volume: "Volume") -> list[dict[str, Any]]:
        from raydent.implants.review.picture import window

        stored, indices = axial(volume), [row["slice"] for row in self.answer.rows["crown_slices"]]
        grey = stored.voxels[indices].astype(np.float32)
        size = {"height": grey.shape[1], "width": grey.shape[2], "pixel_mm": spacing_mm(stored)[:2].tolist()}
        return [
            {"slice": index, **size, "png": encoded(Image.fromarray(image), "PNG")}
            for index, image in zip(indices, window(grey, grey[:, ::4, ::4]), strict=True)
        ]


Order = Drawing | CrownImages
