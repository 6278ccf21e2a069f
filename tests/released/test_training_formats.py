"""The dataset, model and search that the first release stored."""

import csv
import json

import pytest

import raydent
from raydent import UsageError
from raydent.pipelines.cluster import connection
from raydent.pipelines.train.job_files import load_job
from raydent.training import folder

TINY = {"points": 32, "neighbours": 4, "transform_widths": [4], "widths": [4, 4], "code_width": 8}
SETTINGS = {"model": TINY | {"head_widths": [8]}, "refiner_width": 4, "batch_size": 2, "validate_every": 1}


@pytest.fixture
def no_ray(monkeypatch):
    monkeypatch.delattr(connection, "connect")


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
