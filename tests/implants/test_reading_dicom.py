import os
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag

from raydent.errors import Reason, ScanError
from raydent.implants.reading import read_volume, write_dicom
from raydent.implants.reading.geometry import fit_stack
from raydent.implants.volume import Volume
from tests.implants.dicom_files import MATRIX, VOXELS, encoded, enhanced, multi_frame, placed, save, slices
from tests.implants.volume_checks import assert_volume, itk_matrix, refusal

LOSSLESS = [
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.DeflatedExplicitVRLittleEndian,
    uid.RLELossless,
    uid.JPEGLosslessSV1,
    uid.JPEG2000Lossless,
]
UNSIGNED = (VOXELS + 1000).astype(np.uint16)


@pytest.fixture
def read(tmp_path):
    def save_and_read(datasets, **options):
        save(datasets, tmp_path / "Zähne 牙")
        return read_volume(tmp_path / "Zähne 牙", **options)

    return save_and_read


@pytest.mark.parametrize("voxels", [VOXELS, UNSIGNED], ids=["signed", "unsigned"])
@pytest.mark.parametrize("syntax", LOSSLESS, ids=lambda syntax: syntax.keyword)
def test_every_lossless_syntax_gives_the_stored_values(read, syntax, voxels):
    assert_volume(read(encoded(slices(voxels, RescaleSlope=1, RescaleIntercept=-1000), syntax)), voxels)


@pytest.mark.parametrize("syntax", [uid.RLELossless, uid.JPEGLosslessSV1, uid.JPEG2000Lossless])
def test_compressed_8_bit_slices(read, syntax):
    voxels = VOXELS.astype(np.uint8)
    assert_volume(read(encoded(slices(voxels), syntax)), voxels)


def test_baseline_jpeg(read):
    voxels = VOXELS.astype(np.uint8)
    volume = read(encoded(slices(voxels), uid.JPEGBaseline8Bit))
    assert volume.voxels.dtype == np.uint8
    np.testing.assert_allclose(volume.voxels, voxels.astype(int), atol=2)


@pytest.mark.parametrize("numbers", [None, 1], ids=["absent", "all-alike"])
def test_slices_are_sorted_by_position_alone(read, numbers):
    datasets = slices(InstanceNumber=numbers)
    assert_volume(read([datasets[index] for index in (4, 0, 8, 2, 7, 1, 3, 6, 5)]))


@pytest.mark.parametrize("turn_deg", [(90, 0, 0), (90, 0, 90), (180, 0, 0)])
def test_other_planes(read, turn_deg):
    matrix = placed(turn_deg=turn_deg)
    assert_volume(read(slices(matrix=matrix)[::-1]), matrix=matrix)


def test_a_tilted_gantry_gives_a_sheared_grid(read):
    matrix = placed(turn_deg=(15, 0, 0))
    matrix[:3, 2] = (0, 0, 0.4)
    assert_volume(read(slices(matrix=matrix)), matrix=matrix)


def test_rounded_positions_do_not_add_up(read):
    matrix = placed(spacing=(0.125, 0.125, 0.125), turn_deg=(0, 0, 0))
    voxels = np.tile(VOXELS[:, :4, :4], (10, 1, 1))
    datasets = slices(voxels, matrix)
    for dataset in datasets:
        dataset.ImagePositionPatient = [f"{value:.2f}" for value in dataset.ImagePositionPatient]
    volume = read(datasets[:30] + datasets[46:])
    assert len(volume.voxels) == 90
    np.testing.assert_allclose(volume.index_to_patient, matrix, atol=1e-4)


@pytest.mark.parametrize("lost", [[], [7, 30, 31, 32]], ids=["whole", "holes"])
@pytest.mark.parametrize("turn_deg", [(0, 0, 0), (7, -4, 11)], ids=["axial", "oblique"])
@pytest.mark.parametrize("step_mm", [0.15, 0.16, 0.2, 0.25, 0.33])
def test_positions_rounded_to_a_tenth_of_a_millimetre(step_mm, turn_deg, lost):
    matrix = placed(spacing=(1, 1, step_mm), turn_deg=turn_deg)
    slots = np.delete(np.arange(60), lost)
    positions = (matrix[:3, 3] + slots[:, None] * matrix[:3, 2]).round(1)
    stack = fit_stack(positions, matrix[:3, 2] / step_mm, "a series")
    assert stack.slots.tolist() == slots.tolist()
    np.testing.assert_allclose(stack.step_mm, matrix[:3, 2], atol=1e-3)
    np.testing.assert_allclose(stack.origin_mm, matrix[:3, 3], atol=0.06)


