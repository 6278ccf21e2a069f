"""Write a volume as a CT series, one file a slice."""

from pathlib import Path

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid

from raydent.implants.volume import Volume

# A CT image must have these, but may leave them empty.
_EMPTY_TAGS = """
    PatientBirthDate PatientSex StudyDate StudyTime StudyID AccessionNumber ReferringPhysicianName
    PatientPosition PositionReferenceIndicator KVP AcquisitionNumber
"""


def write_dicom(volume: Volume, folder: Path, *, seed: int) -> None:
    """Write a volume into a folder, with grey values rounded to 16 bits.

    `seed` decides the UIDs, so the same volume and seed give the same bytes.
    """
    folder.mkdir(parents=True, exist_ok=True)
    dtype = np.dtype("<u2" if volume.voxels.dtype.kind == "u" else "<i2")
    dataset = _series_header(volume, dtype, seed)
    for index, pixels in enumerate(volume.voxels):
        dataset.SOPInstanceUID = _uid(seed, f"slice {index}")
        dataset.file_meta.MediaStorageSOPInstanceUID = dataset.SOPInstanceUID
        dataset.InstanceNumber = index + 1
        dataset.ImagePositionPatient = _decimals((volume.index_to_patient @ (0, 0, index, 1))[:3])
        rounded = np.rint(pixels, dtype=np.float32).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        dataset.PixelData = rounded.astype(dtype).tobytes()
        dataset.save_as(folder / f"{index:04d}.dcm", enforce_file_format=True)


def _series_header(volume: Volume, dtype: np.dtype, seed: int) -> Dataset:
    steps = volume.index_to_patient[:3, :3]
    spacing = np.linalg.norm(steps, axis=0)
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    for keyword in _EMPTY_TAGS.split():
        setattr(dataset, keyword, "")
    dataset.SOPClassUID = uid.CTImageStorage
    dataset.Modality = "CT"
    dataset.ImageType = ["DERIVED", "SECONDARY", "AXIAL"]
    dataset.PatientName = "Phantom^Simulated"
    dataset.PatientID = f"phantom-{seed}"
    dataset.Manufacturer = "raydent"
    dataset.BodyPartExamined = "JAW"
    dataset.SeriesNumber = 1
    dataset.StudyInstanceUID = _uid(seed, "study")
    dataset.SeriesInstanceUID = _uid(seed, "series")
    dataset.FrameOfReferenceUID = _uid(seed, "frame of reference")
    dataset.ImageOrientationPatient = _decimals((steps / spacing).T[:2].ravel())
    dataset.PixelSpacing = _decimals(spacing[[1, 0]])
    dataset.SliceThickness = _decimals(spacing)[2]
    dataset.Rows, dataset.Columns = volume.voxels.shape[1:]
    dataset.SamplesPerPixel = 1
    dataset.PhotometricInterpretation = "MONOCHROME2"
    dataset.BitsAllocated = 16
    dataset.BitsStored = 16
    dataset.HighBit = 15
    dataset.PixelRepresentation = int(dtype.kind == "i")
    dataset.RescaleSlope = 1
    dataset.RescaleIntercept = 0
    return dataset


def _uid(seed: int, role: str) -> uid.UID:
    return uid.generate_uid(entropy_srcs=[f"raydent phantom {seed} {role}"])


def _decimals(values: np.ndarray) -> list[str]:
    """Format numbers as DICOM decimal strings, which hold 16 characters at most."""
    return [f"{value:.9g}" for value in values]
