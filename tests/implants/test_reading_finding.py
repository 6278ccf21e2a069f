import pickle

import numpy as np
import pytest
from pydicom import uid

from raydent.errors import Reason, UsageError
from raydent.implants.reading import find_volumes, read_series, read_volume
from tests.implants.dicom_files import (
    MATRIX,
    VOXELS,
    enhanced,
    multi_frame,
    placed,
    save,
    slices,
    without_pixels,
)
from tests.implants.volume_checks import assert_volume, refusal

CORONAL = placed(turn_deg=(90, 0, 0))
UNPLACED = {"ImagePositionPatient": None, "ImageOrientationPatient": None}
THREESHAPE = b'<HPS version="1.1">\n  <Packed_geometry>'
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n"


def find(folder):
    files = list(folder.iterdir())
    found = find_volumes(files)
    in_volumes = [path for series in found.volumes for path in series.files]
    named = in_volumes + [path for path, _ in found.rejected]
    assert len(set(named)) == len(named) == len(files) - found.ignored
    return found


def test_a_volume_is_found_once_among_what_a_scanner_exports(tmp_path):
    files = save(slices(), tmp_path)
    colour = slices(VOXELS[:1], series="1.9")
    colour[0].set_pixel_data(np.zeros((8, 8, 3), np.uint8), "RGB", 8)
    extras = [
        without_pixels(uid.MediaStorageDirectoryStorage),
        without_pixels(uid.BasicTextSRStorage),
        without_pixels(uid.EncapsulatedPDFStorage),
        without_pixels("1.2.3.99"),
        *slices(VOXELS[:2], series="1.5", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]),
        *slices(VOXELS[:1], CORONAL),
        *slices(VOXELS[:1], CORONAL, series="1.6"),
        *slices(VOXELS[:2], series="1.7", Modality="PX", **UNPLACED),
        *slices(VOXELS[:1], series="1.8", SOPClassUID=uid.SecondaryCaptureImageStorage, **UNPLACED),
        *slices(VOXELS[:1], series="1.10"),
        *colour,
    ]
    save(extras, tmp_path, "extra{}.dcm")
    junk = {"viewer": b"MZ" + bytes(999), "README": b"Insert the disc", "lock": b"", "x.bin": b"\x08\0\0\0?"}
    for name, content in junk.items():
        (tmp_path / name).write_bytes(content)

    found = find(tmp_path)
    assert [series.files for series in found.volumes] == [files]
    assert (found.rejected, found.ignored) == ([], len(extras) + len(junk))
    assert_volume(read_series(pickle.loads(pickle.dumps(found)).volumes[0]))


def test_several_volumes_have_distinct_and_stable_tags(tmp_path):
    save(slices(), tmp_path, "a{}")
    (alone,) = find(tmp_path).volumes
    save(slices(VOXELS[:4], series="1.5"), tmp_path, "b{}")
    save(slices(VOXELS[:6], CORONAL), tmp_path, "c{}")
    volumes = {len(series.files): series for series in find(tmp_path).volumes}
    assert len({series.tag for series in volumes.values()}) == 3
    assert volumes[9].tag == alone.tag
    assert_volume(read_series(volumes[6]), VOXELS[:6], CORONAL)
    with pytest.raises(UsageError, match="3 volumes"):
        read_volume(tmp_path)


def test_slices_that_each_have_a_series_uid_are_one_volume(tmp_path):
    datasets = slices(FrameOfReferenceUID="1.2.9")
    for index, dataset in enumerate(datasets):
        dataset.SeriesInstanceUID = f"1.2.{index}"
    save(datasets, tmp_path)
    assert_volume(read_volume(tmp_path))


def with_uids_of_their_own(datasets):
    for index, dataset in enumerate(datasets):
        dataset.SeriesInstanceUID = dataset.FrameOfReferenceUID = f"1.2.{index}"
    return datasets


def test_slices_that_share_no_uid_are_one_volume_if_they_fill_a_grid(tmp_path):
    save(with_uids_of_their_own(slices()), tmp_path)
    assert_volume(read_volume(tmp_path))
    datasets = with_uids_of_their_own(slices())
    for dataset, height in zip(datasets, [3, 41, 17, 8, 52, 29, 33, 60, 12], strict=True):
        dataset.ImagePositionPatient = [0, 0, height]
    save(datasets, tmp_path)
    assert len(find(tmp_path).volumes) == 9
    save(with_uids_of_their_own(slices(ImagePositionPatient=[0, 0, 0], InstanceNumber=1)), tmp_path)
    assert len(find(tmp_path).volumes) == 9


CAPTURE = {"SOPClassUID": uid.SecondaryCaptureImageStorage, "Modality": "OT", **UNPLACED}


@pytest.mark.parametrize("pack", [list, lambda datasets: [multi_frame(datasets)]], ids=["files", "frames"])
@pytest.mark.parametrize("count", [3, 9])
def test_a_secondary_capture_with_no_positions_is_a_volume(tmp_path, pack, count):
    tags = {"PixelSpacing": None, "NominalScannedPixelSpacing": [0.25, 0.3], "SliceThickness": 0.4}
    save(pack(slices(VOXELS[:count], **CAPTURE, **tags)), tmp_path)
    matrix = np.diag([0.3, 0.25, 0.4, 1])
    assert_volume(read_volume(tmp_path), VOXELS[:count], matrix, flags=("assumed_orientation",))


def test_a_long_series_that_cannot_be_read_says_why(tmp_path):
    datasets = slices(**CAPTURE, PixelSpacing=None)
    save(datasets, tmp_path)
    assert "--spacing" in refusal(Reason.NO_SPACING, read_volume, tmp_path)
    for dataset in datasets:
        dataset.set_pixel_data(np.zeros((8, 8, 3), np.uint8), "RGB", 8)
    save(datasets, tmp_path)
    assert "holds colours" in refusal(Reason.NOT_CBCT, read_volume, tmp_path)


