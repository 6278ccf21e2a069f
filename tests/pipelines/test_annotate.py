"""`annotate` on real Ray, over an archive with a little of everything."""

import hashlib
import json
import os
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import SimpleITK as sitk
from PIL import Image

import raydent
from raydent import RaydentError, UsageError, cli
from raydent.archive import listing
from raydent.archive.sources import Source
from raydent.pipelines.cluster import batches
from raydent.scans.tasks import Task
from raydent.stages.stage import STARTERS
from tests import meshes
from tests.processes import scans, tables

pytestmark = pytest.mark.usefixtures("shared_ray")
UPPER, LOWER, HEAD = "mouth-3-0000/upper.ply", "mouth-3-0000/lower.ply", "head-3-0000"


def contents(folder):
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def mixed(tmp_path_factory, shared_ray):
    archive = tmp_path_factory.mktemp("mixed") / "archive"
    raydent.phantoms(archive, arches=2, volumes=1, seed=3)
    arch = meshes.arch()
    for name in ("=1+1.stl", "<b>x.stl", "16.stl"):
        meshes.write(archive / "loose" / name, *meshes.crown())
    meshes.write(archive / "loose/whole.stl", arch.mesh.vertices, arch.mesh.faces)
    meshes.write(archive / os.fsdecode(b"loose/caf\xe9.stl"), *meshes.crown(21))
    (archive / "loose/cut.stl").write_bytes((archive / "loose/16.stl").read_bytes()[:999])
    (archive / "loose/Scan.dcm").write_text('<HPS version="1.1">' + " " * 200)
    (archive / "loose/.DS_Store").write_text("x")
    (archive / "loose/README").write_text("not DICOM, though it could be by its name")
    Image.fromarray(np.zeros((64, 64), np.uint8)).save(archive / "photo.png")
    before = contents(archive)
    results = archive.parent / "results"
    summary = raydent.annotate(archive, results)
    assert contents(archive) == before
    return archive, results, summary


@pytest.fixture
def copy(mixed, tmp_path):
    """An archive and its results, free to change."""
    archive, results = (shutil.copytree(folder, tmp_path / folder.name) for folder in mixed[:2])
    assert raydent.annotate(archive, results, redo=True).tried == 0
    return archive, results


def test_every_file_is_accounted_for(mixed):
    _, results, summary = mixed
    found = scans(results)
    [volume] = (name for name in found if name.startswith(HEAD))
    assert {name: (row["kind"], row["status"], row["reason"]) for name, row in found.items()} == {
        **dict.fromkeys([UPPER, LOWER], ("arch", "done", None)),
        **{f"loose/{name}.stl": ("tooth", "done", None) for name in ("=1+1", "<b>x", "16", "caf\\xe9")},
        volume: ("cbct", "done", None),
        "loose/whole.stl": ("arch", "done", None),
        "loose/cut.stl": ("unknown", "failed", "unreadable"),
        "loose/Scan.dcm": ("unknown", "skipped", "3shape"),
        "photo.png": ("cbct", "skipped", "needs_spacing"),
    }
    assert (summary.tried, summary.failed, summary.overview.not_scans) == (11, 1, 4)
    assert (found[UPPER]["case"], found[volume]["case"]) == ("mouth-3-0000", HEAD)
    assert "--numbering" in found["loose/16.stl"]["message"]
    assert "Failed as unreadable: 1, such as loose/cut.stl" in str(summary)


def test_all_four_tables_are_filled_and_right(mixed):
    archive, results, _ = mixed
    assert all(tables(results).values())
    figures = raydent.evaluate(results, archive)
    assert figures["teeth"]["teeth_with_no_result"] == figures["teeth"]["flips"] == 0
    assert figures["teeth"]["geodesic_mean_deg"] < 6
    assert figures["implants"]["sites_found"] == figures["implants"]["sites_labelled"] > 0


