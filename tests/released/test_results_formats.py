"""Results, corrections and exports of the first release come through whole."""

import json

import pyarrow.parquet as pq
import pytest

import raydent
from raydent import UsageError
from tests.decisions.clinic import AXIS, HEAD, LOWER, POSE, UPPER, Clinic, Export, move, noted, snapshot
from tests.review.exports import markups, save_as_slicer

TABLES = ("scans", "teeth", "implants", "slices", "crown_slices")


@pytest.fixture
def old(format_1, in_process):
    return Clinic(format_1)


def assert_same_rows(old, stored, tables, key=repr):
    for name in tables:
        now = [{column: row[column] for column in stored[name][0]} for row in old.rows(name)]
        assert len(now) == len(stored[name])
        for row, before in zip(sorted(now, key=key), sorted(stored[name], key=key), strict=True):
            assert row.pop("flags", None) == before.get("flags")
            assert row == pytest.approx({column: before[column] for column in row}, abs=1e-3)


def stored_rows(old):
    return {name: pq.read_table(old.results / f"{name}.parquet").to_pylist() for name in TABLES}


def by_name(row):
    return row["scan"], str(row.get("label")), row.get("site", 0), row.get("slice", 0)


def test_they_are_read_without_being_changed(old, tmp_path):
    before = snapshot(old.results)
    export = old.export()
    assert sum(row["reviewed"] == "true" for rows in export.tables.values() for row in rows) == 4
    assert len(markups(old.export(format="slicer"))) == 29
    assert raydent.evaluate(old.results, old.folder / "poses.csv")["teeth"]["teeth"] == 4
    assert raydent.draw(old.results, UPPER).width > 300
    prepared = raydent.prepare(old.archive, old.results, tmp_path / "set", validation_share=0, test_share=0)
    assert prepared.samples["teeth"] == 3 and prepared.samples["slices"] > 0
    assert old.annotate(dry_run=True).found == {"mesh": 2, "volume": 1}
    assert snapshot(old.results) == before


@pytest.mark.parametrize("renamed", [False, True])
def test_the_next_run_keeps_every_row_and_correction(old, renamed):
    stored = stored_rows(old)
    if renamed:
        (old.archive / "p1").rename(old.archive / "p9")
        for row in stored["teeth"]:
            row["scan"] = row["scan"].replace("p1", "p9")
    assert old.annotate(prune=True).tried == 3
    assert_same_rows(old, stored, ["teeth", "implants", "slices"], by_name)
    assert not (old.results / "corrections.json").exists()
    (old.archive / "p3").rename(old.archive / "p8")
    assert old.annotate(prune=True).tried == 1
    assert [(row["scan"], row["x"]) for row in old.rows("implants")] == [
        ("p8/cbct.nii.gz", stored["implants"][0]["x"])
    ]


def test_a_scan_that_is_gone_keeps_its_rows_and_corrections(old):
    stored = stored_rows(old)
    (old.archive / UPPER).unlink()
    with pytest.raises(UsageError, match="erase 3 decision"):
        old.annotate(prune=True)
    assert_same_rows(old, stored, ["teeth"], by_name)


def test_lost_corrections_are_noticed(old):
    (old.results / "corrections.json").unlink()
    with pytest.raises(UsageError, match=r"missing.*corrections\.json"):
        old.annotate()


def test_some_sites_that_were_replaced_stay_replaced(old):
    corrections = json.loads((old.results / "corrections.json").read_text())
    corrections[HEAD]["replaced"] = [[corrections[HEAD]["sites"][0][name] for name in "xyz"]]
    (old.results / "corrections.json").write_text(json.dumps(corrections))
    old.annotate()
    assert [(row["site"], row["reviewed"]) for row in old.rows("implants")] == [(1, True), (2, False)]


def test_an_old_csv_export_decides_only_what_was_edited(old):
    stored, export = stored_rows(old), Export(old.folder / "csv")
    assert old.take(export).imported == 0
    assert_same_rows(old, stored, ["teeth", "implants"], by_name)
    moved = [move(export.tooth(11)), move(export.tooth(31, LOWER)), move(export.site(1))]
    export.tooth(27)["fdi"] = "28"
    summary = old.take(export)
    assert (summary.imported, summary.notes) == (4, {})
    assert [old.tooth(11)["x"], old.tooth(31, LOWER)["x"], old.rows("implants")[0]["x"]] == moved
    assert (old.tooth(27)["fdi"], old.tooth(17)["fdi"]) == (28, 18)


def test_an_old_slicer_export_from_before_a_correction_does_not_undo_it(old):
    corrected = old.tooth(11)
    planes = {markup["name"]: (path, markup) for path, markup in markups(old.folder / "slicer")}
    for name in ("11", "21"):
        path, plane = planes[name]
        save_as_slicer(path.with_name(f"{name}.mrk.json"), plane | {"locked": True})
    summary = old.annotate(corrections=old.folder / "slicer")
    assert [name.partition(" (")[0] for name in noted(summary, "newer decision")] == [f"{UPPER}, tooth 11"]
    assert [old.tooth(11)[name] for name in POSE] == [corrected[name] for name in POSE]
    assert old.tooth(21)["reviewed"] and len(old.rows("implants")) == 1


def test_old_results_are_corrections_for_new_ones(old, tmp_path):
    new = Clinic(tmp_path / "new")
    new.archive = old.archive
    new.annotate(corrections=old.results)
    assert [[row[name] for name in AXIS] for row in new.rows("implants")] == [
        [row[name] for name in AXIS] for row in old.rows("implants")
    ]
    assert [row["fdi"] for row in new.reviewed()] == [11, 12, 18]
