import gzip
import os
import re

import nibabel
import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk

from raydent.errors import Reason, UsageError
from raydent.implants import modality
from raydent.implants.reading import compression, read_pictures, read_volume, read_volume_file
from tests.implants.dicom_files import MATRIX, VOXELS
from tests.implants.volume_checks import assert_volume, itk_image, refusal

RAS = np.diag([-1, -1, 1, 1]) @ MATRIX
BYTES = VOXELS.astype(np.uint8)

VOLUME_SUFFIXES = sorted(f".{suffix}" for suffix in modality.VOLUME_SUFFIXES)


def write(path, image=None, compressed=False):
    sitk.WriteImage(itk_image() if image is None else image, path, useCompression=compressed)
    return path


def edit(path, pattern, replacement):
    content, count = re.subn(pattern, replacement, path.read_bytes(), count=1)
    assert count == 1
    path.write_bytes(content)
    return path


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("suffix", VOLUME_SUFFIXES)
def test_every_format_in_any_letter_case_and_script(tmp_path, suffix, compressed):
    (tmp_path / "Zähne 牙").mkdir()
    path = write(tmp_path / "Zähne 牙" / f"scan é{suffix}", compressed=compressed)
    path = path.rename(path.with_name(f"牙{suffix.title()}"))
    assert_volume(read_volume_file(path, spacing_mm=(0.1,)))
    assert_volume(read_volume(path.parent))


@pytest.mark.parametrize("suffix", VOLUME_SUFFIXES)
def test_a_path_that_is_not_utf8(tmp_path, suffix):
    (tmp_path / "plain").mkdir()
    write(tmp_path / "plain" / f"scan{suffix}")
    assert_volume(read_volume((tmp_path / "plain").rename(tmp_path / os.fsdecode(b"Z\xe4hne"))))


@pytest.mark.parametrize("orientation", ["RAS", "LAS", "PIR", "SLA"])
@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
def test_a_voxel_keeps_its_place_in_any_storage_order(tmp_path, suffix, orientation):
    voxels = VOXELS.copy()
    voxels[2, 30, 7] = 9999
    volume = read_volume(write(tmp_path / f"a{suffix}", sitk.DICOMOrient(itk_image(voxels), orientation)))
    (index,) = np.argwhere(volume.voxels == 9999)
    np.testing.assert_allclose(volume.index_to_patient @ (*index[::-1], 1), MATRIX @ (7, 30, 2, 1), atol=1e-4)


def test_nrrd_in_ras_space(tmp_path):
    vectors = [f"({x},{y},{z})" for x, y, z in RAS[:3].T]
    header = (
        "NRRD0004\ntype: short\ndimension: 3\nspace: right-anterior-superior\nsizes: 36 40 9\n"
        f"space directions: {' '.join(vectors[:3])}\nspace origin: {vectors[3]}\n"
        "endian: big\nencoding: raw\n\n"
    )
    (tmp_path / "a.nrrd").write_bytes(header.encode() + VOXELS.astype(">i2").tobytes())
    assert_volume(read_volume(tmp_path / "a.nrrd"))


def test_nifti_2_big_endian_sheared_in_metres_with_a_fourth_dimension(tmp_path):
    shear = np.eye(4)
    shear[1, 2] = 0.2
    header = nibabel.Nifti2Header(endianness=">")
    header.set_data_dtype(np.int16)
    header.set_xyzt_units("meter")
    in_metres = np.diag([1e-3, 1e-3, 1e-3, 1]) @ RAS @ shear
    nibabel.Nifti2Image(VOXELS.T[..., None], in_metres, header).to_filename(tmp_path / "a.nii")
    assert_volume(read_volume(tmp_path / "a.nii"), matrix=MATRIX @ shear)


def test_nifti_with_a_qform_only(tmp_path):
    image = nibabel.Nifti1Image(VOXELS.T, None)
    image.set_qform(RAS, code=1)
    image.to_filename(tmp_path / "a.nii")
    assert_volume(read_volume(tmp_path / "a.nii"))


