"""No patient is taken for another, by `annotate`, `prepare`, `evaluate` or the functions for one scan."""

import json
import shutil

import numpy as np
import pytest

import raydent
from raydent import ScanError, UsageError
from raydent.archive import fingerprint
from raydent.implants.reading import read_volume, write_dicom
from raydent.implants.volume import Volume
from raydent.stages.stage import STARTERS
from raydent.training import dataset
from tests import meshes
from tests.decisions.clinic import HEAD, RELEASED, Clinic
from tests.review.exports import read_csv, write_csv

pytestmark = pytest.mark.usefixtures("in_process")
PEOPLE = ("Ng", "Okafor", "Lindqvist")
PATTERN = "^[^/]+/[^/]+/([^/]+)"


@pytest.fixture
def clinic(tmp_path):
    """Three patients, each with a tooth from two years, in centimetres and laid out as year/clinic/patient."""
    for index, (name, year) in enumerate((name, year) for name in PEOPLE for year in (2019, 2020)):
        vertices, faces = meshes.crown(16)
        meshes.write(tmp_path / f"archive/{year}/north/{name}/tooth_3.stl", vertices / 10 + index, faces)
    return Clinic(tmp_path)


def accept_all(clinic):
    export = clinic.export()
    for row in export.tables["teeth"]:
        row["reviewed"] = "yes"
    clinic.take(export)
    return export.folder


def cases_in(folder):
    return {shard.case for shard in dataset.read_index(str(folder))}


def test_an_unclear_layout_gives_no_case_and_a_pattern_that_works(clinic, tmp_path):
    assert "--case-pattern" in str(clinic.annotate(unit="cm", dry_run=True))
    assert "6 scan(s) have no known patient" in str(clinic.annotate(unit="cm"))
    assert {row["case"] for row in clinic.rows("scans")} == {None}
    accept_all(clinic)
    with pytest.raises(UsageError, match="belong to no known patient") as raised:
        raydent.prepare(clinic.archive, clinic.results, tmp_path / "set")
    assert not (tmp_path / "set").exists()
    pattern = str(raised.value).split("--case-pattern ")[1].strip("'")
    assert "Patients: 3, such as" in str(
        raydent.prepare(clinic.archive, clinic.results, tmp_path / "set", case_pattern=pattern)
    )
    assert cases_in(tmp_path / "set") == set(PEOPLE)


def test_a_new_pattern_annotates_nothing_again(clinic):
    clinic.annotate(unit="cm", case_pattern=r"^(\d+)")
    summary = clinic.annotate(case_pattern=PATTERN)
    assert summary.tried == 0 and "Patients: 3, such as Lindqvist (2019/north/Lindqvist/tooth_3.stl)" in str(
        summary
    )
    assert {row["case"] for row in clinic.rows("scans")} == set(PEOPLE)
    assert "Patients: 3" in str(clinic.annotate(dry_run=True))


def test_prepare_inherits_the_cases_and_options_of_results(clinic, tmp_path):
    clinic.annotate(unit="cm", numbering="universal", case_pattern=PATTERN)
    accept_all(clinic)
    prepared = raydent.prepare(clinic.archive, clinic.results, tmp_path / "set")
    assert (prepared.samples, prepared.left_out, cases_in(tmp_path / "set")) == (
        {"teeth": 6},
        {},
        set(PEOPLE),
    )


def test_a_pattern_outranks_an_exports_cases_and_must_match(clinic, tmp_path):
    clinic.annotate(unit="cm", case_pattern=r"^(\d+)")
    export = accept_all(clinic)
    raydent.prepare(clinic.archive, export, tmp_path / "set", unit="cm", case_pattern=PATTERN)
    assert cases_in(tmp_path / "set") == set(PEOPLE)
    with pytest.raises(UsageError, match="matches no scan"):
        raydent.prepare(clinic.archive, export, tmp_path / "set", unit="cm", case_pattern="patient-(.)")
    with pytest.raises(UsageError, match="matches no scan"):
        clinic.annotate(case_pattern="patient-(.)")


def model_that_knows(paths, folder):
    model = shutil.copytree(STARTERS / "poses", folder)
    description = json.loads((model / "model.json").read_text())
    description["fingerprints"] = [
        fingerprint.content_part(fingerprint.fingerprint(path.read_bytes())) for path in paths
    ]
    (model / "model.json").write_text(json.dumps(description))
    return model


