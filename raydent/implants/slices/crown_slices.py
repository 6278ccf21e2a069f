"""A CBCT volume to the crown slices that the networks see, for training and inference alike."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from raydent.errors import Reason, ScanError
from raydent.implants.orientation import axial, spacing_mm, transform, upright
from raydent.implants.slices.bite import Bite, find_bite
from raydent.implants.slices.grid import Grid
from raydent.implants.slices.survey import Survey, survey
from raydent.implants.volume import Volume

PIXEL_MM = 0.3
FIELD_MM = 155.2
SOFT_TISSUE, TOOTH = 64, 160
"""The values of these in a crown slice, whatever the scanner's. Air is near 0."""
CROWN_BAND_MM = (2.0, 9.0)
"""The depths below the biting surface at which a gap shows best."""

_SLICE_STEP_MM = 1.0
_SLICE_THICKNESS_MM = 0.5
_TOLERATED_TILT_MM = 2.5


@dataclass(frozen=True)
class CrownSlices:
    """Stored axial slices, normalised and resampled to `PIXEL_MM`, with the patient's front at the top."""

    images: np.ndarray
    """(slice, row, column), 8 bits."""
    pixel_to_patient: np.ndarray
    """(slice, 3, 3): takes an image's (column, row, 1) to LPS millimetres."""
    arch_centre_px: np.ndarray
    jaws: tuple[str | None, ...]
    bite: Bite | None
    """None, as each slice's jaw is, where the scan is too thin to tell."""
    grid: Grid
    flags: tuple[str, ...]

    @property
    def origins(self) -> np.ndarray:
        """(slice, 3): a point on each image's plane."""
        return self.pixel_to_patient[:, :, 2]

    @property
    def normal(self) -> np.ndarray:
        normal = np.cross(*self.pixel_to_patient[0, :, :2].T)
        return normal / np.linalg.norm(normal)

    def to_patient(self, image: int, points_px: np.ndarray) -> np.ndarray:
        return points_px @ self.pixel_to_patient[image, :, :2].T + self.origins[image]

    def to_pixels(self, image: int, point: np.ndarray) -> np.ndarray:
        """The (column, row) of a point in an image's plane."""
        return np.linalg.lstsq(self.pixel_to_patient[image, :, :2], point - self.origins[image])[0]


def crown_slices(volume: Volume) -> CrownSlices:
    """Find each jaw's crowns, and cut the slices through them. Raises `ScanError` if there are no teeth."""
    stored, volume = axial(volume), upright(volume)
    seen = survey(volume)
    bite = None if seen.thin else find_bite(seen)
    survey_to_index = np.linalg.inv(volume.index_to_patient) @ seen.index_to_patient
    centre = transform(survey_to_index, seen.arch_centre)
    jaws = _every_millimetre(volume) if bite is None else _crown_bands(volume, seen, bite, centre)
    if not jaws:
        raise ScanError(Reason.NO_TEETH, "no teeth found: the crowns lie outside the scan")

    step = PIXEL_MM / spacing_mm(volume)[:2]
    corner, size_px = _field(volume, centre[:2], step)
    pixel_to_index = np.array([[step[0], 0, 0], [0, step[1], 0], [0, 0, 0], [0, 0, 1]])
    pixel_to_index[:2, 2] = corner - 0.5 + step / 2
    pixel_to_patient = np.tile(volume.index_to_patient[:3] @ pixel_to_index, (len(jaws), 1, 1))
    pixel_to_patient[:, :, 2] += np.outer(list(jaws), volume.index_to_patient[:3, 2])
    box = (*corner, *np.minimum(corner + size_px * step, volume.voxels.shape[:0:-1]))
    return CrownSlices(
        images=np.stack([_cut(volume, index, seen, box, size_px) for index in jaws]),
        pixel_to_patient=pixel_to_patient,
        arch_centre_px=(centre[:2] - pixel_to_index[:2, 2]) / step,
        jaws=tuple(jaws.values()),
        bite=bite,
        grid=Grid(stored.index_to_patient, stored.voxels.shape[::-1]),
        flags=volume.flags,
    )


def _every_millimetre(volume: Volume) -> dict[int, str | None]:
    stride = max(round(_SLICE_STEP_MM / spacing_mm(volume)[2]), 1)
    return dict.fromkeys(range((len(volume.voxels) - 1) % stride // 2, len(volume.voxels), stride))


def _crown_bands(volume: Volume, seen: Survey, bite: Bite, centre: np.ndarray) -> dict[int, str | None]:
    """The slices to cut, with their jaws. Under a tilted head a band widens, to meet every crown."""
    column = np.column_stack([np.tile(centre[:2], (len(volume.voxels), 1)), np.arange(len(volume.voxels))])
    points = transform(volume.index_to_patient, column)
    offsets = (np.argwhere(seen.enamel.any(axis=0))[:, ::-1] - seen.arch_centre[:2]) @ seen.index_to_patient[
        :3, :2
    ].T
    widening_mm = max(np.quantile(np.abs(offsets @ bite.up), 0.9) - _TOLERATED_TILT_MM, 0) // _SLICE_STEP_MM
    wanted_mm = np.arange(
        CROWN_BAND_MM[0] - widening_mm, CROWN_BAND_MM[1] + widening_mm + 0.1, _SLICE_STEP_MM
    )
    chosen: set[int] = set()
    for jaw in bite.surfaces_mm:
        misses_mm = np.abs(bite.depth_mm(points, jaw) - wanted_mm[:, None])
        chosen.update(misses_mm.argmin(axis=1)[misses_mm.min(axis=1) <= spacing_mm(volume)[2]].tolist())
    # A blank slice stands for a lost one, and would look like a jaw with every tooth missing.
    return {
        index: bite.jaw_at(points[index])
        for index in sorted(chosen)
        if np.ptp(volume.voxels[index, ::4, ::4])
    }


def _field(volume: Volume, centre: np.ndarray, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What was scanned of `FIELD_MM` round the arch: its corner in voxel edges, and its size in pixels."""
    reach = FIELD_MM / PIXEL_MM / 2 * step
    corner = np.maximum(centre + 0.5 - reach, 0)
    end = np.minimum(centre + 0.5 + reach, volume.voxels.shape[:0:-1])
    return corner, np.maximum((end - corner) / step + 1e-6, 1).astype(int)


def _cut(volume: Volume, index: int, seen: Survey, box: tuple[float, ...], size_px: np.ndarray) -> np.ndarray:
    """Thin slices are averaged, and values are clipped before resampling so that metal does not bleed."""
    reach = min(
        int(_SLICE_THICKNESS_MM / spacing_mm(volume)[2] - 1) // 2, index, len(volume.voxels) - 1 - index
    )
    grey = volume.voxels[index - max(reach, 0) : index + max(reach, 0) + 1].mean(axis=0, dtype=np.float32)
    grey = SOFT_TISSUE + (grey - seen.soft_grey) * (
        (TOOTH - SOFT_TISSUE) / (seen.tooth_grey - seen.soft_grey)
    )
    image = Image.fromarray(np.fmin(np.fmax(grey + 0.5, 0), 255).astype(np.uint8))
    left, top, right, bottom = box
    return np.asarray(
        image.resize((size_px[0], size_px[1]), Image.Resampling.BILINEAR, (left, top, right, bottom))
    )
