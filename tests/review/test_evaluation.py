import json

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from scipy.spatial.transform import Rotation

import raydent
from raydent import cli
from raydent.archive import patients
from raydent.results import journal, schemas
from raydent.results.folder import Results
from raydent.results.publish import publish
from raydent.results.settings import Settings

# Each tooth's error is a known turn about one of its own axes, and a known shift.
ERRORS = [
    ("a", 11, [3, 0, 0], [0.3, 0.4, 0]),
    ("a", 12, [0, -12, 0], [0, 0, 0]),
    ("b", 11, [0, 0, 170], [0, 0, 1]),
    ("seen", 11, [1, 0, 0], [0, 0, 0]),
]


def row(scan, fdi, rotation, origin):
    pose = [*rotation.as_quat(scalar_first=True), *map(float, origin)]
    return {
        "scan": f"{scan}.ply",
        "fdi": fdi,
        **dict(zip(["qw", "qx", "qy", "qz", "x", "y", "z"], pose, strict=True)),
    }


def write_results_and_labels(folder, spell=lambda name: name):
    truths = Rotation.random(len(ERRORS), rng=0)
    records = {}
    for (scan, fdi, turn, shift), truth in zip(ERRORS, truths, strict=True):
        name = spell(f"{scan}.ply")
        record = {
            "source": name,
            "scan": name,
            "case": scan,
            "status": "done",
            "models": "poses:1:m",
            "teeth": [],
        }
        tooth = row(scan, fdi, truth * Rotation.from_rotvec(turn, degrees=True), shift)
        records.setdefault(scan, record)["teeth"].append(tooth | {"reviewed": False})
    labels = [row(scan, fdi, truth, [0, 0, 0]) for (scan, fdi, *_), truth in zip(ERRORS, truths, strict=True)]
    labels += [row("a", 13, truths[0], [0, 0, 0]), row("absent", 11, truths[0], [0, 0, 0])]
    pyarrow.csv.write_csv(pa.Table.from_pylist(labels), folder / "labels.csv")

    results = Results(str(folder))
    results.remember(Settings(archive="x"))
    results.remember_trained_on("m", {"patients": [patients.digest("seen")], "fingerprints": []})
    journal.append(results, 1, list(records.values()))
    stored = journal.Journal(results)
    no_decisions = schemas.DECISIONS.empty_table()
    publish(
        results,
        stored,
        stored.entries(),
        run_number=1,
        check_lock=lambda: None,
        finish=lambda part: [(part, no_decisions)],
    )
    return folder


@pytest.fixture
def folder(tmp_path):
    return write_results_and_labels(tmp_path)


def test_a_name_as_macos_lists_it_matches_the_name_as_typed(tmp_path):
    folder = write_results_and_labels(tmp_path, lambda name: name.replace("a.ply", "a\u0308.ply"))
    labels = folder / "labels.csv"
    labels.write_bytes(labels.read_bytes().replace(b"a.ply", "\u00e4.ply".encode()))
    assert raydent.evaluate(folder, labels)["teeth"]["teeth"] == 3


def test_the_papers_tables(folder):
    figures = raydent.evaluate(folder, folder / "labels.csv")["teeth"]
    expected = {
        "teeth": 3,
        "patients": 2,
        "teeth_with_no_result": 2,
        "geodesic_mean_deg": 185 / 3,
        "geodesic_median_deg": 12,
        "geodesic_p95_deg": 12 + 0.9 * 158,
        "euler_x_deg": 1,
        "euler_y_deg": 4,
        "euler_z_deg": 170 / 3,
        "origin_l1_mm": 1.7 / 3,
        "origin_l2_mm": 0.5,
        "flips": 1,
    }
    assert {name: figures[name] for name in expected} == pytest.approx(expected)
    assert figures["teeth_within"][0] == pytest.approx(
        {"deg": 5, "geodesic": 1 / 3, "euler_max": 1 / 3, "euler_mean": 2 / 3}
    )
    assert [row["euler_mean"] for row in figures["patients_within"]] == [0.5] * 8
    assert np.array(figures["by_fdi"][0]["euler_deg"]) == pytest.approx([1.5, 0, 85])


def test_trained_on_patients_are_apart_and_missing_teeth_are_named(folder, capsys):
    assert cli.run(["evaluate", str(folder), str(folder / "labels.csv"), "--json"]) == 0
    figures = json.loads(capsys.readouterr().out)
    assert figures["teeth_trained_on"]["geodesic_mean_deg"] == pytest.approx(1)
    assert figures["left_out"] == {
        "labelled teeth with no result": ["a.ply, tooth 13", "absent.ply, tooth 11"]
    }
    assert cli.run(["evaluate", str(folder), str(folder / "labels.csv")]) == 0
    assert "trained on" in capsys.readouterr().out


def test_results_are_valid_labels(folder):
    assert raydent.evaluate(folder, folder / "teeth.parquet")["teeth"]["geodesic_p95_deg"] < 1e-6
