"""Whatever happens to a run on one machine, the tables end as an undisturbed run's do."""

import shutil
import subprocess

import pytest

from tests import processes
from tests.processes import tables

pytestmark = pytest.mark.slow

# Python runs this in every process, so it can spoil the parser where it really runs.
POISON = """
import ctypes, pathlib, sys, time

read_bytes = pathlib.Path.read_bytes

def spoilt(path):
    if path.name == "crash.stl":
        ctypes.string_at(0)
    if path.name == "hang.stl":
        ctypes.PyDLL(None).sleep(3600)  # holds the interpreter's lock, as a parser in C does
    if path.name == "greedy.stl":
        bytearray(1 << 42)
    return read_bytes(path)

pathlib.Path.read_bytes = spoilt
"""


def test_kills_at_several_points_and_a_second_run_meanwhile(many_arches, undisturbed, tmp_path):
    def batches():
        return len(list(tmp_path.glob("journal/*-batch-*")))

    def kill_when(condition, **options):
        run = processes.start("annotate", many_arches, tmp_path)
        processes.wait_until(condition, run, **options)
        processes.kill(run)

    kill_when((tmp_path / "lock/000001").exists)
    kill_when(lambda: batches() >= 1)
    kept = batches()

    run = processes.start("annotate", many_arches, tmp_path)
    processes.wait_until(
        lambda: (tmp_path / "lock/000003").exists() and (tmp_path / "lock/000003").read_text(), run
    )
    assert "Another run" in processes.run("annotate", many_arches, tmp_path, status=1)
    processes.wait_until(lambda: batches() >= kept + 2, run)
    processes.kill(run)

    kill_when(lambda: list(tmp_path.glob(".*.partial")), every=0.0005)  # while publishing
    processes.run("annotate", many_arches, tmp_path)
    assert tables(tmp_path) == undisturbed
    assert len({row["run"] for row in processes.scans(tmp_path).values()}) >= 3
    assert not list(tmp_path.rglob("*.partial")) and len(list(tmp_path.glob("journal/*"))) == 1


def test_inputs_that_crash_hang_or_exhaust_memory_cost_one_row_each(many_arches, undisturbed, tmp_path):
    archive = shutil.copytree(many_arches, tmp_path / "archive")
    reasons = {"crash.stl": "crashed", "hang.stl": "hung", "greedy.stl": "too_large"}
    for name in reasons:
        (archive / name).write_text("x")
    (tmp_path / "sitecustomize.py").write_text(POISON)
    processes.run(
        "annotate",
        archive,
        tmp_path / "results",
        "--timeout",
        20,
        env={"PYTHONPATH": str(tmp_path)},
        status=3,
    )

    found = tables(tmp_path / "results")
    assert {row["scan"]: row["reason"] for row in found["scans"] if row["status"] == "failed"} == reasons
    found["scans"] = [row for row in found["scans"] if row["status"] != "failed"]
    assert found == undisturbed


def test_a_full_disk_then_a_rerun(many_arches, undisturbed, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=256k", "tmpfs", disk], capture_output=True
    ).returncode:
        pytest.skip("cannot mount a small disk")
    try:
        assert "No space left" in processes.run("annotate", many_arches, disk, status=1)
        assert list(disk.glob("journal/*.parquet"))
        subprocess.run(["mount", "-o", "remount,size=20m", disk], check=True)
        processes.run("annotate", many_arches, disk)
        assert tables(disk) == undisturbed
    finally:
        subprocess.run(["umount", disk], check=True)
