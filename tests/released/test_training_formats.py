"""The dataset, model and search that the first release stored, with a small `train` and `tune` on real Ray."""

import csv
import json

import pytest
import torch

import raydent
from raydent import UsageError
from raydent.pipelines.cluster import connection
from raydent.pipelines.train import fitting
from raydent.pipelines.train.job_files import load_job
from raydent.teeth.training.learner import TPNetLearner
from raydent.training import checkpoint, folder

TINY = {"points": 32, "neighbours": 4, "transform_widths": [4], "widths": [4, 4], "code_width": 8}
SETTINGS = {"model": TINY | {"head_widths": [8]}, "refiner_width": 4, "batch_size": 2, "validate_every": 1}


@pytest.fixture
def no_ray(monkeypatch):
    monkeypatch.delattr(connection, "connect")


@pytest.fixture
def without_ray_train(shared_ray, monkeypatch):
    """Train in this process, which saves starting Ray Train's workers."""
    monkeypatch.setattr(
        fitting, "fit", lambda run, **_: fitting.fit_here(run, gpus=False, on_epoch=lambda _: None)
    )


def losses(model):
    return [record["loss"] for record in json.loads((model / "history.json").read_text())]


@pytest.fixture
def job(format_1):
    """The job that made the stored model, less its output."""
    settings = {"network": "tpnet", "dataset": str(format_1 / "dataset"), "epochs": 2, **SETTINGS}
    (format_1 / "job.yaml").write_text(json.dumps(settings))
    return format_1 / "job.yaml"


def test_the_model_has_the_job_that_made_it(format_1, job):
    assert folder.describe(str(format_1 / "model")).job == load_job(str(job), {}).portable()


def test_the_finished_training_is_not_run_again(format_1, job, no_ray):
    trained = raydent.train(job, output=format_1 / "model")
    assert trained.metrics == json.loads((format_1 / "model/model.json").read_text())["metrics"]
    with pytest.raises(UsageError, match=r"\(optimiser.method was 'soap', now 'sgd'\)"):
        raydent.train(job, "optimiser.base=sgd", output=format_1 / "model")


@pytest.mark.parametrize("space", [[], ["search.space={optimiser.method: [adam, sgd]}"]])
def test_the_finished_search_keeps_its_trials_and_its_winner(format_1, space, no_ray):
    search = format_1 / "search"

    def values():
        return [row["metric"] for row in csv.DictReader((search / "trials.csv").read_text().splitlines())]

    before = values(), load_job(str(search / "best.yaml"), {})
    tuned = raydent.tune(format_1 / "search.yaml", *space, dataset=format_1 / "dataset", output=search)
    assert tuned.best == {"optimiser.method": "sgd"}
    assert (values(), load_job(str(search / "best.yaml"), {})) == before


@pytest.mark.parametrize("name", ["dataset/dataset.json", "model/job.json", "model/model.json"])
def test_a_newer_format_is_refused_by_name(format_1, job, name, no_ray):
    path = format_1 / name
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(UsageError, match=rf"{name} has \w+ format 99.*upgrade raydent"):
        raydent.train(job, output=format_1 / "model")


def test_the_interrupted_training_goes_on_to_the_same_losses(format_1, without_ray_train):
    output = format_1 / "interrupted"
    url = str(output / "unfinished/checkpoint.safetensors")
    state = checkpoint.load(url)
    state["history"][0]["loss"] = 1234.0  # a run that began again would not have this
    checkpoint.save(url, state)
    raydent.train(format_1 / "search/best.yaml", "optimiser.base=adam", output=output)
    assert losses(output) == pytest.approx([1234, losses(format_1 / "search/trials/00000")[1]], rel=1e-4)


def test_the_best_job_trains_to_its_trials_losses(format_1, without_ray_train):
    raydent.train(format_1 / "search/best.yaml")
    assert losses(format_1 / "search/best") == pytest.approx(
        losses(format_1 / "search/trials/00001"), rel=1e-4
    )


def test_ray_train_fine_tunes_the_model_on_the_dataset(format_1, job, shared_ray):
    earlier = format_1 / "model"
    output = format_1 / "fine-tuned"
    trained = raydent.train(
        job, output=output, start_from=earlier, seed=1, **{"optimiser.learning_rate": 1e-9}
    )
    assert len(losses(output)) == 2 and 0 < trained.metrics["geodesic_deg"] <= 180
    assert not (output / "unfinished").exists()
    assert folder.describe(str(output)).patients == folder.describe(str(earlier)).patients
    # At this rate the weights stay where they began, and another seed would have begun elsewhere.
    learner = TPNetLearner(load_job(str(job), {}))
    networks = learner.build(), learner.build()
    for model, network in zip((earlier, output), networks, strict=True):
        folder.load_weights(str(model), network)
    torch.testing.assert_close(*(list(network.parameters()) for network in networks))


def test_ray_tune_widens_the_search_by_one_trial(format_1, shared_ray):
    search = format_1 / "search"
    earlier = {path: path.read_bytes() for path in search.glob("trials/*.json")}
    wider = "search.space.optimiser.base=[adam, sgd, soap]"
    tuned = raydent.tune(format_1 / "search.yaml", wider, dataset=format_1 / "dataset", output=search)
    assert tuned.statuses == {"done": 3}
    assert {path: path.read_bytes() for path in earlier} == earlier
    assert folder.describe(str(search / "trials/00002")).job["optimiser"]["method"] == "soap"
    assert json.loads((search / "search.json").read_text())["searched"] == ["optimiser.method"]
    assert not (search / "unfinished").exists()
