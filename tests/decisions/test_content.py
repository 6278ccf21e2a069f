"""A decision belongs to its scan's content, and is erased only when that is asked for twice."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow.parquet as pq
import pytest

from raydent import UsageError, cli
from raydent.implants.reading import read_volume, write_dicom
from raydent.implants.volume import Volume
from raydent.results.folder import Results
from raydent.review.decisions.log import DecisionLog
from tests import meshes
from tests.decisions.clinic import HEAD, LOWER, UPPER, move, noted, snapshot


def correct(clinic, label=11, **options):
    export = clinic.export()
    moved = move(export.tooth(label))
    clinic.take(export, **options)
    return moved


def mentions(folder, text):
    def content(path):
        return (
            repr(pq.read_table(path).to_pylist()) if path.suffix == ".parquet" else path.read_text("latin-1")
        )

    return [path.name for path in folder.rglob("*") if path.is_file() and text in content(path)]


def test_it_follows_a_renamed_scan_and_applies_to_a_copy(clinic):
    moved = correct(clinic)
    (clinic.archive / "p1").rename(clinic.archive / "p7")
    shutil.copytree(clinic.archive / "p7", clinic.archive / "p8")
    clinic.annotate(prune=True)
    assert {row["scan"]: row["x"] for row in clinic.reviewed()} == {
        "p7/upper.ply": moved,
        "p8/upper.ply": moved,
    }
    assert not mentions(clinic.results, "p1/upper")


def test_an_export_follows_a_scan_that_was_renamed_since(clinic):
    export = clinic.export()
    moved = move(export.tooth(11))
    (clinic.archive / "p1").rename(clinic.archive / "p7")
    clinic.annotate(prune=True)
    clinic.take(export)
    assert clinic.tooth(11, "p7/upper.ply")["x"] == moved


def test_it_follows_a_lone_tooth_whose_name_gives_another_label(clinic):
    meshes.write(clinic.archive / "p4/tooth_21.stl", *meshes.crown(21))
    clinic.annotate()
    export = clinic.export()
    moved = move(export.tooth(21, "p4/tooth_21.stl"))
    clinic.take(export)
    (clinic.archive / "p4/tooth_21.stl").rename(clinic.archive / "p4/front.stl")
    clinic.annotate(prune=True)
    assert [row["x"] for row in clinic.rows("teeth", "p4/front.stl")] == [moved]


def test_it_stays_when_a_second_series_joins_the_folder(clinic, tmp_path):
    volume = read_volume(clinic.archive / HEAD)
    (clinic.archive / HEAD).unlink()
    write_dicom(
        Volume(volume.voxels.astype(np.int16), volume.index_to_patient), clinic.archive / "p3/ct", seed=1
    )
    clinic.annotate(prune=True)
    export = clinic.export()
    moved = move(export.site(1))
    clinic.take(export)
    write_dicom(
        Volume(volume.voxels.astype(np.int16) + 1, volume.index_to_patient), tmp_path / "second", seed=2
    )
    for path in (tmp_path / "second").iterdir():
        path.rename(clinic.archive / f"p3/ct/b{path.name}")
    clinic.annotate(prune=True)
    [site] = clinic.reviewed("implants")
    assert site["x"] == moved and site["scan"].startswith("p3/ct#") and len(clinic.rows("implants")) == 4


def test_a_change_to_any_voxel_changes_a_volumes_fingerprint():
    voxels = np.zeros((3, 8, 8), np.int16)
    before = Volume(voxels, np.eye(4)).fingerprint
    voxels[1, 1, 1] = 1
    assert Volume(voxels, np.eye(4)).fingerprint != before and len(before) > 32


def test_it_is_set_aside_while_the_scan_differs_and_returns_with_it(clinic):
    before = correct(clinic, 11)
    late = clinic.export()
    also_before = move(late.tooth(13))
    clinic.change(UPPER)
    assert noted(clinic.annotate(), "set aside") == [UPPER] and not clinic.reviewed()
    meanwhile = correct(clinic, 12)
    clinic.take(late, prune=True)
    assert [row["x"] for row in clinic.reviewed()] == [meanwhile]
    clinic.change(UPPER)
    clinic.annotate()
    assert [row["x"] for row in clinic.reviewed()] == [before, also_before]


def test_pruning_a_half_mounted_archive_stops_and_says_whose_decisions_it_would_erase(clinic, capsys):
    correct(clinic, reviewer="Ana")
    shutil.rmtree(clinic.archive / "p1")
    before, command = (
        snapshot(clinic.results),
        ["annotate", str(clinic.archive), str(clinic.results), "--prune"],
    )
    assert cli.run(command) == 2
    assert snapshot(clinic.results) == before
    message = capsys.readouterr().err
    assert all(
        words in message for words in ("1 decision(s) by Ana", "1 patient(s)", "p1", "--erase-decisions")
    )

    clinic.change(LOWER)  # with work to do, it is known only afterwards that no scan was renamed
    assert cli.run(command) == 2 and len(clinic.reviewed()) == 1
    assert cli.run([*command, "--erase-decisions"]) == 0
    assert not mentions(clinic.results, "p1/upper") and not mentions(clinic.results, "Ana")
    assert clinic.annotate().notes == {}


def test_a_lost_file_of_the_log_is_noticed(clinic):
    correct(clinic)
    shutil.rmtree(clinic.results / "decision-log")
    with pytest.raises(UsageError, match=r"decisions are missing.*decision-log/.*--erase-decisions"):
        clinic.annotate()
    assert len(clinic.reviewed()) == 1
    clinic.annotate(erase_decisions=True)
    assert not clinic.annotate().notes and not clinic.reviewed()


def test_writers_need_no_lock(clinic, tmp_path):
    correct(clinic)
    decision, other = DecisionLog(Results(str(clinic.results))).table, Results(str(tmp_path / "other"))
    logs = [DecisionLog(other) for _ in range(20)]
    with ThreadPoolExecutor(20) as pool:
        list(pool.map(lambda log: log.append(decision), logs))
    assert len(DecisionLog(other).table) == 20
