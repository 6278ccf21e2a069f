"""DICOM files for the tests, written with pydicom and GDCM and none of the code under test."""

import copy
import io
import tempfile
from pathlib import Path

import numpy as np
import PIL.Image
import pydicom
import SimpleITK as sitk
from pydicom import Dataset, FileMetaDataset, encaps, uid
from scipy.spatial.transform import Rotation

PATIENT = "Zyxwv^Secret"


def placed(spacing=(0.3, 0.25, 0.4), turn_deg=(7, -4, 11), origin=(-31.5, 12.25, 80.0)):
    """An oblique `index_to_patient` with three different spacings, so that no mix-up cancels."""
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_euler("xyz", turn_deg, degrees=True).as_matrix() * spacing
    matrix[:3, 3] = origin
    return matrix


MATRIX = placed()
VOXELS = np.random.default_rng(0).integers(-1000, 3000, (9, 40, 36)).astype(np.int16)


def decimals(values):
    return [f"{value:.8f}" for value in values]


def slices(voxels=VOXELS, matrix=MATRIX, series="1.2.3.4", **tags):
    """One data set a slice. A tag given as None is left out."""
    spacing = np.linalg.norm(matrix[:3, :3], axis=0)
    datasets = []
    for index, pixels in enumerate(voxels):
        dataset = Dataset()
        dataset.file_meta = FileMetaDataset()
        dataset.set_pixel_data(pixels, "MONOCHROME2", 8 * pixels.itemsize)
        dataset.SOPClassUID, dataset.Modality, dataset.PatientName = uid.CTImageStorage, "CT", PATIENT
        dataset.SeriesInstanceUID, dataset.InstanceNumber = series, index + 1
        dataset.ImagePositionPatient = decimals((matrix @ (0, 0, index, 1))[:3])
        dataset.ImageOrientationPatient = decimals((matrix[:3, :2] / spacing[:2]).T.ravel())
        dataset.PixelSpacing = decimals([spacing[1], spacing[0]])
        for keyword, value in tags.items():
            dataset.pop(keyword, None) if value is None else setattr(dataset, keyword, value)
        datasets.append(dataset)
    return datasets


def save(datasets, folder, name="IM{:03d}"):
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / name.format(index) for index in range(len(datasets))]
    for dataset, path in zip(datasets, paths, strict=True):
        dataset.save_as(path, enforce_file_format=True)
    return paths


def item(**tags):
    dataset = Dataset()
    dataset.update(tags)
    return dataset


def multi_frame(datasets):
    """One file with the first slice's header and every slice's pixels."""
    merged = copy.deepcopy(datasets[0])
    merged.NumberOfFrames = len(datasets)
    if merged.file_meta.TransferSyntaxUID.is_compressed:
        merged.PixelData = encaps.encapsulate([first_frame(dataset) for dataset in datasets], has_bot=False)
    else:
        merged.PixelData = b"".join(dataset.PixelData for dataset in datasets)
    return merged


def enhanced(datasets):
    merged = multi_frame(datasets)
    merged.SOPClassUID = uid.EnhancedCTImageStorage
    merged.SharedFunctionalGroupsSequence = [
        item(
            PixelMeasuresSequence=[item(PixelSpacing=merged.PixelSpacing)],
            PlaneOrientationSequence=[item(ImageOrientationPatient=merged.ImageOrientationPatient)],
        )
    ]
    merged.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=dataset.ImagePositionPatient)],
            PixelValueTransformationSequence=[
                item(
                    RescaleSlope=dataset.get("RescaleSlope", 1),
                    RescaleIntercept=dataset.get("RescaleIntercept", 0),
                )
            ],
        )
        for dataset in datasets
    ]
    del merged.PixelSpacing, merged.ImageOrientationPatient, merged.ImagePositionPatient
    return merged


def first_frame(dataset):
    return next(encaps.generate_frames(dataset.PixelData, number_of_frames=1))


def encoded(datasets, syntax):
    """The same slices in another transfer syntax."""
    for dataset in datasets:
        if syntax == uid.RLELossless:
            dataset.compress(syntax, encoding_plugin="pydicom")
        elif syntax.is_compressed:
            frame = _compressed(dataset.pixel_array, syntax)
            dataset.add_new("PixelData", "OB", encaps.encapsulate([frame]))
        elif not syntax.is_little_endian:
            dataset.PixelData = dataset.pixel_array.byteswap().tobytes()
        dataset.file_meta.TransferSyntaxUID = syntax
    return datasets


def _compressed(pixels, syntax):
    if syntax == uid.JPEGBaseline8Bit:
        content = io.BytesIO()
        PIL.Image.fromarray(pixels).save(content, "JPEG", quality=100)
        return content.getvalue()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "slice.dcm")
        compressor = {uid.JPEGLosslessSV1: "JPEG", uid.JPEG2000Lossless: "JPEG2000"}[syntax]
        sitk.WriteImage(sitk.GetImageFromArray(pixels), path, useCompression=True, compressor=compressor)
        written = pydicom.dcmread(path)
    assert written.file_meta.TransferSyntaxUID == syntax
    return first_frame(written)


def without_pixels(sop_class):
    """A report or a DICOMDIR."""
    dataset = item(SOPClassUID=sop_class, SOPInstanceUID=uid.generate_uid(), PatientName=PATIENT)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return dataset
