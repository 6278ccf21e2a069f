"""An import holds only what its reviewer did."""

import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.transform import Rotation

import raydent
from raydent import UsageError
from tests.decisions.clinic import AXIS, HEAD, LOWER, POSE, RELEASED, UPPER, Clinic, clear, move, noted
from tests.review.exports import markups, read_csv, save_as_slicer, write_csv

BETWEEN_THE_SITES = (-20.0, 5.0, -38.0)


@pytest.mark.parametrize("order", [1, -1])
def test_two_exports_of_an_accepted_arch_merge_in_either_order(clinic, order):
    accepted = clinic.export()
    for row in accepted.tables["teeth"]:
        row["reviewed"] = "yes"
    clinic.take(accepted)
    first, second = clinic.export(), clinic.export()
    moved = [move(first.tooth(11)), move(second.tooth(12))]
    for export in [first, second][::order]:
        summary = clinic.take(export)
        assert (summary.imported, summary.notes) == (1, {})
    assert [clinic.tooth(11)["x"], clinic.tooth(12)["x"]] == moved
    assert clinic.take(first).imported == 0


@pytest.mark.parametrize("order", [1, -1])
def test_in_a_conflict_the_newer_export_stands_and_the_conflict_is_named(clinic, order):
    older, newer = clinic.export(), clinic.export()
    move(older.tooth(11), 1)
    expected = move(newer.tooth(11), 2)
    first, second = [older, newer][::order]
    clinic.take(first, reviewer="Ana")
    [conflict] = noted(clinic.take(second, reviewer="Ben"), "conflict")
    assert conflict.startswith(f"{UPPER}, tooth 11") and "Ana" in conflict
    assert clinic.tooth(11)["x"] == expected
    assert [row["about"] for row in read_csv(clinic.results / "import-notes.csv")] == [conflict]


def test_a_decision_says_who_when_what_and_why(clinic):
    export = clinic.export()
    before, after = float(export.tooth(11)["x"]), move(export.tooth(11))
    export.tooth(11)["comment"] = "=too far"
    export.tooth(12).update(reviewed="x", reviewer="Ben")
    clinic.take(export, reviewer="Ana")
    changed, accepted = clinic.rows("decisions")
    assert [changed[name] for name in ("scan", "case", "item", "action", "reviewer", "comment")] == [
        *(UPPER, "p1", "tooth 11", "change", "Ana", "=too far")
    ]
    assert (accepted["action"], accepted["reviewer"]) == ("accept", "Ben")
    assert f'"x":{round(before, 6)}' in changed["seen"] and f'"x":{after}' in changed["value"]
    assert changed["seen_at"] < changed["logged_at"]


@pytest.mark.parametrize("order", [1, -1])
def test_accepting_the_sites_keeps_one_that_another_reviewer_added(clinic, order):
    adding, accepting = clinic.export(), clinic.export()
    adding.add_site(BETWEEN_THE_SITES)
    for row in accepting.tables["implants"]:
        row["reviewed"] = "yes"
    for export in [adding, accepting][::order]:
        assert not clinic.take(export).notes
    assert [(row["site"], row["reviewed"]) for row in clinic.rows("implants")] == [
        (1, True),
        (2, True),
        (3, True),
    ]


@pytest.mark.parametrize("cleared", [{}, {"proposed": ""}])
def test_a_site_added_by_copying_a_row_leaves_the_original(clinic, cleared):
    export = clinic.export()
    export.tables["implants"].append(
        export.site(1) | cleared | {"site": "7"} | dict(zip("xyz", BETWEEN_THE_SITES, strict=True))
    )
    clinic.take(export)
    assert [(row["site"], row["reviewed"]) for row in clinic.rows("implants")] == [
        (1, False),
        (2, False),
        (7, True),
    ]


@pytest.mark.parametrize("keep_proposed", [True, False])
@pytest.mark.parametrize("decimals", [1, 2, 4])
def test_rounding_decides_nothing_with_or_without_the_proposed_column(clinic, decimals, keep_proposed):
    export, exact = clinic.export(), clinic.tooth(11)
    for rows, numbers in zip(export.tables.values(), (POSE, AXIS), strict=True):
        for row in rows:
            row |= {name: round(float(row[name]), decimals) for name in numbers}
            if not keep_proposed:
                del row["proposed"]
    moved = move(export.tooth(11), 0.5)
    assert clinic.take(export).imported == 1
    [tooth] = clinic.reviewed()
    assert [tooth[name] for name in POSE] == pytest.approx(
        [(exact | {"x": moved})[name] for name in POSE], abs=1e-4
    )
    assert not clinic.reviewed("implants")


