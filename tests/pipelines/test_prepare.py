import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

import raydent
from raydent import UsageError
from raydent.archive import storage
from raydent.teeth.training import dataset_rows
from raydent.training import dataset
from tests import meshes

pytestmark = pytest.mark.usefixtures("shared_ray")


def rows_of(folder, kind):
    return pa.concat_tables(
        storage.read_parquet(shard.path) for shard in dataset.read_index(str(folder)) if shard.samples == kind
    )


def relabelled(arches, path, change):
    """The labels, with `change` applied to each (fdi, rotation, origin)."""
    rows = pyarrow.csv.read_csv(arches / "teeth.csv").to_pylist()
    for row, rotation, origin in zip(rows, *meshes.poses(rows), strict=True):
        rotation, origin = change(row["fdi"], rotation, origin)
        row |= dict(zip(["qx", "qy", "qz", "qw", "x", "y", "z"], [*rotation.as_quat(), *origin], strict=True))
    pyarrow.csv.write_csv(pa.Table.from_pylist(rows), path)
    return path


def test_shards_hold_one_patient_each_and_what_is_left_out_is_named(arches, tmp_path):
    archive = shutil.copytree(arches, tmp_path / "archive")
    (archive / "mouth-7-0003/lower.ply").write_bytes(b"")
    labelled = [
        row
        for row in pyarrow.csv.read_csv(archive / "teeth.csv").to_pylist()
        if row["scan"] != "mouth-7-0003/lower.ply"
    ]
    with (archive / "teeth.csv").open("a") as labels:
        labels.write("absent.ply,p,11,1,0,0,0,0,0,0\nmouth-7-0000/upper.ply,mouth-7-0000,18,1,0,0,0,0,0,0\n")
    prepared = raydent.prepare(archive, archive / "teeth.csv", tmp_path / "dataset")

    assert (prepared.samples, sum(prepared.patients.values()), prepared.failed) == (
        {"teeth": len(labelled)},
        4,
        1,
    )
    assert "of 4 patients" in str(prepared)
    left_out = json.loads((tmp_path / "dataset/left-out.json").read_text())
    assert left_out["labelled scans that are not in the archive"] == ["absent.ply"]
    assert left_out["labelled teeth that are not in their scan"] == ["mouth-7-0000/upper.ply, tooth 18"]
    assert "scans failed as empty_file" in left_out
    for shard in dataset.read_index(str(tmp_path / "dataset")):
        assert set(storage.read_parquet(shard.path)["case"].to_pylist()) == {shard.case}
    # In its label's frame a crown's highest point is level with the origin.
    crowns = dataset_rows.decode(rows_of(tmp_path / "dataset", "teeth"), points=dataset_rows.POINTS)
    heights = np.einsum(
        "cpi,ci->cp",
        crowns.points[..., :3] + (crowns.centres - crowns.origins)[:, None],
        crowns.rotations[..., 2],
    )
    assert np.abs(heights.max(1)).max() < 0.15


def test_poses_in_the_other_direction_stop_it(arches, tmp_path):
    labels = relabelled(
        arches,
        tmp_path / "l.csv",
        lambda _, rotation, origin: (rotation.inv(), -rotation.inv().apply(origin)),
    )
    with pytest.raises(UsageError, match=r"origins are far.*--pose-direction"):
        raydent.prepare(arches, labels, tmp_path / "dataset")
    assert not list((tmp_path / "dataset").rglob("*.parquet"))


def test_axes_that_differ_between_left_and_right_stop_it_until_they_are_stated_or_accepted(arches, tmp_path):
    half_turn = Rotation.from_rotvec([0, 0, np.pi])
    labels = relabelled(
        arches,
        tmp_path / "l.csv",
        lambda fdi, rotation, origin: (rotation * half_turn ** (fdi // 10 % 2 == 0), origin),
    )
    with pytest.raises(UsageError, match=r"axes do not fit.*tooth 21.*tooth 46.*--axes") as raised:
        raydent.prepare(arches, labels, tmp_path / "dataset")
    assert "tooth 11" not in str(raised.value)
    for options in ({"axes": "13:x,y,z 24:-x,-y,z"}, {"accept_labels": True}):
        assert not raydent.prepare(arches, labels, tmp_path / "dataset", **options).left_out
    assert len(list((tmp_path / "dataset").glob("shards-*"))) == 1


def test_scans_of_no_known_patient_cannot_be_split(tmp_path):
    for seed, name in enumerate("ab"):
        meshes.write(tmp_path / f"archive/{name}_16.stl", *meshes.crown(seed=seed))
    (tmp_path / "l.csv").write_text(
        "scan,fdi,qw,qx,qy,qz,x,y,z\na_16.stl,16,1,0,0,0,0,0,0\nb_16.stl,16,1,0,0,0,0,0,0"
    )
    with pytest.raises(UsageError, match="--case-pattern"):
        raydent.prepare(tmp_path / "archive", tmp_path / "l.csv", tmp_path / "dataset")
    prepared = raydent.prepare(
        tmp_path / "archive", tmp_path / "l.csv", tmp_path / "dataset", case_pattern="^(.)_"
    )
    assert prepared.patients == {"train": 1, "validation": 1}


def test_a_cylinder_mask_gives_the_targets_that_its_axis_does(tmp_path):
    raydent.phantoms(tmp_path / "dicom", arches=0, volumes=1)
    sites = pyarrow.csv.read_csv(tmp_path / "dicom/implants.csv").to_pylist()
    image = sitk.ReadImage(
        sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path / "dicom" / sites[0]["scan"]))
    )
    places = sitk.GetArrayFromImage(
        sitk.PhysicalPointSource(
            sitk.sitkVectorFloat32,
            image.GetSize(),
            image.GetOrigin(),
            image.GetSpacing(),
            image.GetDirection(),
        )
    )
    inside = np.zeros(places.shape[:3], np.uint8)
    for site in sites:
        offsets, direction = (
            places - np.float32([site[axis] for axis in "xyz"]),
            np.float32([site[f"d{axis}"] for axis in "xyz"]),
        )
        along = offsets @ direction
        inside |= (np.abs(along - 11) < 5) & ((offsets**2).sum(3) - along**2 < 4)
    mask = sitk.GetImageFromArray(inside)
    mask.CopyInformation(image)
    (tmp_path / "masked/p1").mkdir(parents=True)
    sitk.WriteImage(image, tmp_path / "masked/p1/ct.nii")
    sitk.WriteImage(mask, tmp_path / "masked/p1/ct_mask.nii.gz")

    targets = []
    for archive, labels in (("dicom", tmp_path / "dicom"), ("masked", "masks")):
        raydent.prepare(tmp_path / archive, labels, tmp_path / f"{archive}-set", validation_share=0)
        targets.append(np.concatenate(rows_of(tmp_path / f"{archive}-set", "slices")["sites_px"].to_pylist()))
    assert len(targets[0]) > 4
    assert targets[1] == pytest.approx(targets[0], abs=1.5)
