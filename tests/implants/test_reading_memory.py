"""Small files that claim gigabytes are refused before the memory is taken."""

import gzip
import json
import struct
import subprocess
import sys
import zlib
from functools import cache, partial

import nibabel
import numpy as np
import PIL.Image
import pytest
from pydicom import encaps, uid

from tests.implants.dicom_files import VOXELS, encoded, first_frame, multi_frame, placed, save, slices

SIDE = 1400
MAX_GROWTH_MB = 150
# Enough to pass for the compressed form of SIDE**3 bytes, if only the file's size were checked.
NOISE = np.random.default_rng(0).bytes(3 * 2**20)

# Linux keeps a process's peak memory as VmHWM, and starts it afresh when 5 is written to clear_refs.
CHILD = """
import json, re, sys
from pathlib import Path
from raydent.errors import ScanError
from raydent.implants.reading import read_volume

def peak_mb():
    return int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) / 1024

outcomes = {}
for folder in Path(sys.argv[1]).iterdir():
    Path("/proc/self/clear_refs").write_text("5")
    before = peak_mb()
    try:
        read_volume(folder, spacing_mm=(0.2,))
        reason = None
    except ScanError as error:
        reason = error.reason
    outcomes[folder.name] = (reason, peak_mb() - before)
print(json.dumps(outcomes))
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")


@cache
def zipped_zeros():
    """600 MB, as gzip members of 10 MB."""
    return gzip.compress(bytes(10**7)) * 60


def nrrd(fields, data, folder, side=SIDE):
    header = f"NRRD0004\ntype: uchar\ndimension: 3\nsizes: {side} {side} {side}\n{fields}\n\n"
    if "data file" in fields:
        (folder / "a.nhdr").write_text(header)
        (folder / "a.raw").write_bytes(data)
    else:
        (folder / "a.nrrd").write_bytes(header.encode() + data)


def metaimage(fields, data, folder):
    header = f"NDims = 3\nDimSize = {SIDE} {SIDE} {SIDE}\nElementType = MET_UCHAR\n{fields}\n"
    (folder / "a.mha").write_bytes(f"{header}ElementDataFile = LOCAL\n".encode() + data)


def nifti_header():
    header = nibabel.Nifti1Header()
    header.set_data_shape((SIDE,) * 3)
    header.set_data_dtype(np.uint8)
    return header.binaryblock + bytes(4)


def dicom_with_false_header(syntax, folder):
    (dataset,) = encoded(slices(VOXELS[:1].astype(np.uint8), SpacingBetweenSlices=0.2), syntax)
    dataset.Rows = dataset.Columns = dataset.NumberOfFrames = SIDE
    save([dataset], folder)


def dicom_with_false_frames(syntax, folder):
    """The header is modest, and each frame's own header claims 30,000 pixels a side."""
    datasets = encoded(slices(VOXELS.astype(np.uint8)), syntax)
    _, rows, columns = VOXELS.shape
    layout, size = (">II", (columns, rows)) if syntax == uid.JPEG2000Lossless else (">HH", (rows, columns))
    for dataset in datasets:
        frame = first_frame(dataset).replace(struct.pack(layout, *size), struct.pack(layout, 30_000, 30_000))
        assert frame != first_frame(dataset)
        dataset.PixelData = encaps.encapsulate([frame])
    save(datasets, folder)


def dicom_of_blank_frames(folder):
    """Every frame is sound, and takes about 200 bytes."""
    blank = np.zeros((1, SIDE, SIDE), np.uint8)
    save([multi_frame(encoded(slices(blank, SpacingBetweenSlices=0.2), uid.JPEG2000Lossless) * 300)], folder)


