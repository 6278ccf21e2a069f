"""Recognise label maps and photographs, which come in the same formats as CBCT, by their pixels."""

from collections.abc import Sequence

import numpy as np
import PIL.Image
from PIL.ExifTags import IFD, Base

from raydent.errors import Reason, ScanError
from raydent.implants.reading.repairs import varies

_SAMPLED_SLICES = 8
# More than any segmenter of the head gives, and fewer than the grey levels of an 8-bit scan.
_MAX_LABELS = 128
# So few values are labels even if they are scattered, as in a thresholded scan.
_MAX_SCATTERED_LABELS = 8
# A label's pixels mostly equal their neighbours. In a scan, only those of air, padding and metal do.
_MIN_FLAT_SHARE = 0.5

_CAMERA_TAGS = (Base.ExposureTime, Base.FNumber, Base.FocalLength, Base.ISOSpeedRatings)
# A pixel has a colour if its red, green and blue differ by more than this, of 255.
_MAX_GREY_CHROMA = 20
# A viewer's coloured lines and text cover less of a slice than this.
_MAX_COLOURED_SHARE = 0.1
# No scanner for the head has a field of view half as wide.
_MAX_SIDE_MM = 600.0


def refuse_label_map(slices: Sequence[np.ndarray], name: str) -> None:
    """Refuse (rows, columns) slices that hold a few values in flat regions."""
    with_content = [pixels for pixels in slices if varies(pixels)]
    if not with_content:
        return
    # One slice settles it for nearly every scan.
    if len(np.unique(with_content[len(with_content) // 2][::2, ::2])) > _MAX_LABELS:
        return
    picked = np.unique(np.linspace(0, len(with_content) - 1, _SAMPLED_SLICES).astype(int))
    sample = np.stack([with_content[index] for index in picked])
    values = np.unique(sample)
    if len(values) > _MAX_LABELS:
        return
    if len(values) <= _MAX_SCATTERED_LABELS or _flat_share(sample, values) >= _MIN_FLAT_SHARE:
        raise ScanError(
            Reason.NOT_CBCT, f"{name} is a label map, not a CBCT: it has a few values in place of grey levels"
        )


def _flat_share(sample: np.ndarray, values: np.ndarray) -> float:
    """Return, for the median one of `values`, the share of its pixels that equal the next in both directions."""
    pixels = sample[:, :-1, :-1]
    is_flat = (pixels == sample[:, 1:, :-1]) & (pixels == sample[:, :-1, 1:])
    indices = np.searchsorted(values, pixels)
    counts = np.bincount(indices.ravel(), minlength=len(values))
    flat_counts = np.bincount(indices[is_flat], minlength=len(values))
    return float(np.median(flat_counts / np.maximum(counts, 1)))


def refuse_photograph(picture: PIL.Image.Image, name: str) -> None:
    """Refuse a picture that records a camera's settings, or that is in colour."""
    exif = picture.getexif()
    if any(tag in exif or tag in exif.get_ifd(IFD.Exif) for tag in _CAMERA_TAGS):
        raise ScanError(
            Reason.NOT_CBCT, f"{name} is a photograph, not a CBCT: it records a camera's settings"
        )
    if picture.mode in ("1", "L", "LA", "I;16"):
        return
    colours = np.asarray(picture.convert("RGB"))[::2, ::2]
    if np.mean(np.ptp(colours, axis=2) > _MAX_GREY_CHROMA) > _MAX_COLOURED_SHARE:
        raise ScanError(
            Reason.NOT_CBCT, f"{name} is in colour, so it is a photograph or a drawing; CBCT slices are grey"
        )


def refuse_oversized(size_mm: np.ndarray, name: str) -> None:
    """Refuse a picture whose (width, height) at the user's spacing is far more than a head's."""
    if size_mm.max() > _MAX_SIDE_MM:
        raise ScanError(
            Reason.NOT_CBCT,
            f"{name} would be {size_mm.max():,.0f} mm across at this --spacing, so it is not a CBCT slice",
        )
