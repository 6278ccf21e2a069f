from pathlib import Path

import pytest

from raydent import UsageError
from raydent.pipelines.train.job_files import load_job, parse_overrides


@pytest.mark.parametrize(
    "path", sorted(set(Path("jobs").glob("*.yaml")) - set(Path("jobs").glob("tune-*"))), ids=str
)
def test_every_job_file_is_valid(path):
    assert path.stem.startswith(load_job(str(path), {}).network)


def test_the_paper_job_has_the_papers_settings_and_they_are_the_presets(tmp_path):
    job = load_job("jobs/tpnet-paper.yaml", {})
    assert (job.epochs, job.batch_size, job.model.points, job.model.neighbours) == (50, 32, 3000, 20)
    assert (job.model.widths, job.model.code_width, job.model.dropout) == ((64, 64, 128, 256), 1024, 0.6)
    assert (job.loss.rotation, job.loss.translation, job.loss.geodesic) == (10, 100, 10)
    assert (job.optimiser.method, job.optimiser.learning_rate, job.optimiser.lookahead_steps) == (
        "adam",
        1e-5,
        5,
    )
    (tmp_path / "job.yaml").write_text("network: tpnet\npreset: paper")
    assert load_job(str(tmp_path / "job.yaml"), {}) == job


def test_overrides_change_one_key_and_keep_its_siblings():
    job = load_job(
        "jobs/tpnet-starter.yaml",
        parse_overrides(["optimiser.learning_rate=1e-3", "dataset=007", "output=no"]),
    )
    assert (job.optimiser.learning_rate, job.optimiser.schedule, job.dataset, job.output) == (
        0.001,
        "cosine",
        ["007"],
        "no",
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("network: tpnet\nmodel: {point: 5}", r"unknown key model.point \(did you mean model.points"),
        ("network: tpnet\nepochs: many", "epochs: .*'many'"),
        ("network: tpnet\nepochs: 1\nepochs: 2", "epochs is set twice"),
        ("network: tpnet\nworkers: 3", "multiple of workers"),
        ("network: resnet", "network must be one of"),
        ("network: tpnet\npreset: huge", "preset must be one of"),
        ("network: [", "not valid YAML"),
        ("", "key: value"),
    ],
)
def test_a_wrong_job_names_its_fault(tmp_path, text, message):
    (tmp_path / "job.yaml").write_text(text)
    with pytest.raises(UsageError, match=message):
        load_job(str(tmp_path / "job.yaml"), {})
