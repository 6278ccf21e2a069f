"""Read the few DICOM tags that place and decode an image. Those that describe the patient are never loaded."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.errors import BytesLengthException
from pydicom.filereader import read_dataset, read_preamble
from pydicom.tag import Tag
from pydicom.uid import (
    UID,
    DeflatedExplicitVRLittleEndian,
    ExplicitVRBigEndian,
    ExplicitVRLittleEndian,
    ImplicitVRLittleEndian,
)

from raydent.errors import Reason, ScanError
from raydent.implants.reading.compression import RAW_DEFLATE, check_ratio, inflated_size, plausible_bytes
from raydent.implants.reading.guards import check_shape

_KEYWORDS = """
    SOPClassUID Modality ImageType SeriesInstanceUID FrameOfReferenceUID InstanceNumber
    ImagePositionPatient ImageOrientationPatient PixelSpacing NominalScannedPixelSpacing
    SpacingBetweenSlices SliceThickness
    RescaleSlope RescaleIntercept SharedFunctionalGroupsSequence PerFrameFunctionalGroupsSequence
    NumberOfFrames Rows Columns SamplesPerPixel PhotometricInterpretation
    BitsAllocated BitsStored HighBit PixelRepresentation PixelData
"""
# These may tell two reconstructions in one series apart.
_RECONSTRUCTION_KEYWORDS = ("SeriesNumber", "AcquisitionNumber", "ConvolutionKernel", "SliceThickness")
_TAGS = {keyword: Tag(keyword) for keyword in (*_KEYWORDS.split(), *_RECONSTRUCTION_KEYWORDS)}
_MESH_CLASSES = {
    uid.EncapsulatedSTLStorage,
    uid.EncapsulatedOBJStorage,
    uid.SurfaceSegmentationStorage,
    uid.SurfaceScanMeshStorage,
}
_FILE_META_GROUP = 2
_PREAMBLE_BYTES = 128
# pydicom skips a longer value, such as the pixels, and only notes where it lies.
_DEFER_BYTES = 256
# A larger number in a header is damage. So are NaN and infinity, which also fail the comparison.
_MAX_NUMBER = 1e12


class _MalformedTag(ValueError):
    """A tag does not hold what the standard calls for. The argument is its keyword."""


@dataclass(frozen=True)
class PixelFormat:
    """How one file's pixels are stored."""

    syntax: UID
    rows: int
    columns: int
    bits_allocated: int
    bits_stored: int
    high_bit: int
    """The highest bit of a value, counted from 0. Spare bits may lie above the value, and below it."""
    signed: bool
    inverted: bool
    """MONOCHROME1: larger values are darker."""
    is_colour: bool

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(f"{'i' if self.signed else 'u'}{self.bits_allocated // 8}")

    @property
    def frame_bytes(self) -> int:
        return self.rows * self.columns * self.dtype.itemsize


@dataclass(frozen=True)
class Frame:
    """One slice. A field is None where the header does not record it."""

    position_mm: tuple[float, ...] | None
    # The directions in which the column index and the row index grow, three numbers each.
    orientation: tuple[float, ...] | None
    # Between rows, then between columns, as DICOM has it.
    pixel_spacing_mm: tuple[float, ...] | None
    slice_spacing_mm: float | None
    slope: float
    intercept: float
    has_malformed_rescale: bool
    """If so, `slope` is 1 and `intercept` is 0."""


@dataclass(frozen=True)
class Image:
    """One file, and where in it the pixels lie."""

    path: Path
    series_uid: str
    frame_of_reference_uid: str
    modality: str
    is_capture: bool
    """Whether it is a Secondary Capture, as screenshots are."""
    image_type: str
    reconstruction: tuple[str, ...]
    """The values of the tags that say how it was reconstructed."""
    instance_number: int | None
    format: PixelFormat
    frames: tuple[Frame, ...]
    pixel_offset: int
    pixel_vr: str
    """OB for bytes or OW for words. In a big-endian file, words of 8-bit pixels are swapped."""


def has_dicom_prefix(start: bytes) -> bool:
    """Tell whether a file's first bytes have the mark that the standard asks for."""
    return start.startswith(b"DICM", _PREAMBLE_BYTES)


