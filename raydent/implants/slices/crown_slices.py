"""Cut the crown slices that the networks see from a CBCT volume, for training and inference alike."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from raydent.errors import Reason, ScanError
from raydent.implants.orientation import axial, spacing_mm, transform, upright
from raydent.implants.slices.bite import Bite, find_bite
from raydent.implants.slices.grid import Grid
from raydent.implants.slices.survey import Survey, survey_volume
from raydent.implants.volume import Volume

PIXEL_MM = 0.3
FIELD_MM = 155.2
"""The side of the square round the arch: the paper's 776 pixels of 0.2 mm."""
# Grey values in a crown slice, whatever the scanner's. Air is near 0.
SOFT_TISSUE = 64
TOOTH = 160
CROWN_BAND_MM = (2.0, 9.0)
"""The depths below the biting surface at which a gap shows best."""

_SLICE_STEP_MM = 1.0
_SLICE_THICKNESS_MM = 0.5
# Under a tilted head, this share of the crowns must lie within this height of the band, or the band widens.
_TILT_QUANTILE = 0.9
_TOLERATED_TILT_MM = 2.5


@dataclass(frozen=True)
class CrownSlices:
    """Stored axial slices, normalised and resampled to `PIXEL_MM`, with the patient's front at the top."""

    images: np.ndarray
    """(slice, row, column), 8 bits."""
    pixel_to_patient: np.ndarray
    """(slice, 3, 3): takes an image's (column, row, 1) to LPS millimetres."""
    arch_centre_px: np.ndarray
    """(column, row), the same in every image."""
    jaws: tuple[str | None, ...]
    """Each image's jaw, at the centre of the arch."""
    bite: Bite | None
    """None, as each slice's jaw is, where the scan is too thin to tell."""
    grid: Grid
    """The volume's own grid, on which answers are reported."""
    flags: tuple[str, ...]
    """Those raised while reading the volume."""

    @property
    def origins(self) -> np.ndarray:
        """(slice, 3): a point on each image's plane."""
        return self.pixel_to_patient[:, :, 2]

    @property
    def normal(self) -> np.ndarray:
        """(3,): the unit normal that the images share."""
        normal = np.cross(*self.pixel_to_patient[0, :, :2].T)
        return normal / np.linalg.norm(normal)

    def to_patient(self, image: int, points_px: np.ndarray) -> np.ndarray:
        """Convert (..., 2) columns and rows of one image to (..., 3) LPS millimetres."""
        return points_px @ self.pixel_to_patient[image, :, :2].T + self.origins[image]

    def to_pixels(self, image: int, point: np.ndarray) -> np.ndarray:
        """Convert a (3,) point in an image's plane to its (column, row)."""
        return np.linalg.lstsq(self.pixel_to_patient[image, :, :2], point - self.origins[image])[0]


def crown_slices(volume: Volume) -> CrownSlices:
    """Find each jaw's crowns, and cut the slices through them. Raises `ScanError` if there are no teeth."""
    stored = axial(volume)
    volume = upright(volume)
    survey = survey_volume(volume)
    bite = None if survey.is_thin else find_bite(survey)
    survey_to_index = np.linalg.inv(volume.index_to_patient) @ survey.index_to_patient
    centre = transform(survey_to_index, survey.arch_centre)
    jaws = _every_millimetre(volume) if bite is None else _crown_bands(volume, survey, bite, centre)
    if not jaws:
        raise ScanError(Reason.NO_TEETH, "no teeth found: the crowns lie outside the scan")

    voxels_per_px = PIXEL_MM / spacing_mm(volume)[:2]
    corner, size_px = _field(volume, centre[:2], voxels_per_px)
    pixel_to_index = np.array([[voxels_per_px[0], 0, 0], [0, voxels_per_px[1], 0], [0, 0, 0], [0, 0, 1]])
    pixel_to_index[:2, 2] = corner - 0.5 + voxels_per_px / 2
    pixel_to_patient = np.tile(volume.index_to_patient[:3] @ pixel_to_index, (len(jaws), 1, 1))
    pixel_to_patient[:, :, 2] += np.outer(list(jaws), volume.index_to_patient[:3, 2])
    box = (*corner, *np.minimum(corner + size_px * voxels_per_px, _columns_and_rows(volume)))
    return CrownSlices(
        images=np.stack([_resample(volume, index, survey, box, size_px) for index in jaws]),
        pixel_to_patient=pixel_to_patient,
        arch_centre_px=(centre[:2] - pixel_to_index[:2, 2]) / voxels_per_px,
        jaws=tuple(jaws.values()),
        bite=bite,
        grid=Grid(stored.index_to_patient, stored.voxels.shape[::-1]),
        flags=volume.flags,
    )


