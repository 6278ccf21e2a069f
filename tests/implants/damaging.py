"""Read damaged copies of each format under a memory cap. Run as a module, so that a crash is seen as one.

Usage: python -m tests.implants.damaging FOLDER COPIES. Prints a JSON count of outcomes by format.
"""

import json
import random
import resource
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import PIL.Image
import SimpleITK as sitk
from pydicom import uid

from raydent.errors import ScanError
from raydent.implants.reading import read_volume
from tests.implants.dicom_files import PATIENT, VOXELS, encoded, enhanced, save, slices
from tests.implants.volume_checks import itk_image

BYTES = VOXELS.astype(np.uint8)


def series(syntax, folder, voxels=VOXELS):
    return save(encoded(slices(voxels[:5]), syntax), folder, "{}.dcm")[2]


def one_file(syntax, folder):
    return save([enhanced(encoded(slices(VOXELS[:3]), syntax))], folder, "{}.dcm")[0]


def volume_file(name, folder, damaged=None, compressed=False):
    image = itk_image()
    image.SetMetaData("descrip", PATIENT)
    sitk.WriteImage(image, folder / name, useCompression=compressed)
    return folder / (damaged or name)


def picture(name, folder):
    PIL.Image.fromarray(BYTES[0]).save(folder / name)
    return folder / name


# Each writes a scan into a folder, and returns the file to damage.
WRITERS = {
    "dicom": partial(series, uid.ExplicitVRLittleEndian),
    "dicom-implicit": partial(series, uid.ImplicitVRLittleEndian),
    "dicom-deflated": partial(series, uid.DeflatedExplicitVRLittleEndian),
    "dicom-rle": partial(series, uid.RLELossless),
    "dicom-jpeg": partial(series, uid.JPEGBaseline8Bit, voxels=BYTES),
    "dicom-jpeg-lossless": partial(series, uid.JPEGLosslessSV1),
    "dicom-jpeg-2000": partial(series, uid.JPEG2000Lossless),
    "dicom-enhanced": partial(one_file, uid.ExplicitVRLittleEndian),
    "dicom-enhanced-jpeg": partial(one_file, uid.JPEGLosslessSV1),
    **{name: partial(volume_file, name) for name in ("a.nii", "a.nii.gz", "a.nrrd", "a.mha")},
    **{name: partial(volume_file, name, compressed=True) for name in ("zipped.nrrd", "zipped.mha")},
    **{name: partial(volume_file, name, damaged="a.raw") for name in ("a.nhdr", "a.mhd")},
    **{name: partial(picture, name) for name in ("a.png", "a.jpg")},
}


def truncated(content, chance):
    return content[: chance.randrange(len(content))]


def corrupted(content, chance):
    """Half of the time in the first kilobyte, where the header is."""
    content = bytearray(content)
    reach = chance.choice([min(1000, len(content)), len(content)])
    for _ in range(chance.choice([1, 3, 20])):
        content[chance.randrange(reach)] = chance.choice([0, 255, chance.randrange(256)])
    return content


def outcome(folder, clean):
    try:
        volume = read_volume(folder, spacing_mm=(0.2,))
    except ScanError as error:
        assert PATIENT[:5] not in error.message
        assert str(folder.parent) not in error.message
        return "refused"
    assert np.isfinite(volume.index_to_patient).all()
    if not np.allclose(volume.index_to_patient, clean.index_to_patient, atol=0.05):
        return "moved"
    if volume.flags != clean.flags:
        return "flagged"
    return "same" if np.array_equal(volume.voxels, clean.voxels) else "changed"


def outcomes(write, folder, copies):
    folder.mkdir()
    path = write(folder)
    content, clean = path.read_bytes(), read_volume(folder, spacing_mm=(0.2,))
    counts = {"truncated": Counter(), "corrupted": Counter()}
    for damage in (truncated, corrupted):
        for seed in range(copies):
            path.write_bytes(damage(content, random.Random(seed)))
            counts[damage.__name__][outcome(folder, clean)] += 1
    return counts


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (4 * 10**9, 4 * 10**9))
    root, copies = Path(sys.argv[1]), int(sys.argv[2])
    print(json.dumps({name: outcomes(write, root / name, copies) for name, write in WRITERS.items()}))