def looks_like_dicom(start: bytes) -> bool:
    """Tell from its first bytes whether a file may be DICOM.

    Old exports have no preamble or prefix. They begin with a tag of group 2 or 8, and an element under 256,
    in either byte order.
    """
    starts_with_tag = start[:2] in (b"\x02\x00", b"\x08\x00") and start[3:4] == b"\x00"
    starts_with_big_endian_tag = start.startswith(b"\x00\x08\x00")
    return has_dicom_prefix(start) or starts_with_tag or starts_with_big_endian_tag


def read_image_header(path: Path) -> Image | None:
    """Read one file's header.

    Returns None for sound DICOM that can be no part of a volume: a DICOMDIR, report or scout.
    """
    _check_deflated_size(path)
    header = pydicom.dcmread(path, defer_size=_DEFER_BYTES, force=True, specific_tags=list(_TAGS.values()))
    pixels = header.get_item(_TAGS["PixelData"], keep_deferred=True)
    if pixels is None:
        if _sop_class(header) in _MESH_CLASSES:
            raise ScanError(
                Reason.UNREAD_FORMAT,
                f"{path.name} is a mesh inside DICOM ({_sop_class(header).name}), which is not read; "
                "export it as STL, PLY or OBJ",
            )
        if _sop_class(header) and "Image Storage" not in _sop_class(header).name:
            return None
        raise ScanError(Reason.UNREADABLE, f"{path.name} is cut short or damaged: it has no pixel data")
    if "LOCALIZER" in _text(header, "ImageType"):
        return None

    pixel_format = _pixel_format(header)
    try:
        count = int((_numbers(header, "NumberOfFrames", 1) or [1])[0]) or 1
        check_shape((pixel_format.columns, pixel_format.rows, count), path.name)
        frames = _frames(header, count)
    except _MalformedTag as error:
        raise ScanError(Reason.UNREADABLE, f"{path.name} has a malformed {error}, which is needed") from None
    number = _optional_number(header, "InstanceNumber")
    return Image(
        path=path,
        series_uid=_text(header, "SeriesInstanceUID"),
        frame_of_reference_uid=_text(header, "FrameOfReferenceUID"),
        modality=_text(header, "Modality"),
        is_capture="Secondary Capture" in _sop_class(header).name,
        image_type=_text(header, "ImageType"),
        reconstruction=tuple(_text(header, keyword) for keyword in _RECONSTRUCTION_KEYWORDS),
        instance_number=None if number is None else int(number),
        format=pixel_format,
        frames=frames,
        pixel_offset=pixels.value_tell,  # type: ignore[attr-defined]
        pixel_vr=pixels.VR or "OW",
    )


def _check_deflated_size(path: Path) -> None:
    """Refuse a deflated file that unpacks to too much. pydicom inflates all of it, even to read one tag."""
    with path.open("rb") as file:
        read_preamble(file, force=True)
        file_meta = read_dataset(
            file,
            is_implicit_VR=False,
            is_little_endian=True,
            stop_when=lambda tag, _vr, _length: tag.group != _FILE_META_GROUP,
        )
        if file_meta.get("TransferSyntaxUID") == DeflatedExplicitVRLittleEndian:
            file_bytes = path.stat().st_size
            unpacked_bytes = inflated_size(file, wbits=RAW_DEFLATE, limit=plausible_bytes(file_bytes) + 1)
            check_ratio(unpacked_bytes, file_bytes, path.name)


def _sop_class(header: Dataset) -> UID:
    return UID(header.file_meta.get("MediaStorageSOPClassUID") or _text(header, "SOPClassUID"))


def _pixel_format(header: Dataset) -> PixelFormat:
    is_implicit, is_little_endian = header.original_encoding
    explicit_syntax = ExplicitVRLittleEndian if is_little_endian else ExplicitVRBigEndian
    detected_syntax = ImplicitVRLittleEndian if is_implicit else explicit_syntax
    bits = int(_value(header, "BitsAllocated"))
    stored = _optional_value(header, "BitsStored")
    if stored not in range(1, bits + 1):
        stored = bits
    high_bit = _optional_value(header, "HighBit")
    if high_bit not in range(stored - 1, bits):
        high_bit = stored - 1
    return PixelFormat(
        syntax=header.file_meta.get("TransferSyntaxUID") or detected_syntax,
        rows=int(_value(header, "Rows")),
        columns=int(_value(header, "Columns")),
        bits_allocated=bits,
        bits_stored=stored,
        high_bit=high_bit,
        signed=_value(header, "PixelRepresentation") == 1,
        inverted=_text(header, "PhotometricInterpretation") == "MONOCHROME1",
        is_colour=_optional_value(header, "SamplesPerPixel") == 3,
    )