def test_rounding_explains_neither_true_holes_nor_a_change_of_step():
    slots = np.delete(np.arange(60), [3, 5, 9, 12, 50])
    normal = np.array([0, 0, 1])
    assert fit_stack(np.outer(slots * 0.1, normal), normal, "a").slots.tolist() == slots.tolist()
    heights = np.cumsum([0.2] * 30 + [0.3] * 30)
    assert "unevenly" in refusal(Reason.BAD_GEOMETRY, fit_stack, np.outer(heights, normal), normal, "a")


@pytest.mark.parametrize(
    "syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.JPEGLosslessSV1]
)
def test_enhanced_multi_frame(read, syntax):
    datasets = encoded(slices(), syntax)
    assert_volume(read([enhanced([datasets[index] for index in (8, 7, 6, 5, 0, 1, 2, 3, 4)])]))


def test_older_multi_frame_counts_from_its_first_position(read):
    assert_volume(read([multi_frame(slices(SpacingBetweenSlices=0.4, SliceThickness=1))]))


def test_no_preamble(tmp_path):
    for index, dataset in enumerate(slices()):
        del dataset.file_meta
        dataset.save_as(tmp_path / str(index), implicit_vr=True)
    assert_volume(read_volume(tmp_path))


def test_big_endian_with_no_preamble(tmp_path):
    for index, dataset in enumerate(encoded(slices(), uid.ExplicitVRBigEndian)):
        del dataset.file_meta
        dataset.save_as(tmp_path / str(index), implicit_vr=False, little_endian=False)
    assert_volume(read_volume(tmp_path))


def overwrite(paths, keyword, vr, value):
    """Put bytes in a tag that pydicom would refuse to write."""
    for path in paths:
        dataset = pydicom.dcmread(path)
        dataset[keyword] = RawDataElement(Tag(keyword), vr, len(value), value, 0, False, True)
        dataset.save_as(path)


@pytest.mark.parametrize(
    ("keyword", "vr", "value"),
    [
        ("SliceThickness", "DS", b"n/a "),
        ("SliceThickness", "DS", b"0.4 " * 99),
        ("SpacingBetweenSlices", "DS", b"0.4\\0.4 "),
        ("InstanceNumber", "IS", b"IM_1"),
        ("RescaleIntercept", "DS", b"NaN "),
        ("HighBit", "UL", b"\x0f\x00"),
        ("BitsStored", "US", b"\x20\x00"),
        ("ImageType", "US", b"\x01\x00"),
        ("FrameOfReferenceUID", "FD", b"1.22"),
        ("KVP", "ZZ", b"90"),
    ],
    ids=lambda part: part if isinstance(part, str) else "",
)
def test_a_malformed_tag_that_is_not_needed(tmp_path, keyword, vr, value):
    overwrite(save(slices(), tmp_path), keyword, vr, value)
    assert_volume(read_volume(tmp_path))


def test_a_malformed_tag_that_is_needed_is_named(tmp_path):
    paths = save(slices(RescaleIntercept=-1000), tmp_path)
    overwrite(paths[3:4], "RescaleIntercept", "DS", b"HU")
    assert "RescaleIntercept" in refusal(Reason.UNREADABLE, read_volume, tmp_path)
    overwrite(paths, "ImagePositionPatient", "DS", b"1\\2 ")
    assert "malformed ImagePositionPatient" in refusal(Reason.UNREADABLE, read_volume, tmp_path)


def test_one_pixel_spacing_stands_for_both(read):
    matrix = placed(spacing=(0.3, 0.3, 0.4))
    assert_volume(read(slices(matrix=matrix, PixelSpacing=0.3)), matrix=matrix)


def test_a_segmentation_of_one_bit_is_not_called_damaged(read):
    dataset = multi_frame(slices(Modality="SEG", BitsAllocated=1, BitsStored=1, HighBit=0))
    dataset.PixelData = np.packbits(VOXELS > 0).tobytes()
    assert "a segmentation" in refusal(Reason.NOT_CBCT, read, [dataset])
    dataset.Modality = "CT"
    assert "1-bit pixels" in refusal(Reason.UNREADABLE, read, [dataset])


@pytest.mark.parametrize(
    ("syntax", "words"), [(uid.MPEG4HP41, "MPEG-4"), ("1.2.826.0.1.3680043.9.9", "a private transfer syntax")]
)
def test_a_transfer_syntax_that_is_not_read_is_named(tmp_path, syntax, words):
    for path in save(encoded(slices(), uid.RLELossless), tmp_path):
        written = f"{uid.RLELossless}\0".encode()
        path.write_bytes(path.read_bytes().replace(b"\x14\0" + written, b"\x18\0" + f"{syntax}\0".encode()))
    assert words in refusal(Reason.UNREADABLE, read_volume, tmp_path)


