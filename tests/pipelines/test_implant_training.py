"""Both networks at the paper's size, from generated scans to a model that the locator loads."""

import json
import math
from pathlib import Path

import pytest

import raydent
from raydent.implants.reading import read_volume
from raydent.implants.sites.locator import Locator
from raydent.implants.slices.crown_slices import crown_slices

JOBS = Path(__file__).parents[2] / "jobs"


@pytest.mark.slow
def test_both_paper_presets_train_on_two_workers_and_make_one_model(tmp_path):
    archive, dataset, model = (tmp_path / name for name in ("archive", "dataset", "model"))
    raydent.phantoms(archive, arches=0, volumes=4, for_training=True)
    raydent.prepare(archive, archive / "implants.csv", dataset, test_share=0)
    for network in ("mspenet", "ird"):
        raydent.train(
            JOBS / f"{network}-paper.yaml",
            cpus=2,
            dataset=str(dataset),
            output=str(model / network),
            workers=2,
            batch_size=2,
            epochs=1,
            max_steps_per_epoch=2,
        )
        (epoch,) = json.loads((model / network / "history.json").read_text())
        assert 0 < epoch["loss"] < math.inf

    slices = crown_slices(read_volume(next(archive.glob("*/lower"))))
    assert len(Locator(str(model)).locate(slices)["crown_slices"]) == 1