def test_a_full_mouth_series_of_radiographs_is_no_volume(tmp_path):
    save(slices(Modality="IO", **UNPLACED), tmp_path)
    assert find(tmp_path).volumes == []


DERIVED = {"ImageType": ["DERIVED", "SECONDARY", "MIP"]}


@pytest.mark.parametrize(
    "tags",
    [
        DERIVED,
        DERIVED | {"ImagePositionPatient": [0, 0, 0]},
        DERIVED | {"ImagePositionPatient": None},
        {"SliceThickness": 20},
        {"PixelSpacing": [0.1, 0.1]},
    ],
)
def test_a_derived_image_in_the_series_is_left_out(tmp_path, tags):
    save(slices(VOXELS[::-1], **tags)[3:4] + slices(), tmp_path)
    assert_volume(read_volume(tmp_path))
    assert find(tmp_path).ignored == 1


def numbered_on(datasets):
    for dataset in datasets:
        dataset.InstanceNumber += len(datasets)
    return datasets


THICKER = placed(spacing=(0.3, 0.25, 1.0))
FINER = placed(spacing=(0.1, 0.1, 0.4))


@pytest.mark.parametrize(
    ("pack", "tags", "matrix"),
    [
        (list, {"ConvolutionKernel": "SOFT"}, MATRIX),
        (list, {"AcquisitionNumber": 2}, MATRIX),
        (list, {"SliceThickness": 1}, THICKER),
        (list, {}, FINER),
        (numbered_on, {}, MATRIX),
        (lambda datasets: [enhanced(datasets)], {}, MATRIX),
    ],
)
def test_a_second_reconstruction_in_the_series_is_a_volume_of_its_own(tmp_path, pack, tags, matrix):
    save(slices() + pack(slices(VOXELS // 2, matrix, **tags)), tmp_path)
    first, second = find(tmp_path).volumes
    assert first.tag != second.tag
    assert_volume(read_series(first))
    assert_volume(read_series(second), VOXELS // 2, matrix)


def test_tags_that_vary_do_not_split_a_sound_volume(tmp_path):
    save(slices(AcquisitionNumber=1)[:1] + slices(AcquisitionNumber=2, **DERIVED)[1:], tmp_path)
    assert_volume(read_volume(tmp_path))


def test_lone_slices_of_different_patients_stay_apart(tmp_path):
    save(with_uids_of_their_own(slices()[:3]), tmp_path)
    assert len(find(tmp_path).volumes) == 3


@pytest.mark.parametrize(
    ("content", "reason", "words"),
    [
        (THREESHAPE, Reason.THREESHAPE, "STL"),
        (b"", Reason.EMPTY_FILE, "empty"),
        (LFS_POINTER, Reason.LFS_POINTER, "git lfs pull"),
        (b"not an image", Reason.UNREADABLE, "not DICOM"),
        (bytes(128) + b"DICM", Reason.UNREADABLE, "damaged"),
    ],
)
def test_a_file_that_only_claims_to_be_dicom_has_its_own_row(tmp_path, content, reason, words):
    save(slices(), tmp_path)
    (tmp_path / "Scan.DCM").write_bytes(content)
    found = find(tmp_path)
    ((path, error),) = found.rejected
    assert (len(found.volumes), path.name, error.reason) == (1, "Scan.DCM", reason)
    assert words in refusal(reason, read_volume, path)


def test_many_broken_slices_share_a_row_but_meshes_do_not(tmp_path):
    for index in range(400):
        (tmp_path / f"{index:03d}.dcm").write_bytes(LFS_POINTER)
    for index in range(5):
        (tmp_path / f"mesh{index}.dcm").write_bytes(THREESHAPE)
    errors = [error for _, error in find(tmp_path).rejected]
    assert [error.reason for error in errors] == [Reason.LFS_POINTER] + [Reason.THREESHAPE] * 5
    assert "399 more" in errors[0].message


def test_each_mesh_inside_dicom_has_a_row_and_does_no_harm_to_a_volume(tmp_path):
    save(slices(), tmp_path)
    meshes = save([without_pixels(uid.EncapsulatedSTLStorage) for _ in range(5)], tmp_path, "tooth{}")
    assert [path for path, _ in find(tmp_path).rejected] == meshes
    assert "export it as STL" in refusal(Reason.UNREAD_FORMAT, read_volume, meshes[0])
    assert_volume(read_volume(tmp_path))


def test_a_slice_with_a_broken_header_is_rejected_and_missed(tmp_path):
    broken = save(slices(), tmp_path)[4]
    broken.write_bytes(broken.read_bytes()[:500])
    found = find(tmp_path)
    assert [path for path, _ in found.rejected] == [broken]
    assert read_series(found.volumes[0]).flags == ("missing_slices",)


def test_a_broken_last_slice_does_not_go_unsaid(tmp_path):
    save(slices(), tmp_path)[-1].write_bytes(b"\0" * 128 + b"DICM")
    assert_volume(read_volume(tmp_path), VOXELS[:-1], flags=("damaged_files",))


def test_a_header_that_claims_a_billion_frames(tmp_path):
    save(slices(VOXELS[:1], NumberOfFrames=10**9), tmp_path)
    assert "1000000000" in refusal(Reason.TOO_LARGE, read_volume, tmp_path)


def test_a_folder_with_no_volume(tmp_path):
    (tmp_path / "notes.txt").write_text("nothing here")
    assert "holds no CBCT" in refusal(Reason.NOT_CBCT, read_volume, tmp_path)
    with pytest.raises(UsageError, match="does not exist"):
        read_volume(tmp_path / "absent")
