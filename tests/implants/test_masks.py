import numpy as np
import pytest
import SimpleITK as sitk

from raydent.errors import Reason
from raydent.implants.reading import read_volume_file
from raydent.implants.review.masks import axes_from_mask
from raydent.implants.volume import Volume
from tests.implants.dicom_files import placed
from tests.implants.volume_checks import itk_image, refusal

MATRIX = placed(origin=(-12, -12, -18))
POINTS = np.moveaxis(np.indices((90, 90, 80))[::-1], 0, -1) @ MATRIX[:3, :3].T + MATRIX[:3, 3]


def cylinder(centre, direction=(0, 0, 1), length=10, diameter=4):
    direction = direction / np.linalg.norm(direction)
    along, off = (POINTS - centre) @ direction, np.linalg.norm(np.cross(POINTS - centre, direction), axis=-1)
    return ((np.abs(along) <= length / 2) & (off <= diameter / 2)).astype(np.uint8)


def axes_of(voxels):
    return axes_from_mask(Volume(voxels, MATRIX))


def assert_axis(axis, centre, direction=(0, 0, 1), within_deg=1):
    np.testing.assert_allclose(axis.point, centre, atol=0.1)
    assert abs(axis.direction @ direction) / np.linalg.norm(direction) > np.cos(np.radians(within_deg))


def test_a_cylinder_in_each_jaw_read_from_a_file_in_another_order(tmp_path):
    voxels = cylinder((3, 0, -8), (0.2, -0.1, 1)) + cylinder((-4, 1, 9), (-0.3, 0.1, 1), length=8)
    voxels[0, 0, :2] = 1
    sitk.WriteImage(sitk.DICOMOrient(itk_image(voxels, MATRIX), "RAS"), tmp_path / "mask.nii.gz")
    upper, lower = axes_from_mask(read_volume_file(tmp_path / "mask.nii.gz"))
    assert (upper.site, lower.site) == ("1", "2")
    assert_axis(upper, (-4, 1, 9), (-0.3, 0.1, 1))
    assert_axis(lower, (3, 0, -8), (0.2, -0.1, 1))


def test_a_cylinder_may_be_wider_than_it_is_long():
    (axis,) = axes_of(cylinder((0, 0, 0), (0.2, 0, 1), length=4, diameter=7))
    assert_axis(axis, (0, 0, 0), (0.2, 0, 1), within_deg=2)


def test_a_cylinder_that_spreads_alike_every_way_has_no_direction():
    (axis,) = axes_of(cylinder((0, 0, 0), length=5.2, diameter=6))
    assert axis.direction is None


def test_cylinders_that_touch_need_values_of_their_own():
    first, second = cylinder((-2, 0, 0)), cylinder((2, 0, 0))
    right, left = axes_of(np.maximum(7.0 * first, 2.0 * second))
    assert_axis(right, (-2, 0, 0))
    assert_axis(left, (2, 0, 0))
    assert "no cylinder" in refusal(Reason.BAD_LABELS, axes_of, first | second)


def test_a_lone_slice_gives_a_point():
    voxels = np.zeros((1, 40, 40), np.uint8)
    voxels[0, 10:21, 20:35] = 255
    (axis,) = axes_from_mask(Volume(voxels, np.diag([0.3, 0.3, 0.3, 1])))
    assert (axis.point.tolist(), axis.direction) == (pytest.approx([8.1, 4.5, 0]), None)


def test_an_empty_mask_has_no_site():
    assert axes_of(np.zeros((5, 5, 5), np.uint8)) == []


@pytest.mark.parametrize(("side", "words"), [(20, "values"), (100, "too much")])
def test_a_scan_is_not_taken_for_a_mask(side, words):
    grey = np.random.default_rng(0).integers(256, size=(side,) * 3, dtype=np.uint8)
    assert words in refusal(Reason.BAD_LABELS, axes_of, grey)