def _frames(header: Dataset, count: int) -> tuple[Frame, ...]:
    shared = list(_value(header, "SharedFunctionalGroupsSequence") or ())
    per_frame = _value(header, "PerFrameFunctionalGroupsSequence")
    if not per_frame:
        return (_frame(header, shared),) * count
    if len(per_frame) != count:
        raise _MalformedTag("PerFrameFunctionalGroupsSequence")
    return tuple(_frame(header, [group, *shared]) for group in per_frame)


def _frame(header: Dataset, groups: list[Dataset]) -> Frame:
    def dataset_of(sequence: str) -> Dataset:
        """Find where a functional group's tags are: in the frame's group, the shared one, or the top level."""
        return next((group[sequence][0] for group in groups if group.get(sequence)), header)

    measures = dataset_of("PixelMeasuresSequence")
    rescale = _rescale(dataset_of("PixelValueTransformationSequence"))
    slope, intercept = rescale or (1.0, 0.0)
    slice_spacing = _optional_number(measures, "SpacingBetweenSlices")
    if slice_spacing is None:
        slice_spacing = _optional_number(measures, "SliceThickness")
    orientation = _numbers(dataset_of("PlaneOrientationSequence"), "ImageOrientationPatient", 6)
    # Some exporters write zeros for what they do not know.
    return Frame(
        position_mm=_numbers(dataset_of("PlanePositionSequence"), "ImagePositionPatient", 3),
        orientation=orientation if orientation and any(orientation) else None,
        pixel_spacing_mm=_pixel_spacing(measures),
        slice_spacing_mm=slice_spacing or None,
        slope=slope,
        intercept=intercept,
        has_malformed_rescale=rescale is None,
    )


def _pixel_spacing(dataset: Dataset) -> tuple[float, ...] | None:
    """Return the millimetres between rows and between columns. One number stands for both."""
    spacing = _numbers(dataset, "PixelSpacing", 1, 2)
    if spacing is None:
        # A Secondary Capture has a tag of its own.
        with suppress(_MalformedTag):
            spacing = _numbers(dataset, "NominalScannedPixelSpacing", 1, 2)
    return (spacing[0], spacing[-1]) if spacing and min(spacing) > 0 else None


def _rescale(dataset: Dataset) -> tuple[float, float] | None:
    """Return the slope and the intercept, or None if either is malformed."""
    try:
        (slope,) = _numbers(dataset, "RescaleSlope", 1) or [1.0]
        (intercept,) = _numbers(dataset, "RescaleIntercept", 1) or [0.0]
    except _MalformedTag:
        return None
    return slope or 1.0, intercept


def _value(dataset: Dataset, keyword: str) -> Any:
    element = dataset.get(_TAGS[keyword])
    return None if element is None else element.value


def _optional_value(dataset: Dataset, keyword: str) -> Any:
    """Return the value of a tag that an image can be read without, or None if it is malformed."""
    with suppress(BytesLengthException, NotImplementedError, ValueError):
        return _value(dataset, keyword)
    return None


def _optional_number(dataset: Dataset, keyword: str) -> float | None:
    """Return the number in a tag that an image can be read without, or None if it is malformed."""
    with suppress(_MalformedTag):
        if numbers := _numbers(dataset, keyword, 1):
            return numbers[0]
    return None


def _text(dataset: Dataset, keyword: str) -> str:
    """Return a tag's bytes as text, whatever type or character set the file claims for them."""
    element = dataset.get_item(_TAGS[keyword], keep_deferred=True)
    if element is None or not isinstance(element.value, bytes):
        return ""
    return element.value.strip(b" \0").decode("latin-1")


def _numbers(dataset: Dataset, keyword: str, *counts: int) -> tuple[float, ...] | None:
    """Parse a decimal string of one of these lengths. pydicom refuses the decimal commas that some exporters write."""
    text = _text(dataset, keyword).rstrip("\\ ")
    if not text:
        return None
    try:
        numbers = tuple(float(part) for part in text.replace(",", ".").split("\\"))
    except ValueError:
        raise _MalformedTag(keyword) from None
    if len(numbers) not in counts or not all(abs(number) < _MAX_NUMBER for number in numbers):
        raise _MalformedTag(keyword)
    return numbers
