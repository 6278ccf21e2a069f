"""The commands as real processes: where a private Ray listens and connects, and what it leaves behind."""

import ipaddress
import json
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import raydent
from raydent import UsageError
from raydent.archive import scratch
from raydent.training.checkpoint import load, save
from tests import processes
from tests.training.tiny import TINY

needs_strace = pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")
JOB = "jobs/tpnet-starter.yaml"


def traced(folder, *arguments):
    """Run a command, and check every internet address that any of its processes listened on or reached for."""
    trace, home = folder / "trace", folder / "home"
    home.mkdir()
    strace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-qq",
        "-yy",
        "-e",
        "trace=connect,listen,sendto,sendmmsg",
        "-o",
        trace,
    ]
    # strace ends only when every process has, so a run that leaves one behind does not finish.
    output = processes.run(*arguments, prefix=strace, env={"HOME": str(home)})
    text = trace.read_text(errors="replace")
    reached = re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', text)
    listening = re.findall(r"listen\(\d+<TCP(?:v6)?:\[\[?([^>]*?)\]?:\d+\]>", text)
    assert reached and listening
    assert len(listening) == len(re.findall(r"listen\(\d+<TCP", text))
    addresses = {ipaddress.ip_address(address.removeprefix("::ffff:")) for address in reached + listening}
    assert all(address.is_loopback for address in addresses), addresses
    assert "htons(53)" not in text  # a resolver on loopback would pass the question on
    assert not (home / ".ray").exists()
    return output


@needs_strace
def test_annotate_stays_on_loopback_and_prints_only_its_summary(arches, tmp_path):
    output = traced(tmp_path, "annotate", arches, tmp_path / "results")
    lines = [line for line in output.splitlines() if not line.startswith("Annotating")]
    assert [line.split()[0] for line in lines] == ["Worked", "Done:", "109", "Patients:", "Not", "Report:"]


@pytest.mark.slow
@needs_strace
def test_two_training_workers_stay_on_loopback_and_leave_a_model(arches, dataset, tmp_path):
    model = tmp_path / "model"
    settings = [f"dataset={dataset}", f"output={model}", "workers=2", "epochs=30", *TINY, "validate_every=15"]
    assert "geodesic_deg" in traced(tmp_path, "train", JOB, *settings, "--cpus", 2)

    losses = [record["loss"] for record in json.loads((model / "history.json").read_text())]
    assert len(losses) == 30 and sum(losses[-6:]) < sum(losses[:6])
    assert (model / "learning-curve.png").read_bytes().startswith(b"\x89PNG")
    for path in model.iterdir():
        assert str(tmp_path.parent).encode() not in path.read_bytes() and b"mouth-7" not in path.read_bytes()
    assert len(raydent.estimate_poses(arches / "mouth-7-0000/upper.ply", model=model)) > 10

    written = (model / "model.safetensors").stat().st_mtime_ns
    raydent.train(JOB, *settings)
    assert (model / "model.safetensors").stat().st_mtime_ns == written
    with pytest.raises(UsageError, match=r"loss.rotation was 1.0, now 5.0"):
        raydent.train(JOB, *settings, "loss.rotation=5")


@pytest.mark.slow
def test_ctrl_c_leaves_no_process(many_arches, tmp_path):
    run = processes.start("annotate", many_arches, tmp_path)
    processes.wait_until(lambda: list(tmp_path.glob("journal/*.parquet")), run)
    family = processes.family(run)
    run.send_signal(signal.SIGINT)
    assert "interrupted" in processes.finish(run, status=1)
    assert len(family) > 5
    processes.wait_until(lambda: not processes.alive(family), seconds=5)


BUSY_RUN = """
import sys, time, ray
from raydent.pipelines.cluster import connection

with connection.connect(None, log=sys.argv[1], cpus=1) as folder:
    sleep = ray.remote(lambda seconds: time.sleep(seconds))
    ray.get(sleep.remote(0))
    busy = sleep.remote(600)
    print(folder, ray._private.worker._global_node.get_session_dir_path(), flush=True)
    input()
"""


def test_sigkill_leaves_no_process_and_the_next_run_clears_its_folders(tmp_path):
    command = [sys.executable, "-c", BUSY_RUN, tmp_path / "ray.log"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as run:
        folders = [Path(name) for name in run.stdout.readline().split()]
        family = processes.family(run)
        scratch.clear_abandoned()
        assert [folder.is_dir() for folder in folders] == [True, True]
        run.kill()  # the driver alone
    try:
        assert len(family) > 5
        processes.wait_until(lambda: not processes.alive(family), seconds=5)
    finally:
        for process in processes.alive(family):
            process.kill()
    scratch.clear_abandoned()
    assert not any(folder.exists() for folder in folders)


@pytest.mark.slow
def test_training_goes_on_after_a_kill(dataset, tmp_path):
    command = [
        "train",
        JOB,
        f"dataset={dataset}",
        f"output={tmp_path}",
        "epochs=60",
        *TINY,
        "validate_every=30",
    ]
    checkpoint = tmp_path / "unfinished/checkpoint.safetensors"
    run = processes.start(*command)
    processes.wait_until(checkpoint.exists, run)
    processes.kill(run)

    state = load(str(checkpoint))
    state["history"][0]["loss"] = 1234.0  # a run that began again would not have this
    save(str(checkpoint), state)
    processes.run(*command)
    history = json.loads((tmp_path / "history.json").read_text())
    assert [record["epoch"] for record in history] == list(range(1, 61)) and history[0]["loss"] == 1234


@pytest.mark.slow
def test_the_paper_job_completes_steps(dataset, tmp_path):
    trained = raydent.train(
        "jobs/tpnet-paper.yaml",
        dataset=dataset,
        output=tmp_path,
        epochs=1,
        batch_size=2,
        max_steps_per_epoch=3,
    )
    assert 0 < trained.metrics["geodesic_deg"] < 180


@pytest.mark.slow
def test_cross_validation_is_one_setting(tmp_path):
    raydent.phantoms(tmp_path / "archive", arches=16, volumes=0)
    raydent.prepare(tmp_path / "archive", tmp_path / "archive", tmp_path / "dataset", test_share=0)
    trained = raydent.train(
        JOB, *TINY, dataset=tmp_path / "dataset", output=tmp_path / "folds", epochs=1, folds=2
    )
    each = [
        json.loads((tmp_path / f"folds/fold-{fold}/model.json").read_text())["metrics"]["origin_mm"]
        for fold in (1, 2)
    ]
    assert each[0] != each[1] and trained.metrics["origin_mm"] == pytest.approx(sum(each) / 2)
