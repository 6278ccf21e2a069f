"""The starter model on simulated and real scans."""

import csv
import json
import os
import shutil
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from raydent.errors import UsageError
from raydent.implants.networks import folding
from raydent.implants.reading import read_volume
from raydent.implants.sites.locator import Locator
from raydent.implants.slices.crown_slices import crown_slices
from raydent.implants.stage import ImplantStage
from raydent.implants.volume import Axis, Volume
from raydent.stages.stage import STARTERS
from tests.implants.phantom_scans import (
    clean_slices,
    cropped,
    jaw_of,
    off_axis_mm,
    resampled,
    restored,
    scanned,
    slice_at,
)

MODEL = STARTERS / "implants"
REAL = Path(os.environ.get("RAYDENT_TEST_DATA", ""))
real = pytest.mark.skipif(not (REAL / "cbct").is_dir(), reason="RAYDENT_TEST_DATA names no real scans")


@cache
def locator():
    return Locator(str(MODEL))


@cache
def clean():
    return locator().locate(clean_slices())


def sites_in(volume):
    return locator().locate(crown_slices(volume))["implants"]


def vector(row, names="x y z"):
    return np.array([float(row[name]) for name in names.split()])


def assert_found(sites, axes, within_mm=1.0):
    assert sorted(site["jaw"] for site in sites) == sorted(map(jaw_of, axes))
    for axis in axes:
        own = [site for site in sites if site["jaw"] == jaw_of(axis)]
        assert min(off_axis_mm(vector(site), axis) for site in own) < within_mm


def assert_same(sites, expected, within_mm):
    assert [site["jaw"] for site in sites] == [site["jaw"] for site in expected]
    for site, other in zip(sites, expected, strict=True):
        assert np.linalg.norm(vector(site) - vector(other)) < within_mm


def test_each_gap_is_found_with_its_jaw_and_its_roots_direction():
    axes = scanned()[1]
    assert_found(clean()["implants"], axes)
    for site in clean()["implants"]:
        axis = min(axes, key=lambda axis: np.linalg.norm(axis.point - vector(site)))
        assert vector(site, "dx dy dz") @ axis.direction > np.cos(np.radians(12))


def test_rows_fit_the_published_tables_and_repeat_exactly():
    assert locator().locate(clean_slices()) == clean()
    for name, rows in clean().items():
        named = [{"scan": "a"} | row for row in rows]
        assert pa.Table.from_pylist(named, ImplantStage.tables[name]).to_pylist() == named


def test_bfloat16_moves_no_point_by_a_tenth_of_a_millimetre(monkeypatch):
    expected = clean()
    monkeypatch.setattr(folding, "_gains_from_bfloat16", lambda _: True)
    tables = Locator(str(MODEL)).locate(clean_slices())
    assert tables != expected
    assert_same(tables["implants"], expected["implants"], 0.1)
    for row, exact in zip(tables["slices"], expected["slices"], strict=True):
        assert row["source"] == "projected" or np.linalg.norm(vector(row) - vector(exact)) < 0.1


def test_a_full_arch_has_no_site():
    assert sites_in(scanned(gaps=(0, 0))[0]) == []


@settings(max_examples=6, deadline=None, derandomize=True)
@given(st.permutations([0, 1, 2]), st.tuples(*[st.booleans()] * 3))
def test_storage_orientation_moves_no_point_by_a_thousandth_of_a_millimetre(order, flips):
    volume = restored(scanned()[0], order, flips)
    tables = locator().locate(crown_slices(volume))
    assert_same(tables["implants"], clean()["implants"], 1e-3)
    keys = [(row["site"], row["slice"]) for row in tables["slices"]]
    assert len(set(keys)) == len(keys) == len(clean()["slices"])
    through = 2 - order.index(0)
    for row in tables["slices"]:
        index = np.insert(vector(row, "column row"), through, row["slice"])
        assert np.allclose(volume.index_to_patient[:3] @ [*index, 1], vector(row), atol=1e-6)


def test_projected_points_follow_the_axis_into_the_root():
    for site in clean()["implants"]:
        axis = Axis("", vector(site), vector(site, "dx dy dz"))
        rows = [row for row in clean()["slices"] if row["site"] == site["site"]]
        projected = [vector(row) for row in rows if row["source"] == "projected"]
        assert len(rows) - len(projected) >= 5
        assert max(off_axis_mm(point, axis) for point in projected) < 1e-6
        assert max((point - axis.point) @ axis.direction for point in projected) > 12


@pytest.mark.parametrize(
    "steps_mm",
    [
        np.diag([0.3, 0.45, 0.35]),
        np.diag([0.5, 0.5, 0.5]),
        0.4 * Rotation.from_euler("xyz", [3, -2, 4], degrees=True).as_matrix(),
    ],
    ids=["unequal spacing", "coarse", "oblique"],
)
def test_another_grid_gives_the_same_points(steps_mm):
    assert_same(sites_in(resampled(scanned()[0], steps_mm, (88, 88, 44))), clean()["implants"], 0.3)


