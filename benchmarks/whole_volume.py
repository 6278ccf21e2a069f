"""A CBCT volume from its files to its sites, against only reading it with SimpleITK, on one core.

python -m benchmarks.whole_volume [DICOM_FOLDER]
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch

import raydent
from benchmarks.timing import median_seconds, require, row
from raydent.implants.phantoms.patient import random_patient, scan_volume
from raydent.implants.reading import read_volume, write_dicom


def with_simpleitk(folder: Path) -> np.ndarray:
    return sitk.GetArrayFromImage(sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder))))


def main() -> None:
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(sys.argv[1]) if sys.argv[1:] else Path(scratch, "scan")
        if not sys.argv[1:]:
            rng = np.random.default_rng(0)
            volume, _ = scan_volume(rng, random_patient(rng), voxel_mm=0.25, field_mm=(80, 100, 100))
            write_dicom(volume, folder, seed=0)
        voxels = with_simpleitk(folder)
        require(np.array_equal(voxels.sum(0), read_volume(folder).voxels.sum(0)), "the voxels")
        raydent.locate_implants(folder)
        read, ours = median_seconds(
            [partial(each, folder) for each in (with_simpleitk, raydent.locate_implants)], rounds=3
        )
        row(
            f"CBCT of {'x'.join(map(str, voxels.shape))}, files to sites",
            read,
            ours,
            "s",
            "the baseline only reads it",
        )


if __name__ == "__main__":
    main()
