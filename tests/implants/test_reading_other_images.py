import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk
from PIL.ExifTags import IFD, Base

from raydent.archive.listing import File
from raydent.archive.options import ReadOptions
from raydent.archive.sources import Source
from raydent.archive.staging import Staged
from raydent.errors import Reason
from raydent.implants.modality import CBCT
from tests.implants.dicom_files import save, slices
from tests.implants.volume_checks import itk_image, refusal

ROWS, COLUMNS = np.mgrid[:96, :96]
RADIUS = np.hypot(ROWS - 48, COLUMNS - 48)
NOISE = np.random.default_rng(0).normal(0, 6, (9, 96, 96))
# A saturated ring in soft tissue, with black air around it.
GREYS = (
    np.where(RADIUS < 44, 60 + 400 * np.exp(-((RADIUS - 25) ** 2) / 40) + NOISE, 0)
    .clip(0, 255)
    .astype(np.uint8)
)
MANY_LABELS = np.stack([ROWS // 12 * 8 + COLUMNS // 12] * 9).astype(np.uint8)
MASK = np.zeros_like(GREYS)
MASK[1] = 255 * (RADIUS < 5)


def opened(kind, paths, spacing_mm=(0.3,)):
    """Read files as the commands do."""
    files = tuple(File(path.name, 1, "") for path in paths)
    source = Source("a", kind, files, options=ReadOptions(spacing_mm=spacing_mm))
    (scan,) = CBCT.open(source, Staged(paths, None), None).scans
    return scan.read().content.volume


def saved(kind, voxels, folder):
    if kind == "dicom":
        return save(slices(voxels), folder)
    if kind == "volume":
        sitk.WriteImage(itk_image(voxels), folder / "a.nii.gz")
    else:
        for index, pixels in enumerate(voxels):
            PIL.Image.fromarray(pixels).save(folder / f"{index}.png")
    return sorted(folder.iterdir())


@pytest.mark.parametrize("kind", CBCT.formats)
@pytest.mark.parametrize(
    "labels", [MANY_LABELS, MASK, (NOISE > 0).astype(np.uint8)], ids=["many", "one slice", "scattered"]
)
def test_a_label_map_is_not_cbct(tmp_path, kind, labels):
    assert "a label map" in refusal(Reason.NOT_CBCT, opened, kind, saved(kind, labels, tmp_path))


def test_a_label_map_is_not_asked_for_its_spacing(tmp_path):
    refusal(Reason.NOT_CBCT, opened, "pictures", saved("pictures", MANY_LABELS, tmp_path), None)
    sitk.WriteImage(sitk.GetImageFromArray(MANY_LABELS.astype(np.float32)), tmp_path / "a.nrrd")
    refusal(Reason.NOT_CBCT, opened, "volume", [tmp_path / "a.nrrd"], None)


@pytest.mark.parametrize("kind", CBCT.formats)
def test_a_scan_of_8_bits_is_no_label_map(tmp_path, kind):
    np.testing.assert_array_equal(opened(kind, saved(kind, GREYS, tmp_path)).voxels, GREYS)


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_a_slice_with_a_viewers_coloured_lines_is_read(tmp_path, name):
    colours = np.stack([GREYS[0]] * 3, axis=-1)
    colours[48] = (255, 0, 0)
    PIL.Image.fromarray(colours).save(tmp_path / name)
    assert opened("pictures", [tmp_path / name]).voxels.shape == (1, 96, 96)


@pytest.mark.parametrize("spacing_mm", [(0.3,), None])
@pytest.mark.parametrize(("name", "mode"), [("a.jpg", "RGB"), ("a.png", "RGBA"), ("a.png", "P")])
def test_a_picture_in_colour_is_not_cbct(tmp_path, name, mode, spacing_mm):
    skin = (GREYS[0][..., None] * (1, 0.7, 0.6)).astype(np.uint8)
    PIL.Image.fromarray(skin).convert(mode).save(tmp_path / name)
    assert "in colour" in refusal(Reason.NOT_CBCT, opened, "pictures", [tmp_path / name], spacing_mm)


def test_a_grey_photograph_is_known_by_its_camera_or_its_size(tmp_path):
    path = tmp_path / "a.jpg"
    exif = PIL.Image.Exif()
    exif[IFD.Exif] = {Base.FNumber: 22}
    PIL.Image.fromarray(GREYS[0]).save(path, exif=exif)
    assert "a photograph" in refusal(Reason.NOT_CBCT, opened, "pictures", [path])
    PIL.Image.fromarray(GREYS[0]).resize((3000, 200)).save(path)
    assert "900 mm across" in refusal(Reason.NOT_CBCT, opened, "pictures", [path])
