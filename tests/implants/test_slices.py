import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from raydent.errors import Reason, ScanError
from raydent.implants.orientation import axial, upright
from raydent.implants.slices.crown_slices import PIXEL_MM, SOFT_TISSUE, TOOTH, crown_slices
from raydent.implants.volume import Volume
from tests.implants.phantom_scans import clean_slices, cropped, jaw_of, resampled, restored, scanned, slice_at

orders, flips = st.permutations([0, 1, 2]), st.tuples(*[st.booleans()] * 3)


@given(orders, flips)
def test_another_storage_order_moves_no_voxel(order, flips):
    matrix = np.array([[0.3, 0.02, 0, 5], [-0.02, 0.4, 0.05, -7], [0, -0.03, 0.5, 2], [0, 0, 0, 1]])
    original = Volume(np.arange(24).reshape(2, 3, 4), matrix)
    stored = restored(original, order, flips)
    assert np.array_equal(upright(stored).voxels, original.voxels)
    assert np.allclose(upright(stored).index_to_patient, matrix)
    sliced = axial(stored)
    first = np.argwhere(sliced.voxels == 0)[0, ::-1]
    assert len(sliced.voxels) == 2
    assert np.allclose(sliced.index_to_patient @ [*first, 1], matrix[:, 3])


@pytest.mark.parametrize("seed", range(4))
def test_each_site_lies_in_its_jaws_band_at_its_true_depth(seed):
    volume, axes = scanned(voxel_mm=0.5, seed=seed)
    slices = crown_slices(volume)
    assert 12 <= len(slices.images) <= 40
    for axis in axes:
        jaw = jaw_of(axis)
        heights = slices.origins[np.array(slices.jaws) == jaw, 2]
        assert slices.bite.depth_mm(axis.point, jaw) == pytest.approx(4, abs=2)
        assert heights.min() - 1 < axis.point[2] < heights.max() + 1


@pytest.mark.parametrize("pitch_deg", [-20, 20])
def test_the_bite_follows_a_tilted_head_whose_front_is_brighter(pitch_deg):
    volume, _ = scanned()
    turn, centre = Rotation.from_euler("x", pitch_deg, degrees=True), clean_slices().bite.origin
    soft, gain = np.median(volume.voxels), np.linspace(1.4, 0.7, volume.voxels.shape[1])[:, None]
    shaded = Volume(soft + (volume.voxels - soft) * gain, volume.index_to_patient)
    tilted = resampled(shaded, 0.6 * turn.as_matrix(), (80, 80, 56), centre)
    slices = crown_slices(Volume(tilted.voxels, np.diag([0.6, 0.6, 0.6, 1])))
    assert turn.apply(slices.bite.up) @ clean_slices().bite.up > np.cos(np.radians(4))
    assert len(slices.images) > len(clean_slices().images)


def test_a_pixel_is_where_its_voxels_were():
    volume, _ = scanned()
    slices = clean_slices()
    bead = slices.to_patient(5, slices.arch_centre_px + np.array([7, 30]))
    column, row, index = np.rint(slices.grid.to_stored(bead)).astype(int)
    voxels = volume.voxels.copy()
    voxels[index, row - 4 : row + 5, column - 4 : column + 5] = voxels.min()
    voxels[index, row - 1 : row + 2, column - 1 : column + 2] = voxels.max()
    marked = crown_slices(Volume(voxels, volume.index_to_patient))
    bead = volume.index_to_patient[:3] @ [column, row, index, 1]
    image = np.abs(marked.origins[:, 2] - bead[2]).argmin()
    left, top = corner = np.rint(marked.to_pixels(image, bead)).astype(int) - 4
    patch = marked.images[image, top : top + 9, left : left + 9]
    centre_px = corner + [np.average(index, weights=patch) for index in np.indices((9, 9))[::-1]]
    assert np.linalg.norm(marked.to_patient(image, centre_px) - bead) < 0.03
    assert np.allclose(np.linalg.norm(marked.pixel_to_patient[:, :, :2], axis=1), PIXEL_MM)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.floats(0.01, 20), st.floats(-5000, 30000))
