import json
from pathlib import Path

import pytest

from raydent import UsageError
from raydent.pipelines.train.job_files import load_job, parse_overrides

ALIAS_BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(12))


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
        ("network: tpnet\nnotes: 2027-13-01\nseed: 2027-13-01", "not valid YAML: month"),
        pytest.param("seed: " + "[" * 30 + "]" * 30, "more than 20 levels deep", id="deep"),
        pytest.param("seed: " + "[" * 9000 + "]" * 9000, "more than 20 levels deep", id="very deep"),
        pytest.param("a." * 2000 + "a: 1", "not valid YAML", id="long key"),
        pytest.param("a." * 400 + "a: 1", "not a job key", id="deep key"),
        ("model: &model {again: *model}", "refers to itself"),
        ("seed: &seed [*seed]", "refers to itself"),
        pytest.param(ALIAS_BOMB, "more than 200,000 values", id="alias bomb"),
        ("network: tpnet\nmodel..points: 5", "not a job key"),
        ("network: tpnet\nmodel.widths[0]: 5", "not a job key"),
        ("network: tpnet\n5: 5", "unknown key 5"),
        ("network: tpnet\n[a]: 5", "not valid YAML"),
        ("network: tpnet\nmodel.widths.0: 5", "model.widths: Input should be a valid tuple"),
        ("network: tpnet\nmodel: 5", "model: Input should be"),
        ("network: tpnet\nepochs: ${seed}", r"epochs: .*got '\$\{seed\}'"),
    ],
)
def test_a_wrong_job_names_its_fault(tmp_path, text, message):
    (tmp_path / "job.yaml").write_text(text)
    with pytest.raises(UsageError, match=message):
        load_job(str(tmp_path / "job.yaml"), {})


@pytest.mark.parametrize("text", ["${oc.env:HOME}", "${", "\\${seed}", "???", "\\???", "a: b # c", "1e3"])
def test_notes_and_paths_are_kept_as_written(tmp_path, text):
    path = tmp_path / "job.yaml"
    path.write_text(json.dumps({"network": "tpnet", "notes": text, "dataset": [text], "output": "other"}))
    job = load_job(str(path), parse_overrides([f"output={text}"]))
    assert (job.notes, job.dataset, job.output) == (text, [text], text)


def test_a_path_that_looks_like_a_number_stays_text_in_a_file(tmp_path):
    (tmp_path / "job.yaml").write_text("network: tpnet\ndataset: [007, 1.10]\noutput: no\nstart_from: null")
    job = load_job(str(tmp_path / "job.yaml"), {})
    assert (job.dataset, job.output, job.start_from) == (["007", "1.10"], "no", None)


def test_anchors_work(tmp_path):
    (tmp_path / "job.yaml").write_text("network: tpnet\nmodel: {widths: &same [8, 4], head_widths: *same}")
    assert load_job(str(tmp_path / "job.yaml"), {}).model.head_widths == (8, 4)
