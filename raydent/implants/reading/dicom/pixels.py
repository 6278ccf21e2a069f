"""Decode the stored values of DICOM images, before any rescaling.

pydicom decodes uncompressed pixels, Pillow baseline JPEG, and the GDCM inside SimpleITK all the rest.
"""

import io
import re
from collections.abc import Iterator, Sequence
from itertools import groupby, islice

import numpy as np
import PIL.Image
import pydicom
import SimpleITK as sitk
from pydicom import Dataset, FileMetaDataset, encaps, uid
from pydicom.pixels import get_decoder

from raydent.archive import scratch
from raydent.errors import Reason, ScanError
from raydent.implants.reading.dicom.codestream import coded_size
from raydent.implants.reading.dicom.headers import Image, PixelFormat
from raydent.implants.reading.guards import cut_short, parsing

# Each call to GDCM has a fixed cost, and holds several copies of all the frames that it is given.
_MAX_FRAMES_PER_GDCM_CALL = 8
_MAX_BYTES_PER_GDCM_CALL = 32 * 2**20
_KIND = "DICOM in a compression that can be decoded"
_BITS_ALLOCATED = (8, 16, 32)
_STANDARD_SYNTAX = re.compile(r"1\.2\.840\.10008(\.[0-9]{1,3}){2,5}")


def stored_frames(images: Sequence[Image]) -> Iterator[np.ndarray]:
    """Yield every frame of every image in turn, as (rows, columns)."""
    for pixel_format, alike in groupby(images, lambda image: image.format):
        run = list(alike)
        with parsing(run[0].path.name, _KIND):
            is_compressed = pixel_format.syntax.is_compressed
        if is_compressed and pixel_format.syntax != uid.JPEGBaseline8Bit:
            yield from _decode_with_gdcm(run)
            continue
        decode = _decode_with_pillow if is_compressed else _decode_with_pydicom
        for image in run:
            with parsing(image.path.name, _KIND):
                yield from decode(image)


def check_encoding(image: Image) -> None:
    """Refuse, by name, a way of storing pixels that is not read."""
    syntax = image.format.syntax
    is_standard = _STANDARD_SYNTAX.fullmatch(syntax)
    if image.format.bits_allocated not in _BITS_ALLOCATED:
        feature = f"has {image.format.bits_allocated}-bit pixels"
    elif not is_standard:
        feature = "is in a private transfer syntax"
    elif not syntax.is_transfer_syntax or syntax in uid.MPEGTransferSyntaxes:
        feature = f"is in the transfer syntax {syntax.name}"
    else:
        return
    raise ScanError(
        Reason.UNREADABLE,
        f"{image.path.name} {feature}, which raydent does not read; export it as uncompressed 16-bit DICOM",
    )


def check_length(image: Image) -> None:
    """Refuse an uncompressed file that is shorter than its header claims."""
    if image.format.syntax not in (
        uid.ImplicitVRLittleEndian,
        uid.ExplicitVRLittleEndian,
        uid.ExplicitVRBigEndian,
    ):
        return
    if image.path.stat().st_size < image.pixel_offset + len(image.frames) * image.format.frame_bytes:
        raise cut_short(image.path.name)


def _open_at_pixels(image: Image) -> io.BufferedReader | io.BytesIO:
    if image.format.syntax.is_deflated:
        return io.BytesIO(pydicom.dcmread(image.path, force=True).PixelData)
    file = image.path.open("rb")
    file.seek(image.pixel_offset)
    return file


def _decode_with_pydicom(image: Image) -> Iterator[np.ndarray]:
    pixel_format = image.format
    with _open_at_pixels(image) as file:
        frames = get_decoder(pixel_format.syntax).iter_array(
            file,
            raw=True,
            rows=pixel_format.rows,
            columns=pixel_format.columns,
            number_of_frames=len(image.frames),
            samples_per_pixel=1,
            photometric_interpretation="MONOCHROME2",
            bits_allocated=pixel_format.bits_allocated,
            # pydicom ignores HighBit. So it clears the spare bits above the value, and we drop those below.
            bits_stored=pixel_format.high_bit + 1,
            pixel_representation=int(pixel_format.signed),
            pixel_keyword="PixelData",
            pixel_vr=image.pixel_vr,
        )
        for pixels, _ in frames:
            yield _without_low_bits(pixels, pixel_format.high_bit + 1 - pixel_format.bits_stored)