@pytest.mark.parametrize("suffix", VOLUME_SUFFIXES)
def test_the_spacing_that_writers_make_up_is_not_believed(tmp_path, suffix):
    path = write(tmp_path / f"a{suffix}", sitk.GetImageFromArray(VOXELS))
    assert "--spacing" in refusal(Reason.NO_SPACING, read_volume, path)
    assert_volume(read_volume(path, spacing_mm=(0.2, 0.3, 0.4)), matrix=np.diag([0.2, 0.3, 0.4, 1]))


@pytest.mark.parametrize("name", ["a.mha", "a.nii"])
def test_an_orientation_without_a_spacing(tmp_path, name):
    path = write(tmp_path / name)
    if name == "a.mha":
        edit(path, rb"ElementSpacing.*\n", b"")
    else:
        header = nibabel.Nifti1Header(path.read_bytes()[:348])
        header["pixdim"][1:4] = header["sform_code"] = 0
        path.write_bytes(header.binaryblock + path.read_bytes()[348:])
    assert "--spacing" in refusal(Reason.NO_SPACING, read_volume, path)
    assert_volume(read_volume(path, spacing_mm=(0.3, 0.25, 0.4)))


def test_a_spacing_without_an_orientation(tmp_path):
    path = edit(write(tmp_path / "a.nrrd"), rb"(?s)space:.*?kinds", b"sizes: 36 40 9\nspacings: 2 3 4\nkinds")
    edit(path, rb"space origin.*\n", b"")
    assert_volume(read_volume(path), matrix=np.diag([2, 3, 4, 1]), flags=("assumed_orientation",))


@pytest.mark.parametrize("suffix", [".nii", ".nrrd", ".mha"])
def test_a_two_dimensional_file_is_a_lone_slice(tmp_path, suffix):
    image = sitk.GetImageFromArray(VOXELS[0])
    image.SetSpacing((0.3, 0.25))
    image.SetOrigin((5, 6))
    volume = read_volume(write(tmp_path / f"a{suffix}", image))
    np.testing.assert_array_equal(volume.voxels, VOXELS[:1])
    np.testing.assert_allclose(volume.index_to_patient @ (10, 20, 0, 1), (8, 11, 0, 1), atol=1e-5)


@pytest.mark.parametrize("suffix", [".nii", ".nrrd", ".mha"])
def test_nan_becomes_the_darkest_value(tmp_path, suffix):
    voxels, expected = VOXELS.astype(np.float32), VOXELS.astype(np.float32)
    voxels[3, 4, :2], expected[3, 4, :2] = (np.nan, np.inf), VOXELS.min()
    volume = read_volume(write(tmp_path / f"a{suffix}", itk_image(voxels)))
    assert_volume(volume, expected, flags=("invalid_voxels",))


def test_a_blank_slice_is_flagged_and_left_for_a_mask_needs_it(tmp_path):
    voxels = VOXELS.copy()
    voxels[4] = 0
    assert_volume(read_volume(write(tmp_path / "a.nii", itk_image(voxels))), voxels, flags=("blank_slices",))


@pytest.mark.parametrize("suffix", [".nii", ".nrrd", ".mha"])
def test_colour_and_time_series_are_not_cbct(tmp_path, suffix):
    colour = sitk.GetImageFromArray(np.stack([BYTES] * 3, axis=-1), isVector=True)
    assert f"a{suffix} holds" in refusal(Reason.NOT_CBCT, read_volume, write(tmp_path / f"a{suffix}", colour))
    series = sitk.JoinSeries([itk_image()] * 2)
    assert "9 x 2" in refusal(Reason.NOT_CBCT, read_volume, write(tmp_path / f"b{suffix}", series))


def test_a_nifti_cut_short_before_it_was_zipped(tmp_path):
    (tmp_path / "b.nii.gz").write_bytes(gzip.compress(write(tmp_path / "a.nii").read_bytes()[:-2]))
    assert "cut short" in refusal(Reason.UNREADABLE, read_volume, tmp_path / "b.nii.gz")


