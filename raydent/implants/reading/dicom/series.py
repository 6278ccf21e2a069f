"""Read a DICOM series as a volume, with its slices in their true places and on one grey scale."""

import math
from collections.abc import Iterator

import numpy as np

from raydent.errors import Reason, ScanError
from raydent.implants.reading import repairs
from raydent.implants.reading.compression import check_ratio
from raydent.implants.reading.dicom.finding import Series
from raydent.implants.reading.dicom.headers import Frame, Image
from raydent.implants.reading.dicom.pixels import check_encoding, check_length, stored_frames
from raydent.implants.reading.dicom.stacks import AXIAL, SPACING_TOLERANCE, same_orientation
from raydent.implants.reading.geometry import (
    ASSUMED_ORIENTATION,
    Spacing,
    bad_geometry,
    fit_stack,
    given_spacing,
    placement,
)
from raydent.implants.reading.guards import check_shape, parsing, silenced
from raydent.implants.reading.other_images import refuse_label_map
from raydent.implants.reading.stored_volume import not_grey
from raydent.implants.volume import Volume

# CBCT units call themselves CT, DX, PX, XA or OT, so it is the others that are listed.
_OTHER_MODALITIES = {
    "MR": "an MR scan",
    "PT": "a PET scan",
    "NM": "a nuclear medicine scan",
    "US": "an ultrasound scan",
    "SEG": "a segmentation",
    "RTDOSE": "a dose map",
}
# Headers may round direction cosines to two decimals.
_ORTHONORMAL_TOLERANCE = 0.02


def read_series(series: Series, *, spacing_mm: Spacing = None, only_cbct: bool = False) -> Volume:
    """Read a series that `find_volumes` found. Slices ascend along their normal.

    `spacing_mm` is used only where the headers record none. With `only_cbct`, a label map is refused.
    """
    images = series.images
    name = f"the series of {images[0].path.name}"
    if other := _OTHER_MODALITIES.get(images[0].modality):
        raise ScanError(Reason.NOT_CBCT, f"{name} is {other}, not a CBCT")
    if images[0].format.is_colour:
        raise not_grey(name)
    with silenced(), parsing(name, "DICOM"):
        for image in images:
            check_encoding(image)
        slots, index_to_patient = _lay_out(images, spacing_mm, name)
        present = np.unique(slots)
        step_mm = float(np.linalg.norm(index_to_patient[:3, 2]))
        repairs.check_holes(present, step_mm, name)
        voxels = _read_voxels(images, slots, name)
        if only_cbct:
            refuse_label_map([voxels[slot] for slot in present], name)
        flags = repairs.mend_stack(voxels, present, step_mm, name)
    if len(present) < len(slots):
        flags += (repairs.DUPLICATE_SLICES,)
    if any(frame.orientation is None or frame.position_mm is None for frame in _frames(images)):
        flags += (ASSUMED_ORIENTATION,)
    return Volume(voxels, index_to_patient, flags)


def _frames(images: tuple[Image, ...]) -> list[Frame]:
    return [frame for image in images for frame in image.frames]


def _lay_out(images: tuple[Image, ...], spacing_mm: Spacing, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return each frame's slice number, and the 4x4 `index_to_patient`."""
    frames = _frames(images)
    along_row, along_column = _directions(frames, name)
    normal = np.cross(along_row, along_column)
    column_mm, row_mm = _pixel_spacing(frames, spacing_mm, name)
    stack = fit_stack(_positions(images, normal, spacing_mm, name), normal, name)
    # No point in a lone slice depends on its thickness.
    step = normal * column_mm if stack.step_mm is None else stack.step_mm
    steps = np.column_stack([along_row * column_mm, along_column * row_mm, step])
    return stack.slots, placement(steps, stack.origin_mm, name)


def _directions(frames: list[Frame], name: str) -> np.ndarray:
    """Return the (2, 3) unit vectors along which the column index and the row index grow."""
    if not all(same_orientation(frame.orientation, frames[0].orientation) for frame in frames):
        raise bad_geometry(name, "its slices are not parallel")
    directions = np.reshape(frames[0].orientation or AXIAL, (2, 3))
    if not np.allclose(directions @ directions.T, np.eye(2), atol=_ORTHONORMAL_TOLERANCE):
        raise bad_geometry(name, "its orientation is not two perpendicular unit vectors")
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)


