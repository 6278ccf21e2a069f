"""Read the few DICOM tags that place and decode an image. Those that describe the patient are never loaded."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import Dataset
from pydicom.filereader import read_dataset, read_preamble
from pydicom.tag import Tag
from pydicom.uid import UID, DeflatedExplicitVRLittleEndian, ExplicitVRLittleEndian, ImplicitVRLittleEndian

from raydent.errors import Reason, ScanError
from raydent.implants.reading.compression import RAW_DEFLATE, check_ratio, inflated_size, plausible_bytes
from raydent.implants.reading.guards import check_shape

_KEYWORDS = """
    SOPClassUID Modality ImageType SeriesInstanceUID FrameOfReferenceUID InstanceNumber
    ImagePositionPatient ImageOrientationPatient PixelSpacing SpacingBetweenSlices SliceThickness
    RescaleSlope RescaleIntercept SharedFunctionalGroupsSequence PerFrameFunctionalGroupsSequence
    NumberOfFrames Rows Columns SamplesPerPixel PhotometricInterpretation
    BitsAllocated BitsStored HighBit PixelRepresentation PixelData
"""
_TAGS = {keyword: Tag(keyword) for keyword in _KEYWORDS.split()}
_FILE_META_GROUP = 2
_PREAMBLE_BYTES = 128
# pydicom skips a longer value, such as the pixels, and only notes where it lies.
_DEFER_BYTES = 256
# A larger number in a header is damage. So are NaN and infinity, which also fail the comparison.
_MAX_NUMBER = 1e12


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


@dataclass(frozen=True)
class Image:
    """One file, and where in it the pixels lie."""

    path: Path
    series_uid: str
    frame_of_reference_uid: str
    modality: str
    is_capture: bool
    """Whether it is a Secondary Capture, as screenshots are."""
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

    Old exports have no preamble or prefix. They begin with a tag of group 2 or 8, and an element under 256.
    """
    starts_with_tag = start[:2] in (b"\x02\x00", b"\x08\x00") and start[3:4] == b"\x00"
    return has_dicom_prefix(start) or starts_with_tag


def read_image_header(path: Path) -> Image | None:
    """Read one file's header.

    Returns None for sound DICOM that can be no part of a volume: a DICOMDIR, report, scout or colour picture.
    """
    _check_deflated_size(path)
    header = pydicom.dcmread(path, defer_size=_DEFER_BYTES, force=True, specific_tags=list(_TAGS.values()))
    pixels = header.get_item(_TAGS["PixelData"], keep_deferred=True)
    if pixels is None:
        if _sop_class(header) and "Image Storage" not in _sop_class(header).name:
            return None
        raise ScanError(Reason.UNREADABLE, f"{path.name} is cut short or damaged: it has no pixel data")
    if _value(header, "SamplesPerPixel") == 3 or "LOCALIZER" in (_value(header, "ImageType") or ()):
        return None

    pixel_format = _pixel_format(header)
    count = int(_value(header, "NumberOfFrames") or 1)
    check_shape((pixel_format.columns, pixel_format.rows, count), path.name)
    number = _number(header, "InstanceNumber")
    return Image(
        path=path,
        series_uid=str(_value(header, "SeriesInstanceUID") or ""),
        frame_of_reference_uid=str(_value(header, "FrameOfReferenceUID") or ""),
        modality=str(_value(header, "Modality") or ""),
        is_capture="Secondary Capture" in _sop_class(header).name,
        instance_number=None if number is None else int(number),
        format=pixel_format,
        frames=_frames(header, count),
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
    return UID(header.file_meta.get("MediaStorageSOPClassUID") or _value(header, "SOPClassUID") or "")


def _pixel_format(header: Dataset) -> PixelFormat:
    is_implicit, _ = header.original_encoding
    detected_syntax = ImplicitVRLittleEndian if is_implicit else ExplicitVRLittleEndian
    bits = int(_value(header, "BitsAllocated"))
    stored = int(_value(header, "BitsStored") or bits)
    if bits not in (8, 16, 32) or stored > bits:
        raise ValueError("not a grey image")
    high_bit = _value(header, "HighBit")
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
        inverted=_value(header, "PhotometricInterpretation") == "MONOCHROME1",
    )


def _frames(header: Dataset, count: int) -> tuple[Frame, ...]:
    shared = list(_value(header, "SharedFunctionalGroupsSequence") or ())
    per_frame = _value(header, "PerFrameFunctionalGroupsSequence")
    if not per_frame:
        return (_frame(header, shared),) * count
    if len(per_frame) != count:
        raise ValueError("frames without a description")
    return tuple(_frame(header, [group, *shared]) for group in per_frame)


def _frame(header: Dataset, groups: list[Dataset]) -> Frame:
    def dataset_of(sequence: str) -> Dataset:
        """Find where a functional group's tags are: in the frame's group, the shared one, or the top level."""
        return next((group[sequence][0] for group in groups if group.get(sequence)), header)

    measures = dataset_of("PixelMeasuresSequence")
    rescale = dataset_of("PixelValueTransformationSequence")
    pixel_spacing = _numbers(measures, "PixelSpacing", 2)
    slice_spacing = _number(measures, "SpacingBetweenSlices")
    if slice_spacing is None:
        slice_spacing = _number(measures, "SliceThickness")
    orientation = _numbers(dataset_of("PlaneOrientationSequence"), "ImageOrientationPatient", 6)
    # Some exporters write zeros for what they do not know.
    return Frame(
        position_mm=_numbers(dataset_of("PlanePositionSequence"), "ImagePositionPatient", 3),
        orientation=orientation if orientation and any(orientation) else None,
        pixel_spacing_mm=pixel_spacing if pixel_spacing and min(pixel_spacing) > 0 else None,
        slice_spacing_mm=slice_spacing or None,
        slope=_number(rescale, "RescaleSlope") or 1.0,
        intercept=_number(rescale, "RescaleIntercept") or 0.0,
    )


def _value(dataset: Dataset, keyword: str) -> Any:
    element = dataset.get(_TAGS[keyword])
    return None if element is None else element.value


def _number(dataset: Dataset, keyword: str) -> float | None:
    numbers = _numbers(dataset, keyword, 1)
    return None if numbers is None else numbers[0]


def _numbers(dataset: Dataset, keyword: str, count: int) -> tuple[float, ...] | None:
    """Parse a decimal string. pydicom's own parser refuses the decimal commas that some exporters write."""
    element = dataset.get_item(_TAGS[keyword])
    text = b"" if element is None else (element.value or b"").strip(b" \0")
    if not text:
        return None
    numbers = tuple(float(part) for part in text.replace(b",", b".").split(b"\\"))
    if len(numbers) != count or not all(abs(number) < _MAX_NUMBER for number in numbers):
        raise ValueError("not the numbers that the tag calls for")
    return numbers
