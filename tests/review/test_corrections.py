import shutil
from collections import Counter

import numpy as np
import pytest

import raydent
from raydent.review.labels import PARTLY_REVIEWED, read_labels
from raydent.stages.stage import STARTERS
from raydent.training import dataset
from tests.processes import tables
from tests.review.exports import markups, read_csv, save_as_slicer, write_csv

UPPER, LOWER = "mouth-3-0000/upper.ply", "mouth-3-0000/lower.ply"


def reviewed(results, table="teeth"):
    return [row for row in tables(results)[table] if row["reviewed"]]


def with_several_sites(results):
    [(scan, count)] = Counter(row["scan"] for row in tables(results)["implants"]).most_common(1)
    assert count > 1
    return scan, count


def correct_two_teeth(results, folder):
    """One of the upper arch is moved, and one of the lower accepted."""
    raydent.export(results, folder)
    rows = read_csv(folder / "teeth.csv")
    moved, accepted = (next(row for row in rows if row["scan"] == scan) for scan in (UPPER, LOWER))
    moved["x"], accepted["reviewed"] = float(moved["x"]) + 0.5, "Yes"
    write_csv(folder / "teeth.csv", rows)
    return moved, accepted


@pytest.mark.usefixtures("shared_ray")
def test_corrections_leave_the_queue_outlive_a_model_and_lapse_with_their_scan(own, tmp_path):
    manifest, results = own
    moved, accepted = correct_two_teeth(results, tmp_path / "out")
    assert raydent.evaluate(results, tmp_path / "out")["teeth"]["origin_l2_mm"] == pytest.approx(0.25)
    raydent.annotate(manifest, results, corrections=tmp_path / "out")
    published = reviewed(results)
    assert {row["scan"]: row["x"] for row in published} == {UPPER: moved["x"], LOWER: float(accepted["x"])}
    # The model's own answers are still what is evaluated.
    assert raydent.evaluate(results, tmp_path / "out")["teeth"]["origin_l2_mm"] == pytest.approx(0.25)
    raydent.export(results, tmp_path / "queue", share=1)
    assert len(read_csv(tmp_path / "queue/teeth.csv")) == len(tables(results)["teeth"]) - 2

    model = shutil.copytree(STARTERS / "poses", tmp_path / "model")
    (model / "model.json").write_text((model / "model.json").read_text() + " ")
    sidecar = (manifest.parent / UPPER).with_suffix(".json")
    sidecar.write_text(sidecar.read_text().replace("21", "0"))
    summary = raydent.annotate(manifest, results, pose_model=model, redo=True, corrections=tmp_path / "out")
    assert reviewed(results) == [row for row in published if row["scan"] == LOWER]
    assert [names for cause, names in summary.notes.items() if "set aside" in cause] == [[UPPER]]

    prepared = raydent.prepare(
        manifest, tmp_path / "out", tmp_path / "dataset", validation_share=0, test_share=0
    )
    assert [shard.rows for shard in dataset.read_index(prepared.dataset)] == [1]


def test_pruning_a_scan_erases_its_corrections_and_its_picture(own, tmp_path):
    manifest, results = own
    correct_two_teeth(results, tmp_path / "out")
    raydent.annotate(manifest, results, corrections=tmp_path / "out")
    pictures = len(list((results / "pictures").iterdir()))
    for name in ("mouth-3-0000", "=1+1", "loose"):
        shutil.rmtree(manifest.parent / name)
    assert raydent.annotate(manifest.parent, results, prune=True, erase_decisions=True).tried == 0
    assert 0 < len(list((results / "pictures").iterdir())) < pictures
    assert not any(b"mouth-3" in path.read_bytes() for path in results.rglob("*") if path.is_file())


def test_one_site_moved_in_slicer_leaves_the_others_to_review(own, tmp_path):
    manifest, results = own
    scan, count = with_several_sites(results)
    raydent.export(results, tmp_path / "out", format="slicer", scan=[scan])
    path, line = markups(tmp_path / "out")[0]
    line["controlPoints"][1]["position"][0] += 2
    for folder in (path.parent, tmp_path / "alone"):  # beside the export, or as the only file saved
        save_as_slicer(folder / "L.mrk.json", line, system="RAS")
        labels = read_labels(str(folder))
        assert not labels.by_stage["implants"] and labels.left_out[PARTLY_REVIEWED] == [scan]

    raydent.annotate(manifest, results, corrections=tmp_path / "alone")
    after, [site] = tables(results), reviewed(results, "implants")
    start, end = np.array([point["position"] for point in line["controlPoints"]])
    assert sum(row["scan"] == scan for row in after["implants"]) == count
    assert [site[name] for name in ("dx", "dy", "dz")] == pytest.approx(
        (end - start) / np.linalg.norm(end - start)
    )
    points = [
        [row[name] for name in "xyz"]
        for row in after["slices"]
        if (row["scan"], row["site"]) == (scan, site["site"])
    ]
    assert len(points) > 20 and np.abs(np.cross(points - start, end - start)).max() < 1e-6


def test_sites_are_rejected_accepted_and_added_in_slicer(own, tmp_path):
    manifest, results = own
    scan, count = with_several_sites(results)
    raydent.export(results, tmp_path / "out", format="slicer", scan=[scan])
    (path, rejected), *others = markups(tmp_path / "out")
    drawn = [
        {"position": np.add(point["position"], 5).tolist()} for point in reversed(rejected["controlPoints"])
    ]
    save_as_slicer(path.with_name("Site.mrk.json"), rejected | {"controlPoints": drawn})
    for point in rejected["controlPoints"]:
        point |= {"position": "", "positionStatus": "undefined"}
    for number, line in enumerate([rejected, *(line | {"locked": True} for _, line in others)]):
        save_as_slicer(path.with_name(f"L_{number}.mrk.json"), line)
    assert len(read_labels(str(tmp_path / "out")).by_stage["implants"][scan]) == count

    raydent.annotate(manifest, results, corrections=tmp_path / "out")
    sites = [row for row in tables(results)["implants"] if row["scan"] == scan]
    assert sorted(row["site"] for row in sites) == list(range(2, count + 2))
    assert all(row["reviewed"] and (row["dz"] > 0) == (row["jaw"] == "upper") for row in sites)


def test_clearing_a_site_in_a_spreadsheet_says_that_the_scan_has_none(own, tmp_path):
    manifest, results = own
    scan, _ = with_several_sites(results)
    raydent.export(results, tmp_path / "out")
    cleared = dict.fromkeys(["x", "y", "z", "dx", "dy", "dz"], "")
    rows = [row | cleared if row["scan"] == scan else row for row in read_csv(tmp_path / "out/implants.csv")]
    write_csv(tmp_path / "out/implants.csv", rows)
    assert read_labels(str(tmp_path / "out")).by_stage["implants"] == {scan: []}
    raydent.annotate(manifest, results, corrections=tmp_path / "out")
    assert not [
        row for name in ("implants", "slices") for row in tables(results)[name] if row["scan"] == scan
    ]