def _pixel_spacing(frames: list[Frame], spacing_mm: Spacing, name: str) -> np.ndarray:
    """Return the millimetres between columns, then between rows."""
    recorded = np.array([frame.pixel_spacing_mm for frame in frames if frame.pixel_spacing_mm])
    if not len(recorded):
        return given_spacing(spacing_mm, name)[:2]
    if not np.allclose(recorded, recorded[0], rtol=SPACING_TOLERANCE):
        raise bad_geometry(name, "its slices differ in pixel spacing")
    return recorded[0, ::-1]


def _positions(images: tuple[Image, ...], normal: np.ndarray, spacing_mm: Spacing, name: str) -> np.ndarray:
    """Return (frames, 3) positions in millimetres: as recorded, or else in equal steps along the normal."""
    frames = _frames(images)
    recorded = [frame.position_mm for frame in frames]
    # A multi-frame file of the older kind records the position of its first frame only.
    shares_position = len(images) == 1 and len(set(recorded)) == 1
    if None not in recorded and not shares_position:
        return np.array(recorded)
    origin = np.array(recorded[0] or (0.0, 0.0, 0.0))
    if len(frames) == 1:
        return origin[None]

    if shares_position:
        counts = np.arange(len(frames))
    else:
        numbers = [image.instance_number for image in images]
        if any(recorded) or None in numbers or len(set(numbers)) < len(frames):
            raise bad_geometry(name, "its slices do not all record a position, or all an instance number")
        counts = np.array(numbers)
    step_mm = frames[0].slice_spacing_mm or given_spacing(spacing_mm, name)[2]
    return origin + np.outer((counts - counts.min()) * step_mm, normal)


def _read_voxels(images: tuple[Image, ...], slots: np.ndarray, name: str) -> np.ndarray:
    """Decode each frame into its slot. Slots with no frame are left unset."""
    shape = (slots.max() + 1, images[0].format.rows, images[0].format.columns)
    check_shape(shape[::-1], name)
    scales = {
        (image.format.dtype, image.format.inverted, frame.slope, frame.intercept)
        for image in images
        for frame in image.frames
    }
    # Each scan is later normalised from its own values, so a rescale that all slices share is not applied.
    as_stored = len(scales) == 1
    if not as_stored and any(frame.has_malformed_rescale for frame in _frames(images)):
        raise ScanError(
            Reason.UNREADABLE, f"{name} has a malformed RescaleSlope or RescaleIntercept, which is needed"
        )
    dtype = images[0].format.dtype if as_stored else np.dtype(np.float32)
    for image in images:
        check_length(image)
    file_bytes = sum(image.path.stat().st_size for image in images)
    check_ratio(math.prod(shape) * dtype.itemsize, file_bytes, name)
    voxels = np.empty(shape, dtype)
    filled = set()
    frames = stored_frames(images) if as_stored else _rescaled(images)
    for slot, pixels in zip(slots, frames, strict=True):
        if slot in filled and not np.array_equal(voxels[slot], pixels):
            raise bad_geometry(name, "two different slices claim the same position")
        voxels[slot] = pixels
        filled.add(slot)
    # MONOCHROME1 and a negative slope each invert the greys, so together they cancel.
    is_inverted = images[0].format.inverted ^ (images[0].frames[0].slope < 0)
    if as_stored and is_inverted:
        repairs.invert(voxels)
    return voxels


def _rescaled(images: tuple[Image, ...]) -> Iterator[np.ndarray]:
    """Yield each frame as float32, with its own slope and intercept applied."""
    described = ((image, frame) for image in images for frame in image.frames)
    for (image, frame), pixels in zip(described, stored_frames(images), strict=True):
        values = pixels.astype(np.float32) * frame.slope + frame.intercept
        yield -values if image.format.inverted else values
