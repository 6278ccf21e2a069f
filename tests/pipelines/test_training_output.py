"""Which folders `train` and `tune` write to, and what a refused call leaves."""

import pytest

import raydent
from raydent import UsageError
from raydent.archive.output_folders import marker


@pytest.fixture(params=["train", "tune"])
def call(request, format_1):
    """Run the command on the stored dataset, with a job that is valid."""
    job = format_1 / "search.yaml"
    if request.param == "train":
        job = format_1 / "search/best.yaml"
    command = getattr(raydent, request.param)
    return lambda **settings: command(job, dataset=format_1 / "dataset", **settings)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("name", ["unfinished/thesis.txt", "job.json", "search.json", "model.json"])
def test_another_programs_folder_is_refused_and_left_as_it_is(call, tmp_path, name):
    file = tmp_path / "output" / name
    file.parent.mkdir(parents=True)
    file.write_text('{"network": "theirs"}')
    before = contents(tmp_path)
    with pytest.raises(UsageError, match="already holds other files"):
        call(output=tmp_path / "output")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["dataset", "results", "model", "search", "poses.csv"])
def test_raydents_folder_of_another_kind_or_with_other_settings_is_left_as_it_is(call, format_1, name):
    before = contents(format_1)
    with pytest.raises(UsageError, match=r"already holds other files|other settings|is a file"):
        call(output=format_1 / name, epochs=7)
    assert contents(format_1) == before


def test_a_model_whose_settings_are_gone_is_not_taken_for_this_jobs(call, format_1):
    (format_1 / "model/job.json").unlink()
    for purpose in ("model", "search"):
        (format_1 / "model" / marker(purpose)).write_text("{}")
    with pytest.raises(UsageError, match="to say what made it"):
        call(output=format_1 / "model")


def test_wrong_cpus_are_refused_before_anything_is_written(call, tmp_path):
    with pytest.raises(UsageError, match="--cpus"):
        call(output=tmp_path / "new/output", cpus=0)
    assert not (tmp_path / "new").exists()


def test_a_job_too_large_for_the_cluster_leaves_no_folder(call, tmp_path, shared_ray):
    with pytest.raises(UsageError, match="can never hold"):
        call(output=tmp_path / "output", workers=2)
    assert not (tmp_path / "output").exists()