def test_one_scan_in_python_gets_the_same_answer(mixed):
    archive, results, _ = mixed
    published = tables(results)
    teeth = sorted((row for row in published["teeth"] if row["scan"] == UPPER), key=lambda row: row["fdi"])
    assert (
        max(
            map(max, meshes.apart(meshes.poses(raydent.estimate_poses(archive / UPPER)), meshes.poses(teeth)))
        )
        < 0.01
    )
    sites = sorted(published["implants"], key=lambda row: row["site"])
    alone = raydent.locate_implants(archive / sites[0]["scan"])
    assert alone["x"].to_pylist() == pytest.approx([row["x"] for row in sites], abs=0.01)


def test_file_names_stay_text_in_the_report(mixed):
    page = (mixed[1] / "report.html").read_text()
    assert "loose/&lt;b&gt;x.stl" in page and "<b>x" not in page


def test_a_rerun_reads_no_scan_and_changes_nothing(copy):
    archive, results = copy
    before = scans(results)
    for path in filter(os.path.isfile, archive.rglob("*")):  # other bytes, under the same size and time
        status = path.stat()
        path.write_bytes(bytes(status.st_size))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert cli.run(["annotate", str(archive), str(results)]) == 0
    assert scans(results) == before


def test_only_what_is_new_or_changed_is_done_and_what_is_gone_waits_for_prune(copy):
    archive, results = copy
    labels = archive / UPPER.replace("ply", "json")
    labels.write_text(
        json.dumps(
            {"labels": [0 if label == 11 else label for label in json.loads(labels.read_text())["labels"]]}
        )
    )
    meshes.write(archive / "new/a.ply", *meshes.crown())
    (archive / LOWER).unlink()
    summary = raydent.annotate(archive, results)
    assert summary.tried == 2 and list(summary.notes.values()) == [[LOWER]]
    teeth = tables(results)["teeth"]
    assert LOWER in {row["scan"] for row in teeth}
    assert 11 not in {row["fdi"] for row in teeth if row["scan"] == UPPER}

    raydent.annotate(archive, results, prune=True)
    for path in filter(os.path.isfile, results.rglob("*")):
        text = (
            repr(pq.read_table(path).to_pylist()) if path.suffix == ".parquet" else path.read_text("latin-1")
        )
        assert LOWER not in text, path
    assert UPPER in scans(results)


def test_a_listing_error_removes_nothing(copy, monkeypatch):
    archive, results = copy
    before, scan_folder = tables(results), listing._scan_folder

    def denied(path, folder, found):
        if folder == "loose":
            raise PermissionError(13, "Permission denied")
        return scan_folder(path, folder, found)

    monkeypatch.setattr(listing, "_scan_folder", denied)
    with pytest.raises(RaydentError, match="loose: Permission denied"):
        raydent.annotate(archive, results, prune=True)
    assert tables(results) == before


def test_a_new_model_needs_redo_redoes_only_its_scans_and_is_remembered(copy, tmp_path):
    archive, results = copy
    model = shutil.copytree(STARTERS / "implants", tmp_path / "own")
    assert raydent.annotate(archive, results, implant_model=model).tried == 0  # the same model, elsewhere
    with (model / "ird/model.json").open("a") as description:
        description.write("\n")
    with pytest.raises(UsageError, match=r"implant model.*--redo"):
        raydent.annotate(archive, results)
    before = scans(results)
    raydent.annotate(archive, results, redo=True)
    redone = {
        name.partition("/")[0]
        for name, row in scans(results).items()
        if row["run"] != before[name]["run"] and row["status"] == "done"
    }
    assert redone == {HEAD}
    assert raydent.annotate(archive, results).tried == 0
    with pytest.raises(UsageError, match=r"--unit \(was mm, now cm\)"):
        raydent.annotate(archive, results, unit="cm")


def test_failed_scans_are_tried_again_only_when_asked(copy):
    assert cli.run(["annotate", *map(str, copy), "--retry-failed"]) == 3
    counts = json.loads(max((copy[1] / "runs").glob("*.json")).read_text())["counts"]
    assert (counts["failed"], counts["done"]) == (1, 0)


