"""The stored values of DICOM images, before any rescaling."""

import io
import tempfile
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path

import numpy as np
import PIL.Image
import pydicom
import SimpleITK as sitk
from pydicom import Dataset, FileMetaDataset, encaps, uid

from raydent.implants.reading.dicom.headers import Image, PixelFormat
from raydent.implants.reading.guards import cut_short, parsing

_FRAMES_PER_GDCM_CALL = 8
_KIND = "DICOM in a compression that can be decoded"


def stored_frames(images: Sequence[Image]) -> Iterator[np.ndarray]:
    """Every frame of every image in turn, as (rows, columns)."""
    for pixel_format, alike in groupby(images, lambda image: image.format):
        run = list(alike)
        with parsing(run[0].path.name, _KIND):
            compressed = pixel_format.syntax.is_compressed
        if compressed and pixel_format.syntax != uid.JPEGBaseline8Bit:
            yield from _through_gdcm(run)
            continue
        for image in run:
            with parsing(image.path.name, _KIND):
                yield from _baseline_jpeg(image) if compressed else _uncompressed(image)


def _uncompressed(image: Image) -> Iterator[np.ndarray]:
    form = image.format
    dtype = form.dtype.newbyteorder("<" if form.syntax.is_little_endian else ">")
    spare_bits = form.bits_allocated - form.bits_stored
    with _open_at_pixels(image) as file:
        for _ in image.frames:
            pixels = np.empty((form.rows, form.columns), dtype)
            if file.readinto(pixels.data) < pixels.nbytes:
                raise cut_short(image.path.name)
            # Spare bits may hold an overlay, or lack the sign.
            yield (pixels << spare_bits) >> spare_bits if spare_bits else pixels


def _open_at_pixels(image: Image) -> io.BufferedReader | io.BytesIO:
    if image.format.syntax.is_deflated:
        return io.BytesIO(pydicom.dcmread(image.path, force=True).PixelData)
    file = image.path.open("rb")
    file.seek(image.pixel_offset)
    return file


def _compressed_frames(image: Image) -> Iterator[bytes]:
    with parsing(image.path.name, _KIND), _open_at_pixels(image) as file:
        frames = encaps.generate_frames(file, number_of_frames=len(image.frames))
        for _, frame in zip(image.frames, frames, strict=True):
            yield frame


def _baseline_jpeg(image: Image) -> Iterator[np.ndarray]:
    """Pillow's libjpeg-turbo is several times faster than the libjpeg in GDCM."""
    for frame in _compressed_frames(image):
        with PIL.Image.open(io.BytesIO(frame), formats=["JPEG"]) as picture:
            if (picture.mode, picture.size) != ("L", (image.format.columns, image.format.rows)):
                raise ValueError("the picture is not the one that the header describes")
            yield np.asarray(picture).view(image.format.dtype)


def _through_gdcm(images: list[Image]) -> Iterator[np.ndarray]:
    """GDCM gets the frames under a bare header, so it neither rescales them nor trips on the original."""
    form = images[0].format
    frames = ((image, frame) for image in images for frame in _compressed_frames(image))
    while batch := list(islice(frames, _FRAMES_PER_GDCM_CALL)):
        first, last = batch[0][0].path.name, batch[-1][0].path.name
        name = first if first == last else f"a file from {first} to {last}"
        with parsing(name, _KIND), tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "frames.dcm")
            _bare_dataset(form, [frame for _, frame in batch]).save_as(path, enforce_file_format=True)
            pixels = sitk.GetArrayFromImage(sitk.ReadImage(path, imageIO="GDCMImageIO"))
            yield from pixels.astype(form.dtype, copy=False).reshape(len(batch), form.rows, form.columns)


def _bare_dataset(form: PixelFormat, frames: list[bytes]) -> Dataset:
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = form.syntax
    dataset.SOPClassUID = uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage
    dataset.SOPInstanceUID = uid.generate_uid()
    dataset.NumberOfFrames, dataset.Rows, dataset.Columns = len(frames), form.rows, form.columns
    dataset.SamplesPerPixel, dataset.PhotometricInterpretation = 1, "MONOCHROME2"
    dataset.BitsAllocated, dataset.BitsStored = form.bits_allocated, form.bits_stored
    dataset.HighBit, dataset.PixelRepresentation = form.bits_stored - 1, int(form.signed)
    dataset.add_new("PixelData", "OB", encaps.encapsulate(frames))
    return dataset
