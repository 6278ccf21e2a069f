"""Edits that could be taken for others, and traces that pruning could leave."""

import gzip
import shutil
import zipfile

import pyarrow.parquet as pq
import pytest

import raydent
from raydent import UsageError
from tests.decisions.clinic import AXIS, HEAD, LOWER, POSE, UPPER, clear, move, noted, snapshot

pytestmark = pytest.mark.usefixtures("in_process")


def site_ys(clinic):
    return sorted(row["y"] for row in clinic.rows("implants", HEAD))


def files_that_name(word, folder):
    def text_of(path, content):
        return str(pq.read_table(path).to_pylist()) if path.suffix == ".parquet" else content.decode("latin1")

    return [path.name for path, content in snapshot(folder).items() if word in text_of(path, content)]


@pytest.mark.parametrize("in_one_export", [True, False])
def test_a_site_may_be_added_where_a_moved_one_was(clinic, in_one_export):
    before, export = site_ys(clinic), clinic.export()
    x, y, z = (float(export.site(1)[axis]) for axis in "xyz")
    export.site(1)["y"] = y + 7
    if not in_one_export:
        clinic.take(export)
        export = clinic.export()
    export.add_site([x, y, z])
    for _ in range(2):
        assert not noted(clinic.take(export), "conflict")
        assert site_ys(clinic) == pytest.approx(sorted([*before, y + 7]), abs=1e-3)


def test_a_row_copied_to_another_scan_changes_neither(clinic):
    other = bytearray(gzip.decompress((clinic.archive / HEAD).read_bytes()))
    other[-2] ^= 1
    (clinic.archive / "p4.nii").write_bytes(other)
    clinic.annotate()
    before, export = clinic.rows("implants"), clinic.export()
    row = next(row for row in export.tables["implants"] if row["scan"] == HEAD)
    export.tables["implants"].append(row | {"scan": "p4.nii", "site": "9", "y": float(row["y"]) + 8})
    assert noted(clinic.take(export), "another scan's") == ["p4.nii"]
    assert clinic.rows("implants") == before


def test_sites_that_a_table_leaves_out_are_named_as_rejected(clinic):
    export = clinic.export()
    export.tables["implants"] = [export.site(1) | {"reviewed": "yes"}]
    assert len(noted(clinic.take(export), "are rejected")) == 1
    assert len(site_ys(clinic)) == 1


@pytest.mark.parametrize(("rows", "decimals"), [(slice(10), 2), (slice(None), 0)])
def test_rounding_some_rows_or_to_whole_numbers_decides_nothing(clinic, rows, decimals):
    export = clinic.export()
    for row in (*export.tables["teeth"][rows], *export.tables["implants"]):
        row |= {name: round(float(row[name]), decimals) for name in {*POSE, *AXIS} & row.keys()}
    with pytest.raises(UsageError):
        clinic.take(export)


def test_a_new_number_is_taken_back_in_a_later_export(clinic):
    for change, fdi in (({"fdi": 18}, 18), ({"reviewed": "no"}, 17)):
        export = clinic.export()
        export.tooth(17).update(change)
        clinic.take(export)
        assert clinic.tooth(17)["fdi"] == fdi


def test_a_number_waits_even_if_its_pose_was_accepted_under_it(clinic):
    export = clinic.export()
    clear(export.tooth(17))
    export.tooth(16)["fdi"] = 17
    clinic.take(export)
    for label, word in ((16, "yes"), (17, "no")):
        export = clinic.export()
        export.tooth(label)["reviewed"] = word
        clinic.take(export)
    assert [clinic.tooth(label)["fdi"] for label in (16, 17)] == [16, 17]


def test_a_change_to_a_row_that_is_taken_back_is_named(clinic):
    for word in ("", "no"):
        export = clinic.export()
        move(export.tooth(11))
        export.tooth(11)["reviewed"] = word
        summary = clinic.take(export)
    assert noted(summary, "say no") and not clinic.reviewed()


def test_another_folders_decisions_on_absent_scans_are_named(clinic, tmp_path):
    move((export := clinic.export()).tooth(11))
    clinic.take(export)
    shutil.rmtree(clinic.archive / "p1")
    summary = raydent.annotate(clinic.archive, tmp_path / "new", corrections=clinic.results)
    assert noted(summary, "not in the results") == [UPPER]


def test_a_patient_is_forgotten_although_another_has_their_old_folder(clinic):
    export = clinic.export()
    export.tooth(11).update(reviewed="yes", comment="Smith chipped it")
    clinic.take(export)
    (clinic.archive / "p1").rename(clinic.archive / "Smith")
    clinic.annotate()
    (clinic.archive / "p1").mkdir()
    for suffix in ("ply", "json"):
        shutil.copy(clinic.archive / f"p2/lower.{suffix}", clinic.archive / f"p1/upper.{suffix}")
    clinic.annotate()
    shutil.rmtree(clinic.archive / "Smith")
    clinic.annotate(prune=True, erase_decisions=True)
    assert files_that_name("Smith", clinic.results) == []


def test_a_patient_in_a_zip_is_forgotten_by_excluding_them(clinic):
    with zipfile.ZipFile(clinic.archive / "2019.zip", "w") as archive:
        for name in ("Smith/Anna", "Jones/Bo"):
            archive.write(clinic.archive / LOWER, f"{name}.ply")
            archive.write(clinic.archive / "p2/lower.json", f"{name}.json")
    clinic.annotate()
    assert "zips.parquet" in files_that_name("Anna", clinic.results)
    clinic.annotate(exclude=["Smith"], prune=True)
    assert files_that_name("Anna", clinic.results) == []


def test_pruning_keeps_its_own_imports_notes_but_none_on_forgotten_scans(clinic):
    older, newer = clinic.export(), clinic.export()
    for export, mm in ((older, 1), (newer, 2)):
        move(export.tooth(11), mm)
        move(export.tooth(31, LOWER), mm)
    clinic.take(newer)
    shutil.rmtree(clinic.archive / "p2")
    clinic.take(older, prune=True, erase_decisions=True)
    assert UPPER in (clinic.results / "import-notes.csv").read_text()
    assert files_that_name(LOWER, clinic.results) == []
    clinic.take(older)
    clinic.annotate(prune=True)
    assert files_that_name(LOWER, clinic.results) == []