@pytest.mark.parametrize("name", ["a.nrrd", "a.mha", "a.nii"])
def test_too_many_voxels_are_refused_from_the_header(tmp_path, name):
    path = write(tmp_path / name)
    if name == "a.nii":
        edit(path, re.escape(np.int16([36, 40, 9]).tobytes()), np.int16([2000] * 3).tobytes())
    else:
        edit(path, b"36 40 9", b"2000 2000 2000")
    assert "2000 x 2000 x 2000" in refusal(Reason.TOO_LARGE, read_volume, path)


def test_too_large_a_file(tmp_path):
    os.truncate(write(tmp_path / "a.nii"), 17 * 2**30)
    assert "18,253,611,008 bytes" in refusal(Reason.TOO_LARGE, read_volume, tmp_path / "a.nii")


@pytest.mark.parametrize("name", ["../a.raw", "{}/a.raw", "LIST\n../a.raw", "a%d.raw 1 9 1", "absent.raw"])
@pytest.mark.parametrize("suffix", [".nhdr", ".mhd"])
def test_a_detached_header_stays_in_its_folder(tmp_path, suffix, name):
    (tmp_path / "inner").mkdir()
    path = write(tmp_path / f"a{suffix}").rename(tmp_path / "inner" / f"a{suffix}")
    edit(path, rb"a\.raw", name.format(tmp_path).encode())
    assert "folder" in refusal(Reason.UNREADABLE, read_volume, path)


@pytest.mark.parametrize(
    ("suffix", "first_line"),
    [(".nhdr", b"data file: {}\n"), (".mhd", b"Comment = x" + b" " * 600 + b"ElementDataFile = {}\n")],
    ids=["nhdr", "mhd"],
)
def test_a_second_data_file_cannot_hide_before_the_first(tmp_path, suffix, first_line):
    path = write(tmp_path / f"a{suffix}")
    line = first_line.replace(b"{}", bytes(tmp_path / "a.raw"))
    edit(path, rb"(?=data file|ElementDataFile)", line)
    assert "one data file" in refusal(Reason.UNREADABLE, read_volume, path)


NRRD_START = "NRRD0004\ntype: short\ndimension: 3\nsizes: 36 40 9\nspacings: 2 3 4\nendian: little\n"
AS_TEXT = " ".join(map(str, VOXELS.flat)).encode()


@pytest.mark.parametrize(
    ("fields", "data"),
    [
        ("encoding: ascii", AS_TEXT),
        ("encoding: hex", VOXELS.tobytes().hex().encode()),
        ("encoding: GZ", gzip.compress(VOXELS[:4].tobytes()) + gzip.compress(VOXELS[4:].tobytes())),
        ("encoding: gzip\nbyte skip: 5", gzip.compress(b"extra" + VOXELS.tobytes())),
        ("encoding: gzip\nline skip: 2", b"two\nlines\n" + gzip.compress(VOXELS.tobytes())),
        ("encoding: raw\nbyte skip: -1", b"extra" + VOXELS.tobytes()),
    ],
    ids=["text", "hex", "two gzip members", "zipped after a skip", "zipped after lines", "at the end"],
)
def test_other_nrrd_encodings(tmp_path, fields, data):
    (tmp_path / "a.nrrd").write_bytes(f"{NRRD_START}{fields}\n\n".encode() + data)
    np.testing.assert_array_equal(read_volume(tmp_path / "a.nrrd").voxels, VOXELS)


def test_an_encoding_that_itk_lacks_is_not_called_damage(tmp_path):
    (tmp_path / "a.nrrd").write_bytes(f"{NRRD_START}encoding: bzip2\n\nBZh".encode())
    message = refusal(Reason.UNREADABLE, read_volume, tmp_path / "a.nrrd")
    assert re.search("bzip2.*save it as raw or gzip", message)


