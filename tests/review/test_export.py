import json

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from scipy.spatial.transform import Rotation

import raydent
from raydent import UsageError, cli
from raydent.implants.reading import read_volume
from raydent.review.labels import read_labels
from tests import meshes
from tests.processes import tables
from tests.review.exports import markups, read_csv, save_as_slicer, write_csv

UPPER = "mouth-3-0000/upper.ply"


def assert_nothing_lost(results, folder):
    labels, published = read_labels(str(folder), or_proposals=True), tables(results)
    assert labels.are_proposals and sum(map(len, labels.by_stage["poses"].values())) == len(
        published["teeth"]
    )
    for row in published["teeth"]:
        [tooth] = (each for each in labels.by_stage["poses"][row["scan"]] if each.fdi == row["fdi"])
        rotation, origin = meshes.poses([row])
        assert tooth.tooth_to_scan[:3] == pytest.approx(
            np.column_stack([rotation.as_matrix()[0], origin[0]]), abs=1e-9
        )
    assert sum(map(len, labels.by_stage["implants"].values())) == len(published["implants"]) > 1
    for row in published["implants"]:
        [axis] = (each for each in labels.by_stage["implants"][row["scan"]] if each.site == str(row["site"]))
        assert [*axis.point, *axis.direction] == pytest.approx(
            [row[name] for name in ["x", "y", "z", "dx", "dy", "dz"]]
        )


@pytest.mark.parametrize("form", ["csv", "slicer"])
def test_an_export_reads_back_whole_but_never_trains(annotated, tmp_path, form):
    manifest, results = annotated
    assert cli.run(["export", str(results), str(tmp_path / "out"), "--format", form]) == 0
    assert_nothing_lost(results, tmp_path / "out")
    assert "not accuracy" in str(raydent.evaluate(results, tmp_path / "out"))
    for labels in (tmp_path / "out", results):
        with pytest.raises(UsageError, match="nobody has changed or accepted"):
            raydent.prepare(manifest, labels, tmp_path / "dataset")
    with pytest.raises(UsageError, match="not empty"):
        raydent.export(results, tmp_path / "out", format=form)


@pytest.mark.parametrize("system", ["LPS", "RAS"])
@pytest.mark.parametrize("offset", [False, True])
def test_markups_read_back_as_slicer_saves_them(annotated, tmp_path, system, offset):
    raydent.export(annotated[1], tmp_path / "out", format="slicer")
    moved = np.eye(4)
    moved[:3, :3], moved[:3, 3] = Rotation.random(rng=0).as_matrix(), [1, 2, 3]
    for number, (_, markup) in enumerate(markups(tmp_path / "out")):
        path = tmp_path / f"saved/P_{number}.mrk.json"
        save_as_slicer(path, markup, system=system, object_to_base=moved if offset else None)
    assert_nothing_lost(annotated[1], tmp_path / "saved")


def test_planes_lie_on_the_mesh_as_slicer_shows_it(annotated, tmp_path):
    raydent.export(annotated[1], tmp_path, format="slicer", scan=["=1+1/in-cm.stl", "loose/ras.stl"])
    (_, in_cm), (_, tagged) = markups(tmp_path)
    teeth = {row["scan"]: meshes.poses([row])[1][0] for row in tables(annotated[1])["teeth"]}
    assert in_cm["controlPoints"][0]["position"] == pytest.approx(teeth["=1+1/in-cm.stl"] / 10)
    assert tagged["controlPoints"][0]["position"] == pytest.approx(teeth["loose/ras.stl"] * [-1, -1, 1])
    assert (tagged["planeType"], tagged["locked"], "objectToBase" in tagged) == ("pointNormal", False, False)


@pytest.mark.parametrize("decimals", [0, 1, 2, 3, 9])
def test_a_spreadsheets_rounding_is_no_review(annotated, tmp_path, decimals):
    raydent.export(annotated[1], tmp_path)
    rows = read_csv(tmp_path / "teeth.csv")
    assert "'=1+1/in-cm.stl" in {row["scan"] for row in rows}
    for row in rows:
        row |= {
            name: f"{float(row[name]):.{decimals if name in 'xyz' else max(decimals, 1)}f}".replace(".", ",")
            for name in ["qw", "qx", "qy", "qz", *"xyz"]
        }
    write_csv(tmp_path / "teeth.csv", [row | {"reviewed": "FALSE"} for row in rows], delimiter=";")
    assert read_labels(str(tmp_path), or_proposals=True).are_proposals


def test_the_queue_is_the_flagged_then_the_least_sure(annotated, tmp_path):
    raydent.export(annotated[1], tmp_path, share=0.3)
    teeth = tables(annotated[1])["teeth"]
    worst = sorted(teeth, key=lambda row: (not row["flags"], -row["expected_error_deg"]))
    queued = [float(row["expected_error_deg"]) for row in read_csv(tmp_path / "teeth.csv")]
    assert worst[0]["flags"] and queued == [
        row["expected_error_deg"] for row in worst[: -(-3 * len(teeth) // 10)]
    ]
    with pytest.raises(UsageError, match=r"no scan 'upper\.ply'"):
        raydent.export(annotated[1], tmp_path / "other", scan=["upper.ply"])


def test_coco_opens_in_pycocotools_and_its_points_lie_on_the_stored_pixels(annotated, tmp_path):
    manifest, results = annotated
    raydent.export(results, tmp_path, format="coco")
    coco, published = COCO(tmp_path / "annotations.json"), tables(results)
    assert len(coco.imgs) == len(published["crown_slices"])
    assert sum(each["source"] == "predicted" for each in coco.anns.values()) == sum(
        row["source"] == "predicted" for row in published["slices"]
    )
    point = coco.anns[1]
    image = coco.imgs[point["image_id"]]
    volume, pixels = (
        read_volume(manifest.parent / image["scan"]),
        np.asarray(Image.open(tmp_path / image["file_name"])),
    )
    assert np.corrcoef(pixels.ravel(), volume.voxels[image["slice"]].ravel())[0, 1] > 0.9
    [row] = (
        row
        for row in published["slices"]
        if all(row[key] == (image | point)[key] for key in ("scan", "slice", "site"))
    )
    centre = np.add(point["bbox"][:2], np.divide(point["bbox"][2:], 2)) - 0.5
    assert (volume.index_to_patient @ [*centre, image["slice"], 1])[:3] == pytest.approx(
        [row[axis] for axis in "xyz"]
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"markups": [{"type": "Pla', "damaged"),
        ('{"cells": []}', "not a Slicer markups file"),
        (
            json.dumps({"markups": [{"type": "Plane", "controlPoints": [{"position": [0, 0, 0]}]}]}),
            "did not export",
        ),
        (
            json.dumps(
                {"markups": [{"type": "Line", "controlPoints": [{"label": "site-1", "position": [0, 0, 0]}]}]}
            ),
            "scan's own folder",
        ),
    ],
)
def test_other_markups_are_refused_by_name(tmp_path, text, message):
    (tmp_path / "odd.mrk.json").write_text(text)
    with pytest.raises(UsageError, match=f"odd.mrk.json.*{message}"):
        read_labels(str(tmp_path))