def test_decimal_commas(tmp_path):
    for path in save(slices(), tmp_path):
        path.write_bytes(path.read_bytes().replace(b"0.25000000\\0.30000000", b"0,25000000\\0,30000000"))
    assert_volume(read_volume(tmp_path))


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.JPEGLosslessSV1])
@pytest.mark.parametrize("tags", [{"PhotometricInterpretation": "MONOCHROME1"}, {"RescaleSlope": -1}])
def test_denser_is_brighter(read, syntax, tags):
    voxels = read(encoded(slices(4095 - UNSIGNED, **tags), syntax)).voxels
    assert voxels.dtype == np.uint16
    assert np.ptp(voxels.astype(int) - UNSIGNED) == 0


def test_the_sign_of_12_bit_pixels(read):
    voxels = VOXELS // 2
    assert_volume(read(slices(voxels & 0x0FFF, BitsStored=12, HighBit=11)), voxels)


@pytest.mark.parametrize("voxels", [VOXELS // 2, UNSIGNED], ids=["signed", "unsigned"])
@pytest.mark.parametrize("syntax", LOSSLESS, ids=lambda syntax: syntax.keyword)
def test_12_bit_values_at_the_top_of_16_bits(read, syntax, voxels):
    overlay = 0b0101
    datasets = encoded(slices(voxels << 4 | overlay), syntax)
    for dataset in datasets:
        dataset.BitsStored = 12
        assert dataset.HighBit == 15
    assert_volume(read(datasets), voxels)


@pytest.mark.parametrize("voxels", [VOXELS // 2, UNSIGNED], ids=["signed", "unsigned"])
def test_spare_bits_on_both_sides_of_the_value(read, voxels):
    cells = (voxels & 0x0FFF) << 2 | 0b0100_0000_0000_0011
    assert_volume(read(slices(cells, BitsStored=12, HighBit=13)), voxels)


def test_a_jpeg_that_dropped_the_low_bits_is_not_shifted_again(read):
    voxels = VOXELS.astype(np.uint8)
    datasets = encoded(slices(voxels), uid.JPEGLosslessSV1)
    for dataset in datasets:
        # Lossless JPEG of 8 bits, which the header places in the top half of 16.
        dataset.BitsAllocated = 16
        dataset.HighBit = 15
    assert_volume(read(datasets), voxels.astype(np.uint16))


@pytest.mark.parametrize("high_bit", [None, 0, 16])
def test_an_impossible_high_bit_is_ignored(read, high_bit):
    assert_volume(read(slices(UNSIGNED, BitsStored=12, HighBit=high_bit)), UNSIGNED)


@pytest.mark.parametrize("syntax", [uid.JPEGBaseline8Bit, uid.JPEGLosslessSV1, uid.JPEG2000Lossless])
def test_a_frame_of_another_shape_than_its_header_is_refused(read, syntax):
    datasets = encoded(slices(VOXELS.astype(np.uint8)), syntax)
    for dataset in datasets:
        dataset.Rows, dataset.Columns = dataset.Columns, dataset.Rows
    assert "IM000 is damaged" in refusal(Reason.UNREADABLE, read, datasets)


@pytest.mark.parametrize("pack", [list, lambda datasets: [enhanced(datasets)]], ids=["files", "enhanced"])
def test_each_slice_has_its_own_rescale(read, pack):
    slopes, intercepts = np.arange(1, 10) / 2, np.arange(9) * -100
    datasets = slices(UNSIGNED)
    for dataset, slope, intercept in zip(datasets, slopes, intercepts, strict=True):
        dataset.RescaleSlope, dataset.RescaleIntercept = float(slope), float(intercept)
    expected = UNSIGNED * slopes[:, None, None] + intercepts[:, None, None]
    assert_volume(read(pack(datasets)), expected.astype(np.float32))


def interpolated(*lost):
    voxels = VOXELS.copy()
    voxels[list(lost)] = np.rint(np.linspace(VOXELS[lost[0] - 1], VOXELS[lost[-1] + 1], len(lost) + 2)[1:-1])
    return voxels


def test_missing_slices_shift_nothing(read):
    datasets = slices()
    assert_volume(read(datasets[:3] + datasets[5:]), interpolated(3, 4), flags=("missing_slices",))


def test_a_duplicate_shifts_nothing(read):
    assert_volume(read(slices() + slices()[2:7]), flags=("duplicate_slices",))


def test_a_blank_slice_is_filled_and_padding_is_kept(read):
    voxels, expected = VOXELS.copy(), interpolated(4)
    voxels[[0, 4]] = expected[0] = 0
    assert_volume(read(slices(voxels)), expected, flags=("blank_slices",))


@pytest.mark.parametrize(
    ("datasets", "cause"),
    [
        (slices() + slices(VOXELS[::-1])[:1], "two different slices"),
        (slices(ImagePositionPatient=[0, 0, 0]), "two different slices"),
        (slices()[:5] + slices(matrix=placed(spacing=(0.3, 0.25, 0.43)))[5:], "unevenly"),
        (slices() + slices(matrix=placed(spacing=(0.3, 0.25, 4.0)))[2:3], "11 slices in a row (4.4 mm)"),
        (slices()[:5] + slices(PixelSpacing=[0.2, 0.2])[5:], "differ in pixel spacing"),
        (slices(ImageOrientationPatient=[1, 0, 0, 1, 0, 0]), "perpendicular"),
        (slices(PixelSpacing=[0.0003, 0.0003]), "0.0003 x 0.0003"),
        (slices(ImagePositionPatient=None, InstanceNumber=None), "position"),
    ],
)
def test_impossible_geometry_is_refused(read, datasets, cause):
    assert cause in refusal(Reason.BAD_GEOMETRY, read, datasets)


def test_a_lone_slice(read):
    volume = read(slices()[3:4])
    np.testing.assert_array_equal(volume.voxels, VOXELS[3:4])
    np.testing.assert_allclose(volume.index_to_patient @ (7, 5, 0, 1), MATRIX @ (7, 5, 3, 1), atol=1e-5)


def test_pixel_spacing_is_never_assumed(read):
    assert "--spacing" in refusal(Reason.NO_SPACING, read, slices(PixelSpacing=None))
    assert_volume(read(slices(PixelSpacing=[0, 0]), spacing_mm=(0.3, 0.25, 9)))


def test_a_recorded_spacing_wins(read):
    assert_volume(read(slices(), spacing_mm=(0.1,)))


def test_slices_without_positions_go_by_instance_number(read):
    datasets = slices(ImagePositionPatient=None, ImageOrientationPatient=None)
    datasets = (datasets[:4] + datasets[5:])[::-1]
    assert "--spacing" in refusal(Reason.NO_SPACING, read, datasets)
    assert_volume(
        read(datasets, spacing_mm=(0.5,)),
        interpolated(4),
        np.diag([0.3, 0.25, 0.5, 1]),
        flags=("missing_slices", "assumed_orientation"),
    )


def test_an_mr_says_what_it_is(read):
    assert "an MR scan" in refusal(Reason.NOT_CBCT, read, slices(Modality="MR"))


def test_too_many_voxels_are_refused_from_the_headers(read):
    datasets = slices(np.tile(VOXELS[:1, :2, :2], (60, 1, 1)), Rows=8000, Columns=8000)
    assert "8000 x 8000 x 60" in refusal(Reason.TOO_LARGE, read, datasets)


def test_a_truncated_slice_is_named(tmp_path):
    path = save(slices(), tmp_path)[4]
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ScanError, match=r"^IM004 is cut short"):
        read_volume(tmp_path)


def read_with_itk(folder):
    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))


@pytest.mark.parametrize("voxels", [VOXELS, UNSIGNED + 40_000, VOXELS + np.float32(0.3)])
def test_itk_reads_what_is_written(tmp_path, voxels):
    write_dicom(Volume(voxels, MATRIX), tmp_path, seed=1)
    image = read_with_itk(tmp_path)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(image), np.rint(voxels))
    np.testing.assert_allclose(itk_matrix(image), MATRIX, atol=1e-5)