def _without_low_bits(pixels: np.ndarray, count: int) -> np.ndarray:
    return pixels >> count if count else pixels


def _compressed_frames(image: Image) -> Iterator[bytes]:
    """Yield each frame's compressed bytes, if they are of the size that the header gives."""
    pixel_format = image.format
    with parsing(image.path.name, _KIND), _open_at_pixels(image) as file:
        frames = encaps.generate_frames(file, number_of_frames=len(image.frames))
        for _, frame in zip(image.frames, frames, strict=True):
            # An RLE frame has no size of its own.
            if pixel_format.syntax != uid.RLELossless:
                size = coded_size(frame)
                if (size.rows, size.columns, size.samples) != (pixel_format.rows, pixel_format.columns, 1):
                    raise ValueError("the frame is not the one that the header describes")
            yield frame


def _decode_with_pillow(image: Image) -> Iterator[np.ndarray]:
    """Decode baseline JPEG. Pillow's libjpeg-turbo is several times faster than the libjpeg in GDCM."""
    for frame in _compressed_frames(image):
        with PIL.Image.open(io.BytesIO(frame), formats=["JPEG"]) as picture:
            yield np.asarray(picture).view(image.format.dtype)


def _decode_with_gdcm(images: list[Image]) -> Iterator[np.ndarray]:
    """Decode images of one format, a few frames at a time."""
    pixel_format = images[0].format
    batch_size = np.clip(_MAX_BYTES_PER_GDCM_CALL // pixel_format.frame_bytes, 1, _MAX_FRAMES_PER_GDCM_CALL)
    named_frames = ((image.path.name, frame) for image in images for frame in _compressed_frames(image))
    while batch := list(islice(named_frames, batch_size)):
        names, frames = zip(*batch, strict=True)
        name = names[0] if names[0] == names[-1] else f"a file from {names[0]} to {names[-1]}"
        with parsing(name, _KIND), scratch.folder() as folder:
            path = folder / "frames.dcm"
            low_bits = _coded_low_bits(pixel_format, frames[0])
            _bare_dataset(pixel_format, frames, low_bits).save_as(path, enforce_file_format=True)
            pixels = sitk.GetArrayFromImage(sitk.ReadImage(path, imageIO="GDCMImageIO"))
            pixels = _without_low_bits(pixels.astype(pixel_format.dtype, copy=False), low_bits)
            yield from pixels.reshape(len(frames), pixel_format.rows, pixel_format.columns)


def _coded_low_bits(pixel_format: PixelFormat, frame: bytes) -> int:
    """Count the spare bits below each value in a compressed frame. An encoder may have dropped them."""
    if pixel_format.syntax != uid.RLELossless and coded_size(frame).bits <= pixel_format.high_bit:
        return 0
    return pixel_format.high_bit + 1 - pixel_format.bits_stored


def _bare_dataset(pixel_format: PixelFormat, frames: Sequence[bytes], low_bits: int) -> Dataset:
    """Put frames under a minimal header, so that GDCM neither rescales them nor fails on some other tag."""
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = pixel_format.syntax
    dataset.SOPClassUID = uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage
    dataset.SOPInstanceUID = uid.generate_uid()
    dataset.NumberOfFrames = len(frames)
    dataset.Rows = pixel_format.rows
    dataset.Columns = pixel_format.columns
    dataset.SamplesPerPixel = 1
    dataset.PhotometricInterpretation = "MONOCHROME2"
    dataset.BitsAllocated = pixel_format.bits_allocated
    dataset.BitsStored = pixel_format.bits_stored + low_bits
    dataset.HighBit = dataset.BitsStored - 1
    dataset.PixelRepresentation = int(pixel_format.signed)
    dataset.add_new("PixelData", "OB", encaps.encapsulate(list(frames)))
    return dataset