def test_a_small_field_of_fine_voxels():
    volume, axes = scanned()
    small = resampled(volume, np.diag([0.1, 0.1, 0.2]), (40, 40, 30), centre=axes[0].point)
    assert min(off_axis_mm(vector(site), axes[0]) for site in sites_in(small)) < 1


def test_eight_bits_give_the_same_points():
    volume, _ = scanned()
    black, white = np.quantile(volume.voxels, [0.25, 0.995])
    shown = np.rint(255 * np.clip((volume.voxels - black) / (white - black), 0, 1)).astype(np.uint8)
    assert_same(sites_in(Volume(shown, volume.index_to_patient)), clean()["implants"], 0.3)


def test_a_whole_head_with_a_skull_and_earrings():
    volume, axes = scanned()
    soft, bone, metal = np.quantile(volume.voxels, [0.55, 0.97, 1])
    head = np.pad(volume.voxels, [(20, 260), (30, 180), (80, 80)], constant_values=volume.voxels.min())
    z, y, x = np.ogrid[: head.shape[0], : head.shape[1], : head.shape[2]]
    radius_squared = (z - 260) ** 2 * 2 + (y - 240) ** 2 + (x - 190) ** 2
    head[radius_squared < 170**2] = bone
    head[radius_squared < 158**2] = soft
    head[100:110, 330:340, 10:20] = head[100:110, 330:340, -20:-10] = metal
    matrix = volume.index_to_patient.copy()
    matrix[:3, 3] -= matrix[:3, :3] @ [80, 30, 20]
    assert_found(sites_in(Volume(head, matrix)), axes)


def test_one_jaw():
    volume, axes = scanned()
    lower = cropped(volume, slice(0, slice_at(volume, clean_slices().bite.origin)))
    assert_found(sites_in(lower), [axis for axis in axes if jaw_of(axis) == "lower"])


def test_a_lone_slice_gives_a_point_with_no_axis_and_the_readers_flags():
    volume, axes = scanned()
    index = slice_at(volume, axes[0].point)
    lone = replace(cropped(volume, slice(index, index + 1)), flags=("missing_slices",))
    tables = locator().locate(crown_slices(lone))
    site = min(tables["implants"], key=lambda site: off_axis_mm(vector(site), axes[0]))
    assert off_axis_mm(vector(site), axes[0]) < 1
    assert (site["jaw"], site["dx"], site["flags"]) == (None, None, ["no_axis", "missing_slices"])
    assert {(row["slice"], row["source"]) for row in tables["slices"]} == {(0, "predicted")}


def test_without_ird_only_mspenet_is_needed(tmp_path):
    shutil.copytree(MODEL / "mspenet", tmp_path / "mspenet")
    with pytest.raises(UsageError, match="ird is not a finished model"):
        Locator(str(tmp_path))
    tables = Locator(str(tmp_path), use_ird=False).locate(clean_slices())
    assert_found(tables["implants"], scanned()[1])
    assert not any(row["regions"] for row in tables["crown_slices"])


def test_ird_vetoes_whatever_lies_outside_its_boxes(tmp_path):
    shutil.copytree(MODEL, tmp_path, dirs_exist_ok=True)
    description = tmp_path / "ird" / "model.json"
    stored = json.loads(description.read_text())
    description.write_text(json.dumps(stored | {"calibration": {"threshold": 1.1}}))
    assert Locator(str(tmp_path)).locate(clean_slices())["implants"] == []


def real_labels(scan):
    rows = csv.DictReader((REAL / "cbct-sites.csv").read_text().splitlines())
    return [row for row in rows if row["scan"] == scan and row["site"]]


@real
def test_the_real_volume_has_one_lower_site_also_as_nifti(tmp_path):
    folder = REAL / "cbct" / "volume"
    (site,) = sites_in(read_volume(folder))
    axis = Axis("", vector(site), vector(site, "dx dy dz"))
    assert site["jaw"] == "lower"
    for label in real_labels("volume"):
        assert off_axis_mm(vector(label), axis) < {"crown": 0.3, "root": 1.2}[label["note"]]
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))
    sitk.WriteImage(sitk.DICOMOrient(image, "AIR"), tmp_path / "sagittal.nii")
    assert_same(sites_in(read_volume(tmp_path / "sagittal.nii")), [site], 0.3)


@real
@pytest.mark.parametrize("jaw", ["lower", "upper"])
@pytest.mark.parametrize("patient", ["p3", "p6", "p7"])
def test_the_real_slices_kept_out_of_training(patient, jaw):
    """One site within 1.5 mm of a single gap, two sites in a long gap, and no other."""
    scan = f"slices/{patient}_{jaw}"
    sites = sites_in(read_volume(REAL / "cbct" / scan))
    expected = 0
    for label in real_labels(scan):
        count, within_mm = (1, 1.5) if label["note"] == "crown" else (2, float(label["radius_mm"]))
        assert sum(np.linalg.norm(vector(site) - vector(label)) <= within_mm for site in sites) == count
        expected += count
    assert len(sites) == expected