def test_a_whole_number_typed_over_a_value_is_no_rounding(clinic):
    export = clinic.export()
    row = max(export.tables["teeth"], key=lambda row: abs(round(float(row["x"])) - float(row["x"])))
    row["x"] = round(float(row["x"]))
    clinic.take(export)
    assert [tooth["x"] for tooth in clinic.reviewed()] == [row["x"]]


def test_a_copy_of_the_results_table_gives_only_what_was_changed(clinic, tmp_path):
    copy = shutil.copy(clinic.results / "teeth.parquet", tmp_path / "copy.parquet")
    assert clinic.annotate(corrections=copy).imported == 0
    with pytest.raises(UsageError, match="nobody has changed or accepted"):
        raydent.prepare(clinic.archive, copy, tmp_path / "dataset")

    teeth = pd.read_parquet(copy)
    teeth.loc[3, "x"] += 1
    teeth.to_parquet(copy)
    clinic.annotate(corrections=copy)
    assert [row["x"] for row in clinic.reviewed()] == [teeth["x"][3]]


def test_a_copy_of_another_models_table_is_no_review(clinic, tmp_path):
    copy = shutil.copy(clinic.results / "teeth.parquet", tmp_path / "copy.parquet")
    summary = clinic.annotate(corrections=copy, pose_model=RELEASED / "model", redo=True)
    assert (summary.imported, len(noted(summary, "another model"))) == (0, 28)


def test_a_table_of_ones_own_as_matrices_and_as_points(clinic, tmp_path):
    tooth, site = clinic.tooth(13), clinic.rows("implants")[0]
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_rotvec([0, 0, 1]).as_matrix(), [tooth[name] for name in "xyz"]
    cells = {f"m{row}{column}": pose[row, column] for row in range(4) for column in range(4)}
    (own := tmp_path / "own").mkdir()
    write_csv(own / "teeth.csv", [{"scan": UPPER, "fdi": 13, **cells}, {"scan": UPPER, "fdi": 48, **cells}])
    points = [
        {"scan": HEAD, "site": "a", "x": site["x"] + 1, "y": site["y"], "z": site["z"] + dz} for dz in (-2, 2)
    ]
    write_csv(own / "implants.csv", points)
    summary = clinic.annotate(corrections=own)
    assert [row["qz"] for row in clinic.reviewed()] == pytest.approx([np.sin(0.5)])
    assert [(row["x"], row["dz"]) for row in clinic.rows("implants")] == [pytest.approx((site["x"] + 1, -1))]
    assert [name.partition(" (")[0] for name in noted(summary, "nothing that is in")] == [
        f"{UPPER}, tooth 48"
    ]
    assert clinic.annotate(corrections=own).imported == 0


def test_a_new_number_alone_is_a_decision_and_merges_with_a_new_pose(clinic):
    renumbering, moving = clinic.export(), clinic.export()
    renumbering.tooth(17)["fdi"] = "18"
    clinic.take(renumbering)
    assert (clinic.tooth(17)["fdi"], clinic.tooth(17)["reviewed"]) == (18, False)
    moved = move(moving.tooth(17))
    assert not clinic.take(moving).notes
    assert (clinic.tooth(17)["fdi"], clinic.tooth(17)["x"]) == (18, moved)


def test_a_number_that_another_tooth_has_waits_until_it_is_free(clinic):
    first, second = clinic.export(), clinic.export()
    first.tooth(16)["fdi"] = "17"
    first.tooth(11)["fdi"] = "19"
    summary = clinic.take(first)
    assert noted(summary, "has the same one") == [f"{UPPER}, tooth 16"] and noted(
        summary, "not an FDI number"
    )
    assert (clinic.tooth(16)["fdi"], clinic.tooth(11)["fdi"]) == (16, 11)
    second.tooth(17)["fdi"] = "18"
    assert not clinic.take(second).notes
    assert (clinic.tooth(16)["fdi"], clinic.tooth(17)["fdi"]) == (17, 18)


