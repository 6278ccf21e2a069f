import csv
import itertools
import json
from pathlib import Path

import optuna
import pytest
import ray

import raydent
from raydent import UsageError
from raydent.pipelines.cluster import connection
from raydent.pipelines.train.job_files import parse_overrides
from raydent.pipelines.tune.search_job import load_search
from tests import processes
from tests.training.tiny import TINY

WEIGHTS = "jobs/tune-loss-weights.yaml"
QUICK = [*TINY, "refiner_width=0", "search.up_to_scale=false"]


def trials(folder):
    return list(csv.DictReader((folder / "trials.csv").read_text().splitlines()))


@pytest.mark.parametrize("path", sorted(Path("jobs").glob("tune-*.yaml")), ids=str)
def test_every_search_starts_with_the_papers_setting_and_lists_it_once(path):
    space = load_search(str(path), {}).space
    counts = {
        "loss-weights": 19,
        "patch-sizes": 26,
        "loss-terms": 3,
        "backbone": 2,
        "glfib-branches": 5,
        "segmenter": 9,
    }
    assert space.grid()[0] == space.paper and len(space.grid()) == counts[path.stem.removeprefix("tune-")]


def test_the_loss_weights_cover_every_ratio():
    grid = [tuple(point.values()) for point in load_search(WEIGHTS, {}).space.grid()]
    assert grid[0] == (10, 100, 10)
    assert {tuple(value / min(point) for value in point) for point in grid} == {
        point for point in itertools.product([1, 10, 100], repeat=3) if 1 in point
    }


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["search.space.loss.rotaton=[1]"], r"unknown key loss.rotaton \(did you mean loss.rotation"),
        (["search.space={}"], "search space is empty"),
        (["search.space.loss.rotation=[]"], "loss.rotation has no values"),
        (["search.space.loss.rotation=3"], "needs a list"),
        (["search.space.loss.rotation=[-1]"], "With loss.rotation=-1, .* greater than or equal to 0"),
        (["search.space.loss.rotation=[much]"], "loss.rotation"),
        (["search.space.seed=[1,2]"], "seed cannot be searched"),
        (["search.space={dropout: {low: 0, high: 1}}"], "did you mean model.dropout"),
        (["search.space={model.dropout: {low: 0, high: 0.5}}"], "a grid needs a list"),
        (["search.method=tpe"], "tpe needs a budget"),
        (["search.trails=3"], r"unknown key search.trails \(did you mean search.trials"),
        (["folds=3"], "takes no folds"),
    ],
)
def test_a_wrong_search_is_refused_before_ray_starts(overrides, message, tmp_path, monkeypatch):
    monkeypatch.delattr(connection, "connect")
    with pytest.raises(UsageError, match=message):
        raydent.tune(WEIGHTS, *overrides, output=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_values_that_a_job_takes_as_one_are_tried_once():
    overrides = parse_overrides(["search.space={optimiser.learning_rate: [1e-3, 0.001, 1.0e-5]}", *QUICK])
    assert [list(point.values()) for point in load_search(WEIGHTS, overrides).space.grid()] == [
        [1e-5],
        [1e-3],
    ]


@pytest.mark.slow
def test_a_grid_visits_each_point_once_across_a_kill(dataset, tmp_path):
    space = "search.space={optimiser.learning_rate: [0.01, 0.003, 1.0e+30], model.widths: [[8], [8, 8]]}"
    settings = [f"dataset={dataset}", f"output={tmp_path}", "epochs=4", *QUICK, space, "search.pruning=false"]
    command = ["tune", WEIGHTS, *settings, "search.seeds=2", "search.finalists=1", "--cpus", 2]

    def records():
        return {path.name: json.loads(path.read_text()) for path in tmp_path.glob("trials/*.json")}

    def counted(status):
        return sum(record["status"] == status for record in records().values())

    run = processes.start(*command)
    processes.wait_until(lambda: counted("done") >= 2 and counted("running") == 2, run)
    processes.kill(run)
    finished = {name: record for name, record in records().items() if record["status"] == "done"}
    assert counted("running")
    assert "Report:" in processes.run(*command)
    assert finished.items() <= records().items()

    rows = trials(tmp_path)
    first = [
        (float(row["optimiser.learning_rate"]), row["model.widths"]) for row in rows if row["seed"] == "0"
    ]
    assert first[0] == (1e-5, "[64, 64, 128, 256]")
    assert sorted(first[1:]) == sorted(itertools.product([0.01, 0.003, 1e30], ["[8]", "[8, 8]"]))
    assert len(rows) == 9
    for row in rows:
        diverges = float(row["optimiser.learning_rate"]) > 1
        assert (row["status"], bool(row["metric"]), bool(row["message"])) == (
            ("failed", False, True) if diverges else ("done", True, False)
        )

    study = optuna.load_study(study_name=None, storage=f"sqlite:///{tmp_path}/study.db")
    assert len(study.trials) == 9
    assert study.best_value == min(float(row["metric"]) for row in rows if row["metric"])
    assert "data:image/png" in (tmp_path / "report.html").read_text()
    with pytest.raises(UsageError, match="epochs was 4, now 5"):
        raydent.tune(WEIGHTS, *settings, epochs=5)


@pytest.mark.slow
def test_tpe_keeps_to_its_ranges_and_budget_and_train_repeats_the_winner(dataset, tmp_path):
    space = {"optimiser.learning_rate": {"low": 0.001, "high": 0.03, "log": True}, "loss.geodesic": [1, 5]}
    search = {"search.space": space, "search.method": "tpe", "search.trials": 13, "search.seeds": 1}
    with connection.connect(None, log=str(tmp_path / "ray.log"), cpus=1):
        tuned = raydent.tune(WEIGHTS, *QUICK, dataset=dataset, output=tmp_path / "out", epochs=3, **search)
        trained = raydent.train(tmp_path / "out/best.yaml")
    paper, *others = trials(tmp_path / "out")
    rates = {float(row["optimiser.learning_rate"]) for row in others}
    assert float(paper["optimiser.learning_rate"]) == 1e-5 and paper["status"] == "done"
    assert len(rates) == 12 and min(rates) >= 0.001 and max(rates) <= 0.03
    assert tuned.statuses["pruned"] and all(
        int(row["last_epoch"]) < 3 for row in others if row["status"] == "pruned"
    )
    assert trained.metrics["displacement_mm"] == pytest.approx(tuned.verdict.standings[0].mean, rel=0.02)


@pytest.mark.slow
def test_a_pruned_distributed_trial_frees_its_workers(dataset, tmp_path):
    settings = ["workers=2", "epochs=60", "validate_every=10", "search.seeds=1"]
    space = "search.space={optimiser.lookahead_alpha: [1.0e-9]}"  # the paper's learns, and this cannot
    with connection.connect(None, log=str(tmp_path / "ray.log"), cpus=2):
        raydent.tune(WEIGHTS, *QUICK, *settings, space, dataset=dataset, output=tmp_path / "out")
        processes.wait_until(lambda: ray.available_resources().get("CPU") == 2, seconds=20)
    assert [row["status"] for row in trials(tmp_path / "out")] == ["done", "pruned"]
