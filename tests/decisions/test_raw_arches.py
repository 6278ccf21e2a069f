"""Where raydent numbers the teeth, decisions and labels go by place, since another segmenter may number differently."""

from dataclasses import replace

import numpy as np
import pytest

import raydent
from raydent.archive import storage
from raydent.teeth.segmentation import stage
from raydent.training import dataset
from tests.decisions.clinic import Clinic, clear, move

SWAPPED = {12: 13, 13: 12}


@pytest.fixture
def raw(in_process, tmp_path):
    raydent.phantoms(tmp_path / "archive", arches=0, raw_arches=1, volumes=0, seed=3)
    clinic = Clinic(tmp_path)
    clinic.annotate()
    [scan] = clinic.rows("scans")
    assert scan["segmented_by"] == "raydent"
    return clinic, scan["scan"]


def misnumber(monkeypatch):
    """Stand in for a newer segmenter, which swaps two teeth's numbers."""
    answer = stage._answer

    def swapped(model, scan):
        found = answer(model, scan)
        numbers = np.array([SWAPPED.get(fdi, fdi) for fdi in range(100)], np.uint8)
        return replace(found, gives=replace(found.gives, labels=numbers[found.gives.labels]))

    monkeypatch.setattr(stage, "_answer", swapped)
    monkeypatch.setattr(stage.SegmentationStage, "version", 99)


def test_decisions_stay_with_their_teeth(raw, monkeypatch):
    clinic, scan = raw
    export, untouched = clinic.export(), clinic.tooth(13, scan)
    moved = move(export.tooth(12, scan))
    clear(export.tooth(21, scan))
    clinic.take(export)
    misnumber(monkeypatch)
    assert clinic.annotate().tried == 1
    assert [(row["x"], row["fdi"], row["label"]) for row in clinic.reviewed()] == [(moved, 12, "13")]
    assert clinic.tooth(12, scan)["x"] == pytest.approx(untouched["x"], abs=1.5)
    assert clinic.tooth(21, scan) is None


def test_labels_reach_their_own_crowns(raw, monkeypatch, tmp_path):
    clinic, scan = raw
    misnumber(monkeypatch)
    raydent.prepare(clinic.archive, clinic.archive / "teeth.csv", tmp_path / "set", validation_share=0)
    [shard] = dataset.read_index(str(tmp_path / "set"))
    rows = storage.read_parquet(shard.path).to_pylist()
    assert len(rows) == len(clinic.rows("teeth", scan))
    for row in rows:
        pose = np.reshape(row["tooth_to_scan"], (4, 4))
        assert abs((row["centre"] - pose[:3, 3]) @ pose[:3, 0]) < 1.5