@pytest.mark.parametrize(
    ("name", "line", "mm_per_unit"),
    [
        ("a.nrrd", 'space units: "cm" "cm" "cm"', [10] * 3),
        ("a.nhdr", 'space units: "microns" "µm" "um"', [0.001] * 3),
        ("a.nrrd", 'space units: "m" "mm" "Centimeters"', [1000, 1, 10]),
        ("a.mha", "DistanceUnits = cm", [10] * 3),
    ],
)
def test_units_are_converted(tmp_path, name, line, mm_per_unit):
    matrix = np.diag([0.3, 0.25, 0.4, 1])
    matrix[:3, 3] = (-30, 12, 80)
    path = write(tmp_path / name, itk_image(matrix=matrix / np.array([*mm_per_unit, 1])[:, None]))
    edit(path, rb"(?=space origin|ElementType)", f"{line}\n".encode())
    assert_volume(read_volume(path), matrix=matrix)


def test_the_units_of_bare_spacings(tmp_path):
    def saved(unit):
        header = f'{NRRD_START}units: "{unit}" "{unit}" "{unit}"\nencoding: raw\n\n'
        (tmp_path / "a.nrrd").write_bytes(header.replace("2 3 4", ".02 .03 .04").encode() + VOXELS.tobytes())
        return tmp_path / "a.nrrd"

    np.testing.assert_allclose(read_volume(saved("cm")).index_to_patient, np.diag([0.2, 0.3, 0.4, 1]))
    assert "unit of length" in refusal(Reason.BAD_GEOMETRY, read_volume, saved("furlong"))


def test_a_nifti_with_an_unknown_unit_of_time(tmp_path):
    image = nibabel.Nifti1Image(VOXELS.T, RAS)
    image.header["xyzt_units"] = 2 | 56
    image.to_filename(tmp_path / "a.nii")
    assert_volume(read_volume(tmp_path / "a.nii"))


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
def test_a_mask_is_read_however_well_it_compresses(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(compression, "_HARMLESS_BYTES", 0)
    mask = np.zeros((40, 400, 400), np.int16)
    mask[20, 200, 200] = 1
    path = write(tmp_path / f"a{suffix}", itk_image(mask), compressed=True)
    assert mask.nbytes > compression.plausible_bytes(path.stat().st_size)
    assert_volume(read_volume(path), mask)


def save_pictures(folder, voxels=BYTES, numbers=range(5, 14)):
    for number, pixels in zip(numbers, voxels, strict=True):
        PIL.Image.fromarray(pixels).save(folder / f"scan2_{number}.PNG")
    return sorted(folder.iterdir())


@pytest.mark.parametrize("voxels", [BYTES, VOXELS.astype(np.uint16)], ids=["8-bit", "16-bit"])
@pytest.mark.parametrize("numbers", [range(5, 14), range(0, 45, 5)])
def test_pictures_stack_in_natural_order(tmp_path, voxels, numbers):
    volume = read_pictures(save_pictures(tmp_path, voxels, numbers), spacing_mm=(0.2, 0.3, 0.4))
    assert_volume(volume, voxels, np.diag([0.2, 0.3, 0.4, 1]), flags=("assumed_orientation",))


def test_a_skipped_picture_shifts_nothing(tmp_path):
    save_pictures(tmp_path)
    (tmp_path / "scan2_8.PNG").unlink()
    volume = read_volume(tmp_path, spacing_mm=(0.2,))
    np.testing.assert_array_equal(volume.voxels[4:], BYTES[4:])
    assert "missing_slices" in volume.flags


def test_a_jpeg_saved_in_colour(tmp_path):
    PIL.Image.fromarray(BYTES[0]).convert("RGB").save(tmp_path / "a.jpg", quality=100)
    volume = read_volume(tmp_path / "a.jpg", spacing_mm=(0.2,))
    np.testing.assert_allclose(volume.voxels, BYTES[:1].astype(int), atol=2)


def test_pictures_need_a_spacing_and_one_size(tmp_path):
    files = save_pictures(tmp_path)
    assert "--spacing" in refusal(Reason.NEEDS_SPACING, read_pictures, files, spacing_mm=None)
    with pytest.raises(UsageError, match="1 or 3 positive"):
        read_pictures(files, spacing_mm=(0.2, 0.2))
    PIL.Image.fromarray(BYTES[0].T).save(tmp_path / "scan2_9.PNG")
    assert "scan2_9.PNG differs" in refusal(Reason.BAD_GEOMETRY, read_pictures, files, spacing_mm=(0.2,))