def _columns_and_rows(volume: Volume) -> tuple[int, int]:
    _, rows, columns = volume.voxels.shape
    return columns, rows


def _every_millimetre(volume: Volume) -> dict[int, str | None]:
    """Choose evenly spaced slices of a thin scan. Returns each one's index, with no jaw."""
    stride = max(round(_SLICE_STEP_MM / spacing_mm(volume)[2]), 1)
    first = (len(volume.voxels) - 1) % stride // 2
    return dict.fromkeys(range(first, len(volume.voxels), stride))


def _crown_bands(volume: Volume, survey: Survey, bite: Bite, centre: np.ndarray) -> dict[int, str | None]:
    """Choose the slices through each jaw's crowns. Returns each one's index, with its jaw."""
    count = len(volume.voxels)
    centre_indices = np.column_stack([np.tile(centre[:2], (count, 1)), np.arange(count)])
    centres = transform(volume.index_to_patient, centre_indices)
    widening_mm = _widening_mm(survey, bite)
    shallowest, deepest = CROWN_BAND_MM
    # The 0.1 makes the range include its end.
    depths_mm = np.arange(shallowest - widening_mm, deepest + widening_mm + 0.1, _SLICE_STEP_MM)
    chosen: set[int] = set()
    for jaw in bite.surfaces_mm:
        errors_mm = np.abs(bite.depth_mm(centres, jaw) - depths_mm[:, None])
        is_scanned = errors_mm.min(axis=1) <= spacing_mm(volume)[2]
        chosen.update(errors_mm.argmin(axis=1)[is_scanned].tolist())
    # A blank slice stands for a lost one, and would look like a jaw with every tooth missing.
    return {
        index: bite.jaw_at(centres[index])
        for index in sorted(chosen)
        if np.ptp(volume.voxels[index, ::4, ::4]) != 0
    }


def _widening_mm(survey: Survey, bite: Bite) -> float:
    """Return how much to add to each end of a band, so that it meets every crown of a tilted head."""
    crown_offsets = np.argwhere(survey.enamel.any(axis=0))[:, ::-1] - survey.arch_centre[:2]
    heights_mm = crown_offsets @ survey.index_to_patient[:3, :2].T @ bite.up
    return max(np.quantile(np.abs(heights_mm), _TILT_QUANTILE) - _TOLERATED_TILT_MM, 0) // _SLICE_STEP_MM


def _field(volume: Volume, centre: np.ndarray, voxels_per_px: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the scanned part of the square round the arch: its corner in voxel edges, and its size in pixels."""
    reach = FIELD_MM / PIXEL_MM / 2 * voxels_per_px
    corner = np.maximum(centre + 0.5 - reach, 0)
    end = np.minimum(centre + 0.5 + reach, _columns_and_rows(volume))
    # The 1e-6 keeps rounding from taking a pixel off a whole number.
    return corner, np.maximum((end - corner) / voxels_per_px + 1e-6, 1).astype(int)


def _resample(
    volume: Volume, index: int, survey: Survey, box: tuple[float, ...], size_px: np.ndarray
) -> np.ndarray:
    """Make one 8-bit image from the (left, top, right, bottom) box of a slice.

    Thin slices are averaged with their neighbours. Values are clipped first, so that metal does not bleed.
    """
    neighbours = int(_SLICE_THICKNESS_MM / spacing_mm(volume)[2] - 1) // 2
    neighbours = max(min(neighbours, index, len(volume.voxels) - 1 - index), 0)
    grey = volume.voxels[index - neighbours : index + neighbours + 1].mean(axis=0, dtype=np.float32)
    gain = (TOOTH - SOFT_TISSUE) / (survey.tooth_grey - survey.soft_grey)
    grey = SOFT_TISSUE + (grey - survey.soft_grey) * gain
    # Unlike clip, fmax also turns NaN into 0.
    image = Image.fromarray(np.fmin(np.fmax(grey + 0.5, 0), 255).astype(np.uint8))
    left, top, right, bottom = box
    resized = image.resize((size_px[0], size_px[1]), Image.Resampling.BILINEAR, (left, top, right, bottom))
    return np.asarray(resized)
