"""raydent writes only in its own folders, a refused call changes nothing, and odd input gets a message."""

import json
import os
import shutil

import pytest

import raydent
from raydent import UsageError, cli
from tests import meshes
from tests.decisions.clinic import RELEASED, UPPER, Clinic, snapshot
from tests.review.exports import markups


@pytest.fixture
def clinic(in_process, tmp_path):
    return Clinic.annotated(tmp_path)


def test_prepare_leaves_another_programs_dataset_alone(tmp_path):
    (tmp_path / "dataset.json").write_text('{"channel_names": {"0": "CT"}, "numTraining": 3}')
    before = snapshot(tmp_path)
    with pytest.raises(UsageError, match=r"dataset\.json, and is not a raydent dataset folder"):
        raydent.prepare(RELEASED / "archive", RELEASED / "poses.csv", tmp_path)
    assert snapshot(tmp_path) == before


def test_results_are_never_written_among_scans(clinic):
    before = snapshot(clinic.folder)
    for archive, results in ((clinic.archive, clinic.archive / "p1"), (clinic.results, clinic.archive)):
        with pytest.raises(UsageError, match="not a raydent results folder"):
            raydent.annotate(archive, results)
    for write in (
        lambda: raydent.phantoms(clinic.archive),
        lambda: raydent.export(clinic.results, clinic.archive),
    ):
        with pytest.raises(UsageError, match="not empty"):
            write()
    assert snapshot(clinic.folder) == before


def test_a_refused_call_changes_nothing(clinic, tmp_path):
    before = snapshot(clinic.results)
    with pytest.raises(UsageError, match="--cpus"):
        clinic.annotate(unit="cm", redo=True, cpus=0)
    assert snapshot(clinic.results) == before
    with pytest.raises(UsageError, match="--cpus"):
        raydent.annotate(clinic.archive, tmp_path / "new", cpus=0)
    assert not (tmp_path / "new").exists()


def test_a_call_that_the_cluster_refuses_is_not_remembered(clinic, tmp_path, monkeypatch):
    def refuse(*_):
        raise UsageError("no GPU")

    monkeypatch.setattr("raydent.pipelines.cluster.capacity.require", refuse)
    for results in (clinic.results, tmp_path / "new"):
        with pytest.raises(UsageError, match="no GPU"):
            raydent.annotate(clinic.archive, results, unit="cm", redo=True, device="cuda")
    assert clinic.annotate().tried == 0 and not (tmp_path / "new").exists()


def test_half_a_character_in_a_patients_id_ends_nothing(clinic):
    labels = clinic.archive / "p1/upper.json"
    labels.write_text(json.dumps(json.loads(labels.read_text()) | {"id_patient": "a\ud800"}))
    assert clinic.annotate().failed == 0
    assert clinic.rows("scans", UPPER)[0]["case"] == "a\\ud800"


@pytest.mark.parametrize(
    "name", ["teeth.parquet", "scans.parquet", "trained-on/*.json", "raydent-results.json"]
)
def test_a_truncated_file_of_the_results_is_named(clinic, name, capsys):
    for path in clinic.results.glob(name):
        path.write_bytes(path.read_bytes()[:30])
    assert cli.run(["evaluate", str(clinic.results), str(clinic.results)]) == 2
    assert f"{name.partition('*')[0]}" in (message := capsys.readouterr().err) and "is damaged" in message
    if name != "raydent-results.json":
        clinic.annotate()
        assert raydent.evaluate(clinic.results, clinic.results)["teeth"]["teeth"] == 28


def test_a_long_name_that_is_not_utf_8_is_exported(clinic):
    meshes.write(clinic.archive / os.fsdecode(b"\xe9" * 200 + b".stl"), *meshes.crown())
    clinic.annotate()
    assert len(markups(clinic.export(format="slicer"))) == 31


def test_escape_codes_in_a_name_do_not_reach_the_terminal(clinic, capsys):
    (clinic.archive / "\x1b[2J.stl").write_text("not a mesh")
    shutil.copytree(clinic.archive / "p1", clinic.archive / "\x1b]0;title\x07")
    for options, status in ((["--dry-run"], 0), ([], 3), (["--case-pattern", "absent"], 2)):
        assert cli.run(["annotate", str(clinic.archive), str(clinic.results), *options]) == status
        printed = "".join(capsys.readouterr())
        assert "\x1b" not in printed and "\\x1b" in printed