def test_any_linear_grey_scale_gives_the_same_slices(gain, offset):
    volume, _ = scanned()
    slices = crown_slices(
        Volume(volume.voxels * np.float32(gain) + np.float32(offset), volume.index_to_patient)
    )
    assert np.abs(slices.images.astype(int) - clean_slices().images).mean() < 0.5


def test_soft_tissue_and_teeth_get_their_fixed_values():
    voxels = np.full((1, 200, 200), 700.0) + np.random.default_rng(0).normal(0, 5, (200, 200))
    voxels[0, :40] = 100
    for column in range(30, 170, 24):
        voxels[0, 80:130, column : column + 20] += 1200
    image = crown_slices(Volume(voxels, np.diag([0.3, 0.3, 1, 1]))).images[0]
    assert np.median(image[150:]) == pytest.approx(SOFT_TISSUE, abs=1)
    assert np.median(image[85:125, 32:48]) == pytest.approx(TOOTH, abs=1)


@pytest.mark.parametrize("jaw", ["upper", "lower"])
def test_one_jaw_is_known_by_where_its_roots_go(jaw):
    volume, _ = scanned()
    bite = clean_slices().bite
    middle = slice_at(volume, bite.origin + bite.surfaces_mm[jaw] * bite.up)
    slices = crown_slices(cropped(volume, slice(middle, None) if jaw == "upper" else slice(0, middle)))
    assert slices.jaws.count(jaw) >= 7
    assert slices.jaws.count(jaw) >= len(slices.jaws) - 2


def test_a_blank_slice_is_not_shown_to_the_networks():
    volume, _ = scanned()
    lost = clean_slices().origins[3]
    voxels = volume.voxels.copy()
    voxels[slice_at(volume, lost)] = 0
    assert np.abs(crown_slices(Volume(voxels, volume.index_to_patient)).origins[:, 2] - lost[2]).min() > 0.3


def chest():
    y, x = np.mgrid[-180:180:1.5, -180:180:1.5]
    body = np.hypot(x / 170, y / 120)
    image = np.where(body < 1, 40, -1000)
    image[np.hypot((np.abs(x) - 75) / 55, y / 80) < 1] = -850
    image[(np.abs(body - 0.87) < 0.03) & (np.sin(14 * np.arctan2(y, x)) > 0.5)] = 900
    image[np.hypot(x, y - 70) < 18] = 700
    image[np.hypot(x, y - 70) < 16] = 220
    noise = np.random.default_rng(0).normal(0, 20, (60, *image.shape))
    return Volume(image + noise, np.diag([1.5, 1.5, 2.5, 1]))


def toothless():
    y, x = np.mgrid[-50:50:0.5, -50:50:0.5]
    image = np.where(np.hypot(x, y) < 46, 40, -1000)
    image[(np.abs(np.hypot(x, y) - 28) < 5) & (y < 15)] = 1500
    image[(np.abs(np.hypot(x, y) - 28) < 3.5) & (y < 13.5)] = 300
    return Volume(
        image + np.random.default_rng(0).normal(0, 40, (60, *image.shape)), np.diag([0.5, 0.5, 0.5, 1])
    )


def blank():
    return Volume(np.zeros((20, 50, 50), np.int16), np.eye(4))


def noise():
    return Volume(np.random.default_rng(0).normal(size=(60, 100, 100)), np.diag([0.5, 0.5, 0.5, 1]))


def speck():
    return Volume(np.arange(8).reshape(2, 2, 2), np.diag([0.2, 0.2, 0.2, 1]))


@pytest.mark.parametrize("make", [chest, toothless, blank, noise, speck])
def test_a_scan_without_teeth_says_why(make):
    with pytest.raises(ScanError, match="no teeth found: ") as caught:
        crown_slices(make())
    assert caught.value.reason is Reason.NO_TEETH


def test_slices_travel_between_processes():
    assert np.array_equal(pickle.loads(pickle.dumps(clean_slices())).images, clean_slices().images)


@pytest.mark.parametrize(
    ("module", "absent"),
    [
        ("slices.crown_slices", ["torch", "SimpleITK", "pydicom"]),
        ("training.learners", ["ray", "SimpleITK", "pydicom"]),
    ],
)
def test_imports_stay_light(module, absent):
    script = f"import sys, raydent.implants.{module}; print(sorted(set({absent}) & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
