"""ZIPs are folders, and no file that might hold a scan goes without a row."""

import io
import os
import shutil
import zipfile

import numpy as np
import pytest

import raydent
from raydent import ScanError
from raydent.archive import zips
from raydent.archive.staging import stage
from raydent.implants.reading import read_volume, write_dicom
from raydent.implants.volume import Volume
from raydent.scans.discovery import discover
from tests import processes
from tests.decisions.clinic import HEAD, RELEASED, Clinic, move, snapshot

pytestmark = pytest.mark.usefixtures("in_process")


def zipped(files, method=zipfile.ZIP_DEFLATED):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def files_of(folder, prefix=""):
    return {prefix + str(path.relative_to(folder)): data for path, data in snapshot(folder).items()}


def outcomes(clinic):
    return {row["scan"]: row["reason"] or row["status"] for row in clinic.rows("scans")}


@pytest.fixture
def clinic(tmp_path):
    (tmp_path / "archive").mkdir()
    return Clinic(tmp_path)


def test_zipped_scans_get_the_same_answers_patients_and_decisions(tmp_path, monkeypatch):
    clinic = Clinic.annotated(tmp_path)
    volume = read_volume(clinic.archive / HEAD)
    write_dicom(Volume(volume.voxels.astype(np.int16), volume.index_to_patient), tmp_path / "dicom", seed=1)
    export = clinic.export()
    move(export.tooth(11))
    clinic.take(export)
    loose = {name: [row["x"] for row in clinic.rows(name)] for name in ("teeth", "implants")}

    (clinic.archive / "p1.ZIP").write_bytes(zipped(files_of(clinic.archive / "p1", "p1\\"), zipfile.ZIP_LZMA))
    inner = {
        "p2.zip": zipped(files_of(clinic.archive / "p2")),
        "p3/cbct.zip": zipped(files_of(tmp_path / "dicom")),
    }
    (clinic.archive / "2019.zip").write_bytes(zipped(inner | {"notes.txt": "", "__MACOSX/._p2.zip": "x"}))
    for name in ("p1", "p2", "p3"):
        shutil.rmtree(clinic.archive / name)
    before = snapshot(clinic.archive)
    assert clinic.annotate(prune=True).overview.not_scans == 2
    assert snapshot(clinic.archive) == before
    assert {row["scan"]: row["case"] for row in clinic.rows("scans")} == {
        "p1.ZIP/p1/upper.ply": "p1",
        "2019.zip/p2.zip/lower.ply": "p2",
        "2019.zip/p3/cbct.zip": "p3",
    }
    for name, xs in loose.items():
        assert sorted(row["x"] for row in clinic.rows(name)) == pytest.approx(sorted(xs), abs=1e-3)
    assert raydent.draw(clinic.results, "2019.zip/p2.zip/lower.ply").width > 300
    assert len(raydent.estimate_poses(clinic.archive / "p1.ZIP")) == 14

    monkeypatch.setattr(zips, "_opened", lambda url: pytest.fail(f"{url} was opened"))
    assert clinic.annotate().tried == 0
    (clinic.archive / "2019.zip").unlink()
    clinic.annotate(prune=True)
    assert "p2" not in repr(
        raydent.archive.storage.read_parquet(str(clinic.results / "zips.parquet")).to_pylist()
    )


def test_a_manifest_names_a_zip_or_a_file_in_one(clinic):
    for name in ("a", "b"):
        (clinic.archive / f"{name}.zip").write_bytes(
            zipped(files_of(RELEASED / "archive/p1") | {"x/other.stl": ""})
        )
    (clinic.archive / "m.csv").write_text("scan,case\na.zip,A\nb.zip/upper.ply,B\n")
    raydent.annotate(clinic.archive / "m.csv", clinic.results)
    cases = {row["scan"]: row["case"] for row in clinic.rows("scans")}
    assert cases == {"a.zip/upper.ply": "A", "a.zip/x/other.stl": "A", "b.zip/upper.ply": "B"}
    assert len(clinic.rows("teeth")) == 28


