"""Raw arches through the public functions: one scan alone, and an archive from `annotate` round to `train`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import trimesh

import raydent
from raydent.archive import storage
from raydent.teeth.reading.scan import surface_in_memory
from raydent.teeth.segmentation.routing import needs_segmenting
from raydent.teeth.segmentation.training import dataset_rows
from raydent.training import dataset
from tests import meshes
from tests.processes import scans, tables

ARCH = meshes.arch(seed=31)
VERTICES, FACES = ARCH.mesh.vertices, ARCH.mesh.faces
FACE_FDIS = ARCH.labels[FACES[:, 0]]


def test_segment_teeth_takes_a_path_a_trimesh_or_arrays_and_ignores_a_files_labels(tmp_path):
    wrong = np.where(ARCH.labels > 0, ARCH.labels + 20, 0)
    for mesh, unit in [
        (meshes.write(tmp_path / "a.stl", VERTICES, FACES), None),
        (meshes.write(tmp_path / "b.ply", VERTICES, FACES, wrong), None),
        (trimesh.Trimesh(VERTICES, FACES, process=False), None),
        ((VERTICES / 10, FACES), "cm"),
    ]:
        assert (raydent.segment_teeth(mesh, unit=unit) == FACE_FDIS).mean() > 0.99


@pytest.mark.parametrize("mesh", [7, (VERTICES, FACES[:, :2]), (VERTICES, FACES * 1.0)])
def test_what_is_no_mesh_is_refused(mesh):
    with pytest.raises(raydent.UsageError, match="A mesh is"):
        raydent.segment_teeth(mesh)


@pytest.mark.parametrize("scale", [0.001, 0.1, 1 / 25.4, 1000])
def test_a_raw_arch_in_another_unit_fails_and_is_never_taken_for_a_tooth(tmp_path, scale):
    with pytest.raises(raydent.ScanError, match="--unit") as refusal:
        raydent.estimate_poses(meshes.write(tmp_path / "a.stl", VERTICES * scale, FACES))
    assert refusal.value.reason == "wrong_unit"


def test_three_teeth_in_their_gum_are_segmented_and_one_tooth_is_not():
    near = np.linalg.norm(VERTICES[FACES[:, 0]] - ARCH.tooth_to_scan[15][:3, 3], axis=1) < 15
    piece = FACES[np.isin(FACE_FDIS, [14, 15, 16]) | (near & (FACE_FDIS == 0))]
    assert needs_segmenting(surface_in_memory((VERTICES, piece)))

    vertices, faces = meshes.crown(rings=30)
    rooted = meshes.closed(vertices, faces)
    rooted[0][-1, 2] = -21
    with_island = np.vstack([vertices, vertices + 60]), np.vstack([faces, faces[:400] + len(vertices)])
    small = meshes.crown(31, rings=30)
    for tooth in [small, rooted, with_island, (vertices, np.vstack([faces, faces]))]:
        assert not needs_segmenting(surface_in_memory(tooth))


@pytest.fixture(scope="module")
def annotated(tmp_path_factory, shared_ray):
    """Raw arches, two of which differ only in suffix; a labelled one; and a jaw with no teeth."""
    archive = tmp_path_factory.mktemp("raw") / "archive"
    lower = meshes.arch("lower", seed=32)
    meshes.write(archive / "p1/scan.stl", VERTICES, FACES)
    meshes.write(archive / "p1/scan.ply", lower.mesh.vertices, lower.mesh.faces[:, ::-1])
    meshes.write(archive / "p2/upper.obj", VERTICES + 9, FACES)
    meshes.write(archive / "p3/labelled.ply", VERTICES - 9, FACES, ARCH.labels)
    meshes.write(archive / "p4/toothless.stl", VERTICES, FACES[FACE_FDIS == 0])
    raydent.annotate(archive, archive.parent / "results")
    return archive, archive.parent / "results"


def test_the_tables_say_who_segmented_each_arch_and_the_report_draws_it(annotated):
    _, results = annotated
    assert {
        name: (row["segmented_by"], row["reason"], row["flags"]) for name, row in scans(results).items()
    } == {
        "p1/scan.stl": ("raydent", None, []),
        "p1/scan.ply": ("raydent", None, ["inside_out"]),
        "p2/upper.obj": ("raydent", None, []),
        "p3/labelled.ply": ("file", None, []),
        "p4/toothless.stl": (None, "no_teeth", []),
    }
    teeth = sorted(
        (row for row in tables(results)["teeth"] if row["scan"] == "p1/scan.stl"), key=lambda row: row["fdi"]
    )
    assert [row["fdi"] for row in teeth] == sorted(ARCH.tooth_to_scan)
    for row in teeth:
        assert [row[axis] for axis in "xyz"] == pytest.approx(ARCH.tooth_to_scan[row["fdi"]][:3, 3], abs=1)
    raw, labelled = (
        np.array(raydent.draw(results, name), float) for name in ("p2/upper.obj", "p3/labelled.ply")
    )
    assert np.abs(raw - labelled)[:, : raw.shape[1] // 2].mean() < 5


def test_evaluate_scores_the_stored_segmentations(annotated, tmp_path):
    swapped = np.select([ARCH.labels == 11, ARCH.labels == 21], [21, 11], ARCH.labels)
    for name, labels in {
        "p1/scan.stl.json": FACE_FDIS,
        "p2/upper.json": swapped,
        "p3/labelled.json": [],
    }.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(json.dumps({"labels": np.asarray(labels).tolist()}))
    evaluation = raydent.evaluate(annotated[1], tmp_path)
    figures = evaluation["segmentation"]
    assert (figures["teeth"], figures["numbered"], figures["whole"], figures["false"]) == (
        28,
        26 / 28,
        0.5,
        0,
    )
    assert 0.98 < figures["iou"] <= 1
    assert evaluation["left_out"] == {"labelled scans that raydent did not segment": ["p3/labelled.ply"]}
    assert "numbered" in str(evaluation)


def test_an_export_is_read_back_exactly(annotated, tmp_path):
    archive, results = annotated
    assert raydent.export(results, tmp_path / "out", format="teeth3ds").counts == {"arches": 4, "teeth": 56}
    names = {path.relative_to(tmp_path / "out").as_posix() for path in (tmp_path / "out").rglob("*.json")}
    assert names == {"p1/scan.stl.json", "p1/scan.ply.json", "p2/upper.json", "p3/labelled.json"}
    assert json.loads((tmp_path / "out/p3/labelled.json").read_text())["labels"] == ARCH.labels.tolist()
    record = json.loads((tmp_path / "out/p1/scan.stl.json").read_text())
    assert record["face_labels"] == raydent.segment_teeth(archive / "p1/scan.stl").tolist()
    assert record["labels"] == np.repeat(record["face_labels"], 3).tolist()

    shutil.copytree(archive, tmp_path / "out", dirs_exist_ok=True)
    first, again = (raydent.estimate_poses(root / "p1/scan.stl") for root in (archive, tmp_path / "out"))
    assert again["fdi"] == first["fdi"]
    assert max(map(max, meshes.apart(meshes.poses(first), meshes.poses(again)))) < 0.01


@pytest.mark.slow
def test_an_export_trains_a_segmenter_that_redoes_only_the_raw_arches(annotated, tmp_path):
    archive, results = annotated
    raydent.export(results, tmp_path / "labelled", format="teeth3ds")
    shutil.copytree(archive, tmp_path / "labelled", dirs_exist_ok=True)
    noted = tmp_path / "labelled/p2/upper.json"
    noted.write_text(json.dumps(json.loads(noted.read_text()) | {"note": "14 or 15?"}))
    raydent.prepare(tmp_path / "labelled", "segmentations", tmp_path / "dataset", test_share=0)
    shards = dataset.read_index(str(tmp_path / "dataset"))
    arches = [arch for shard in shards for arch in dataset_rows.decode(storage.read_parquet(shard.path))]
    assert sorted((len(arch.teeth), arch.is_numbered) for arch in arches) == [(14, False), *[(14, True)] * 3]

    job = Path(__file__).parents[3] / "jobs/segmenter-finetune.yaml"
    raydent.train(job, dataset=tmp_path / "dataset", output=tmp_path / "model", epochs=2)
    copy = shutil.copytree(results, tmp_path / "results")
    assert raydent.annotate(archive, copy, segmenter=tmp_path / "model", redo=True).tried == 4
    assert len(tables(copy)["teeth"]) == 56