def test_a_model_knows_its_scans_by_content_whatever_their_patients_are_called(clinic, tmp_path):
    clinic.annotate(unit="cm")
    export = accept_all(clinic)
    raydent.prepare(clinic.archive, export, tmp_path / "set", unit="cm", case_pattern=PATTERN)
    [own] = {shard.fingerprints for shard in dataset.read_index(str(tmp_path / "set")) if shard.case == "Ng"}
    model = model_that_knows(clinic.archive.glob("*/north/Ng/*"), tmp_path / "model")
    assert set(own) == set(json.loads((model / "model.json").read_text())["fingerprints"])

    clinic.annotate(pose_model=model, redo=True)
    figures = raydent.evaluate(clinic.results, export)
    assert (figures["teeth_trained_on"]["teeth"], figures["teeth"]["teeth"]) == (2, 4)


def test_answers_that_stay_keep_the_patients_of_their_own_model(clinic, tmp_path):
    model = model_that_knows(clinic.archive.glob("2019/north/Ng/*"), tmp_path / "model")
    clinic.annotate(unit="cm", pose_model=model, case_pattern=PATTERN)
    export = accept_all(clinic)
    (clinic.archive / "part.csv").write_text("scan\n2019/north/Okafor/tooth_3.stl\n")
    assert (
        raydent.annotate(clinic.archive / "part.csv", clinic.results, pose_model="starter", redo=True).tried
        == 1
    )
    assert raydent.evaluate(clinic.results, export)["teeth_trained_on"]["teeth"] == 2


def test_a_clinics_own_patient_is_not_taken_for_one_of_the_starters(tmp_path):
    shutil.copytree(RELEASED / "archive/p1", tmp_path / "archive/P005")
    shutil.copytree(RELEASED / "archive/p3", tmp_path / "archive/p1")
    clinic = Clinic(tmp_path)
    clinic.annotate()
    figures = raydent.evaluate(clinic.results, clinic.results)
    assert figures["teeth"] and figures["implants"]
    assert figures["teeth_trained_on"] is None and figures["implants_trained_on"] is None


def test_a_manifests_settings_and_outside_scans_outlast_a_run_on_the_folder(tmp_path):
    clinic = Clinic(tmp_path)
    shutil.copytree(RELEASED / "archive/p1", clinic.archive / "scans")
    (clinic.archive / "scans/upper.json").rename(clinic.archive / "segmented.json")
    vertices, faces = meshes.crown()
    meshes.write(outside := tmp_path / "elsewhere/a.stl", vertices / 10, faces)
    rows = [
        {"scan": "scans/upper.ply", "case": "A", "labels": "segmented.json", "unit": ""},
        {"scan": outside, "case": "B", "labels": "", "unit": "cm"},
    ]
    write_csv(manifest := clinic.archive / "manifest.csv", rows)
    raydent.annotate(manifest, clinic.results)
    accept_all(clinic)
    assert clinic.annotate(prune=True).tried == 0
    assert len(clinic.reviewed()) == 15 and {row["case"] for row in clinic.rows("scans")} == {"A", "B"}
    assert raydent.prepare(clinic.archive, clinic.results, tmp_path / "set").samples == {"teeth": 15}

    write_csv(manifest, [read_csv(manifest)[0] | {"case": "C"}])
    assert raydent.annotate(manifest, clinic.results).tried == 0
    assert {row["case"] for row in clinic.rows("scans")} == {"B", "C"}


def test_a_scan_with_no_teeth_never_gets_its_neighbours_sites(tmp_path):
    head = read_volume(RELEASED / "archive" / HEAD)
    for seed, voxels in enumerate([head.voxels, np.zeros((20, 60, 60))]):
        write_dicom(Volume(voxels.astype(np.int16), head.index_to_patient), tmp_path / str(seed), seed=seed)
    for path in (tmp_path / "1").iterdir():
        blank = path.rename(tmp_path / f"0/other{path.name}")
    with pytest.raises(ScanError) as raised:
        raydent.locate_implants(blank)
    assert raised.value.reason == "no_teeth"
    with pytest.raises(UsageError, match="holds 2 CBCT volumes"):
        raydent.locate_implants(tmp_path / "0")
    assert len(raydent.locate_implants(min((tmp_path / "0").iterdir()))) == 2