def test_a_zip_that_cannot_be_read_is_one_failed_row(clinic, monkeypatch):
    monkeypatch.setattr(zips, "MAX_FILES", 5)
    sound = zipped({"a.stl": os.urandom(999)})
    entry = sound.index(b"PK\x01\x02")

    def with_field(offset, value):
        return sound[: entry + offset] + value + sound[entry + offset + len(value) :]

    contents = {
        "cut.zip": sound[:500],
        "empty.zip": b"",
        "locked.zip": with_field(8, b"\x01"),
        "deflate64.zip": with_field(10, b"\x09"),
        "bomb.zip": with_field(24, (4_000_000_000).to_bytes(4, "little")),
        "many.zip": zipped({f"{index}.stl": "" for index in range(6)}),
        "deep.zip": zipped({"b.zip": zipped({"c.zip": zipped({"d.zip": sound})})}),
        "flipped.zip": sound[:300] + bytes([sound[300] ^ 1]) + sound[301:],
        "outer.zip": zipped({"cut.zip": sound[:500]}),
    }
    for name, content in contents.items():
        (clinic.archive / name).write_bytes(content)
    assert clinic.annotate().failed == len(contents)
    assert outcomes(clinic) == {
        **dict.fromkeys(
            ["cut.zip", "empty.zip", "deflate64.zip", "flipped.zip/a.stl", "outer.zip/cut.zip"], "unreadable"
        ),
        **dict.fromkeys(["bomb.zip", "many.zip", "deep.zip/b.zip/c.zip/d.zip"], "too_large"),
        "locked.zip": "encrypted",
    }
    assert "deflate64, which is not read" in processes.scans(clinic.results)["deflate64.zip"]["message"]
    with pytest.raises(ScanError, match="needs a password"):
        raydent.locate_implants(clinic.archive / "locked.zip")


def test_a_zip_that_breaks_takes_no_answers_with_it(clinic):
    (clinic.archive / "a.zip").write_bytes(content := zipped(files_of(RELEASED / "archive/p1")))
    clinic.annotate()
    (clinic.archive / "a.zip").write_bytes(content[:-99])
    clinic.annotate(prune=True)
    assert outcomes(clinic) == {"a.zip": "unreadable", "a.zip/upper.ply": "done"}
    (clinic.archive / "a.zip").write_bytes(content)
    summary = clinic.annotate()
    assert (summary.tried, summary.notes, outcomes(clinic)) == (0, {}, {"a.zip/upper.ply": "done"})


def test_no_name_reaches_outside_its_zip(clinic, tmp_path):
    (clinic.archive / "a.zip").write_bytes(zipped({"../../up.stl": "1", f"{tmp_path}/root.stl": "2"}))
    archive = discover(str(clinic.archive))
    assert sorted(source.name for source in archive.sources) == [
        "a.zip/__/__/up.stl",
        f"a.zip{tmp_path}/root.stl",
    ]
    assert sorted(staged.files[0].read_text() for staged in stage(archive.root, archive.sources)) == [
        "1",
        "2",
    ]
    assert not list(tmp_path.rglob("*.stl"))


def test_formats_that_are_not_read_are_named(clinic):
    for name in ("a.7z", "b.ISO", "c.glb", "d.3mf", "e.tar.gz"):
        (clinic.archive / name).write_text("x")
    assert clinic.annotate().failed == 0
    assert set(outcomes(clinic).values()) == {"unread_format"} and len(outcomes(clinic)) == 5
    assert (
        "is a 3MF model, which is not read; export it" in processes.scans(clinic.results)["d.3mf"]["message"]
    )


def test_what_is_excluded_is_remembered_and_snapshots_are_never_listed(clinic):
    for name in (
        "p/upper.stl",
        "p/Bite_1.stl",
        "old/q/a.stl",
        ".snapshot/hourly/p/upper.stl",
        ".Trash-1000/b.stl",
    ):
        (clinic.archive / name).parent.mkdir(parents=True, exist_ok=True)
        (clinic.archive / name).write_text("x")
    (clinic.archive / "z.zip").write_bytes(zipped({"bite.stl": "x"}))
    clinic.annotate(exclude=["bite*", "old"])
    clinic.annotate()
    assert set(outcomes(clinic)) == {"p/upper.stl"}
    assert clinic.annotate(exclude=[""]).tried == 3


def test_detached_headers_in_a_zip_stay_beside_their_data(clinic):
    header = "NRRD0004\ntype: uint8\ndimension: 3\nsizes: 2 2 2\nencoding: gzip\ndata file: {}\n"
    files = {"a.nhdr": header.format("a.gz"), "a.gz": "", "a_mask.nhdr": header.format("a_mask.raw")}
    (clinic.archive / "p.zip").write_bytes(zipped(files | {"a_mask.raw": ""}))
    archive = discover(str(clinic.archive))
    assert [source.name for source in archive.sources] == ["p.zip/a.nhdr"]
    for staged in stage(archive.root, archive.sources):
        beside = {path.name for path in staged.labels.parent.iterdir()}
        assert beside == {"a.nhdr", "a.gz", "a_mask.nhdr", "a_mask.raw"}