def test_the_seed_alone_decides_the_uids(tmp_path):
    for folder, seed in [("a", 1), ("b", 1), ("c", 2)]:
        write_dicom(Volume(VOXELS, MATRIX), tmp_path / folder, seed=seed)
    assert (tmp_path / "a/0003.dcm").read_bytes() == (tmp_path / "b/0003.dcm").read_bytes()
    headers = [pydicom.dcmread(path) for path in tmp_path.glob("[ac]/*")]
    assert len({header.SOPInstanceUID for header in headers}) == 2 * len(VOXELS)
    assert len({header.SeriesInstanceUID for header in headers}) == 2


@pytest.mark.skipif("RAYDENT_TEST_DATA" not in os.environ, reason="needs real scans")
@pytest.mark.parametrize(("scan", "intercept"), [("volume", 0), ("slices/p3_lower", -1024)])
def test_real_scans_read_as_in_itk(scan, intercept):
    folder = Path(os.environ["RAYDENT_TEST_DATA"], "cbct", scan)
    volume, image = read_volume(folder), read_with_itk(folder)
    assert np.array_equal(volume.voxels, sitk.GetArrayViewFromImage(image) - intercept)
    corner = (*(side - 1 for side in image.GetSize()), 1)
    np.testing.assert_allclose(volume.index_to_patient @ corner, itk_matrix(image) @ corner, atol=1e-4)