def dicom_of_holes(folder):
    """Six blank slices, with 250 missing between some, which would be filled in."""
    datasets = encoded(slices(np.zeros((6, SIDE, SIDE), np.uint8)), uid.JPEG2000Lossless)
    for dataset, slot in zip(datasets, (0, 1, 2, 3, 250, 500), strict=True):
        position = placed(spacing=(1, 1, 0.011)) @ (0, 0, slot, 1)
        dataset.ImagePositionPatient = [f"{value:.8f}" for value in position[:3]]
    save(datasets, folder)


def deflated_dicom(folder):
    (path,) = save(encoded(slices(VOXELS[:1]), uid.DeflatedExplicitVRLittleEndian), folder)
    content = path.read_bytes()
    (file_meta_bytes,) = struct.unpack_from("<I", content, 140)
    packer = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    # After a full flush, a block can be repeated.
    block = packer.compress(bytes(10**7)) + packer.flush(zlib.Z_FULL_FLUSH)
    path.write_bytes(content[: 144 + file_meta_bytes] + block * 60 + packer.flush())


def blank_pictures(folder):
    PIL.Image.new("L", (SIDE, SIDE)).save(folder / "0.png")
    for index in range(1, 300):
        (folder / f"{index}.png").hardlink_to(folder / "0.png")


# Each writes one scan into a folder.
CUT_SHORT = {
    "nrrd": partial(nrrd, "encoding: raw", b"0"),
    "nrrd-detached": partial(nrrd, "encoding: raw\ndata file: a.raw", b"0"),
    "nrrd-text": partial(nrrd, "encoding: ascii", b"0 1"),
    "nrrd-bzip2": partial(nrrd, "encoding: bzip2", b"BZh"),
    "nrrd-gzip": partial(nrrd, "encoding: gzip", gzip.compress(b"0")),
    "nrrd-gzip-noise": partial(nrrd, "encoding: gzip", gzip.compress(NOISE, 1)),
    "nrrd-gzip-surplus": lambda folder: nrrd("encoding: gzip\nbyte skip: -1", zipped_zeros(), folder, side=9),
    "mha": partial(metaimage, "BinaryData = True", b"0"),
    "mha-text": partial(metaimage, "BinaryData = False", b"0 1"),
    "mha-zlib": partial(metaimage, "CompressedData = True", zlib.compress(NOISE, 1)),
    "nii": lambda folder: (folder / "a.nii").write_bytes(nifti_header()),
    "nii-gzip": lambda folder: (folder / "a.nii.gz").write_bytes(
        gzip.compress(nifti_header()) + zipped_zeros()
    ),
    "dicom": partial(dicom_with_false_header, uid.ExplicitVRLittleEndian),
    "dicom-jpeg-frames": partial(dicom_with_false_frames, uid.JPEGBaseline8Bit),
    "dicom-jpeg-lossless-frames": partial(dicom_with_false_frames, uid.JPEGLosslessSV1),
    "dicom-jpeg-2000-frames": partial(dicom_with_false_frames, uid.JPEG2000Lossless),
}
TOO_LARGE = {
    "dicom-rle": partial(dicom_with_false_header, uid.RLELossless),
    "dicom-jpeg-lossless": partial(dicom_with_false_header, uid.JPEGLosslessSV1),
    "dicom-blank-frames": dicom_of_blank_frames,
    "dicom-holes": dicom_of_holes,
    "dicom-deflated": deflated_dicom,
    "png": blank_pictures,
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    root = tmp_path_factory.mktemp("claims")
    for name, write in (CUT_SHORT | TOO_LARGE).items():
        (root / name).mkdir()
        write(root / name)
    return json.loads(subprocess.check_output([sys.executable, "-c", CHILD, root], timeout=300))


@pytest.mark.parametrize("name", CUT_SHORT | TOO_LARGE)
def test_a_small_file_that_claims_gigabytes_takes_little_memory(outcomes, name):
    reason, growth_mb = outcomes[name]
    assert growth_mb < MAX_GROWTH_MB
    assert reason == ("too_large" if name in TOO_LARGE else "unreadable")
