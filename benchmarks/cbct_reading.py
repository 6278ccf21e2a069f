"""Reading a CBCT from its files, beside SimpleITK on the same core: python -m benchmarks.cbct_reading"""

import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from pydicom import uid
from scipy import ndimage

from raydent.implants.reading import read_volume
from tests.implants.dicom_files import encoded, save, slices
from tests.implants.volume_checks import itk_image

SHAPE = (100, 600, 600)
REPEATS = 3


def write_scans(root: Path) -> Iterator[tuple[str, Path]]:
    """Smooth shapes under noise, which compress about as a scan does."""
    rng = np.random.default_rng(0)
    shapes = ndimage.zoom(rng.uniform(0, 3000, (12, 12)), SHAPE[1] / 12, order=1)
    voxels = shapes.astype(np.int16) + rng.integers(60, size=SHAPE, dtype=np.int16)
    for syntax in (
        uid.ExplicitVRLittleEndian,
        uid.JPEGBaseline8Bit,
        uid.JPEGLosslessSV1,
        uid.JPEG2000Lossless,
    ):
        stored = (voxels // 12).astype(np.uint8) if syntax == uid.JPEGBaseline8Bit else voxels
        save(encoded(slices(stored), syntax), root / syntax.keyword)
        yield f"DICOM, {syntax.keyword}", root / syntax.keyword
    for name, compressed in [
        ("plain.nii", False),
        ("zipped.nii.gz", True),
        ("plain.nrrd", False),
        ("zipped.nrrd", True),
    ]:
        sitk.WriteImage(itk_image(voxels), root / name, useCompression=compressed)
        yield name, root / name


def with_simpleitk(path: Path) -> np.ndarray:
    files = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(path)) if path.is_dir() else path
    return sitk.GetArrayFromImage(sitk.ReadImage(files))


def with_raydent(path: Path) -> np.ndarray:
    return read_volume(path).voxels


def processor_seconds(read: Callable[[], np.ndarray]) -> tuple[float, np.ndarray]:
    times = []
    for _ in range(REPEATS):
        start = time.process_time()
        voxels = read()
        times.append(time.process_time() - start)
    return min(times), voxels


def main() -> None:
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    print("| Format | SimpleITK, s | raydent, s |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as root:
        for name, path in write_scans(Path(root)):
            theirs, expected = processor_seconds(partial(with_simpleitk, path))
            ours, voxels = processor_seconds(partial(with_raydent, path))
            if not np.array_equal(voxels, expected):
                raise SystemExit(f"the readers disagree on {name}")
            print(f"| {name} | {theirs:.2f} | {ours:.2f} |", flush=True)


if __name__ == "__main__":
    main()