@pytest.mark.parametrize(("anew", "word"), [(True, "no"), (True, "FALSE"), (False, "no")])
def test_decisions_are_taken_back(clinic, anew, word):
    before, export = clinic.rows("teeth", UPPER), clinic.export()
    move(export.tooth(11))
    export.tooth(17).update(fdi="18", reviewed="yes")
    clear(export.tooth(12))
    clear(export.site(2))
    clinic.take(export)
    assert clinic.tooth(12) is None and len(clinic.rows("implants")) == 1

    export = clinic.export() if anew else export
    for row in (*map(export.tooth, (11, 12, 17)), export.tables["implants"][-1]):
        row["reviewed"] = word
    clinic.take(export)
    assert clinic.rows("teeth", UPPER) == before and len(clinic.rows("implants")) == 2
    assert not clinic.rows("decisions")


def test_a_ruler_is_no_implant_but_a_line_named_site_is(clinic):
    folder = clinic.export(format="slicer", scan=[HEAD])
    path, line = markups(folder)[0]
    for name, x in (("L", -20), ("Site", -10)):
        points = [{"label": f"{name}-{end}", "position": [x, 5, -38 - 9 * end]} for end in (0, 1)]
        save_as_slicer(path.with_name(f"saved {x}.mrk.json"), line | {"controlPoints": points})
    summary = clinic.annotate(corrections=folder)
    assert [row["x"] for row in clinic.reviewed("implants")] == [-10]
    assert noted(summary, "measurements") == [str(path.with_name("saved -20.mrk.json"))]


@pytest.fixture
def no_site(in_process, tmp_path, monkeypatch):
    monkeypatch.setattr("raydent.implants.sites.locator.link", lambda *_, **__: [])
    return Clinic.annotated(tmp_path)


def test_a_scan_with_no_site_is_queued_and_a_missed_gap_is_added_in_slicer(no_site):
    assert "no_site" in (no_site.results / "report.html").read_text()
    folder = no_site.export(format="slicer", queue=True)
    [(path, blank)] = [each for each in markups(folder) if HEAD in str(each[0])]
    points = [{"label": "implant-1", "position": list(BETWEEN_THE_SITES)}]
    save_as_slicer(path.with_name("F.mrk.json"), blank | {"controlPoints": points})
    no_site.annotate(corrections=folder)
    assert [(row["site"], row["x"], row["reviewed"]) for row in no_site.rows("implants")] == [(1, -20, True)]


def test_that_a_scan_has_no_site_is_confirmed_becomes_a_label_and_outlives_the_model(
    no_site, monkeypatch, tmp_path
):
    export = no_site.export(queue=True)
    export.tables["implants"][0]["reviewed"] = "yes"
    no_site.take(export)
    assert not no_site.export(queue=True).tables["implants"]
    prepared = raydent.prepare(
        no_site.archive, no_site.results, tmp_path / "set", validation_share=0, test_share=0
    )
    assert list(prepared.samples) == ["slices"]

    monkeypatch.setattr("raydent.implants.sites.locator.link", raydent.implants.sites.linking.link)
    assert no_site.annotate(ird=False, redo=True).tried == 1
    assert not no_site.rows("implants")
    assert raydent.evaluate(no_site.results, no_site.results)["implants"]["false_sites"] == 2


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("adds_later", [True, False])
def test_no_site_against_an_added_one_is_a_conflict(no_site, order, adds_later):
    confirming, adding = [no_site.export(), no_site.export()][:: 1 if adds_later else -1]
    confirming.tables["implants"][0]["reviewed"] = "yes"
    adding.add_site(BETWEEN_THE_SITES)
    first, second = [confirming, adding][::order]
    no_site.take(first)
    assert noted(no_site.take(second), "conflict")
    assert len(no_site.rows("implants")) == adds_later


def test_rejected_sites_still_count_against_the_model(clinic):
    export = clinic.export()
    for row in export.tables["implants"]:
        clear(row)
    clinic.take(export)
    assert not clinic.rows("implants")
    assert raydent.evaluate(clinic.results, export.folder)["implants"]["false_sites"] == 2


@pytest.mark.parametrize("through", ["results", "export"])
def test_decisions_carry_over_to_new_results(clinic, tmp_path, through):
    export = clinic.export()
    move(export.tooth(31, LOWER))
    clear(export.tooth(12))
    clinic.take(export)
    given = clinic.results if through == "results" else clinic.export().folder
    other = Clinic(tmp_path / "other")
    other.archive = clinic.archive
    assert [other.annotate(corrections=given).imported for _ in range(2)] == [2, 0]
    assert other.tooth(31, LOWER)["x"] == clinic.tooth(31, LOWER)["x"] and other.tooth(12) is None