def test_a_manifest_only_adds_and_updates(copy):
    archive, results = copy
    before = tables(results)
    vertices, faces = meshes.crown()
    meshes.write(archive / "more/3.stl", vertices / 10, faces)
    (archive / "loose/<b>x.stl").unlink()
    (archive / "m.csv").write_text(
        "scan,case,unit,numbering\nmore/3.stl,P9,cm,universal\nloose/<b>x.stl\nabsent.stl\n"
    )
    assert raydent.annotate(archive / "m.csv", results).failed == 2
    after = tables(results)
    assert all(row in after[name] for name in before for row in before[name])
    assert [row["fdi"] for row in after["teeth"] if row["scan"] == "more/3.stl"] == [16]
    assert (scans(results)["more/3.stl"]["case"], scans(results)["absent.stl"]["reason"]) == (
        "P9",
        "unavailable",
    )
    with pytest.raises(UsageError, match="only adds and updates"):
        raydent.annotate(archive / "m.csv", results, prune=True)


def test_two_series_in_a_folder_and_a_volume_file_with_results_inside_the_archive(mixed, tmp_path):
    from raydent.implants.reading import read_volume, write_dicom

    [site, *_] = pq.read_table(mixed[1] / "implants.parquet").to_pylist()
    series = mixed[0] / site["scan"]
    write_dicom(read_volume(series), tmp_path / "second", seed=99)
    shutil.copytree(series, tmp_path / "archive/ct")
    for path in (tmp_path / "second").iterdir():
        path.rename(tmp_path / f"archive/ct/b{path.name}")
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(series)))
    sitk.WriteImage(sitk.DICOMOrient(image, "ASR"), tmp_path / "archive/sagittal.nii")

    results = tmp_path / "archive/results"
    assert [raydent.annotate(tmp_path / "archive", results).tried for _ in range(2)] == [3, 0]
    rows = [row for row in tables(results)["implants"] if row["site"] == site["site"]]
    assert sorted(row["scan"].partition("#")[0] for row in rows) == ["ct", "ct", "sagittal.nii"]
    assert np.abs([[row[axis] - site[axis] for axis in "xyz"] for row in rows]).max() < 0.3


def test_when_nearly_everything_fails_the_run_stops_and_says_why(tmp_path):
    (tmp_path / "archive").mkdir()
    for index in range(2000):
        (tmp_path / f"archive/{index}.stl").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(RaydentError, match=r"Stopped early.*lfs_pointer"):
        raydent.annotate(tmp_path / "archive", tmp_path / "results")


def test_a_dry_run_tells_what_a_run_finds_and_writes_nothing(mixed, tmp_path):
    forecast = raydent.annotate(mixed[0], tmp_path / "results", dry_run=True)
    assert {name: forecast.outcomes[name] for name in ("arch", "tooth", "cbct", "skipped as 3shape")} == {
        "arch": 3,
        "tooth": 4,
        "cbct": 1,
        "skipped as 3shape": 1,
    }
    assert "3Shape" in str(forecast) and forecast.core_seconds > 0
    assert not list(tmp_path.iterdir())


def test_other_peoples_files_are_never_replaced(mixed, tmp_path):
    (tmp_path / "teeth.parquet").write_text("mine")
    with pytest.raises(UsageError, match="not a raydent results folder"):
        raydent.annotate(mixed[0], tmp_path)
    with pytest.raises(UsageError, match="folder of their own"):
        raydent.annotate(mixed[0], mixed[0])


def test_large_sources_go_to_workers_that_reserve_memory_for_them():
    def build():
        import ray

        reserved = ray.get_runtime_context().get_assigned_resources().get("memory", 0)
        return lambda tasks: (tasks[0].source.name, reserved)

    sizes = {"small": 10**6, "large": 3 * 10**8}
    tasks = [Task(Source(name, "volume", (listing.File(name, size, ""),))) for name, size in sizes.items()]
    assert dict(batches.run(tasks, [batches.Step(build)])) == {"small": 0, "large": 8 * sizes["large"]}
