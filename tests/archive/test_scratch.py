"""Scratch folders, with real processes that are killed or left alive."""

import os
import stat
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from raydent.archive import scratch

FETCH = "with scratch.folder() as folder:\n    path = folder / 'scan.stl'"
UPLOAD = "with storage.replacing('s3://bucket/key') as path:"  # killed before it sends anything


@pytest.fixture(autouse=True)
def own_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


@contextmanager
def other_run(opening):
    """Yield the file that another process has written in its scratch folder, and then kill that process."""
    program = (
        f"from raydent.archive import scratch, storage\n{opening}\n"
        "    path.write_text('a scan'); print(path, flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as run:
        try:
            yield Path(os.fsdecode(run.stdout.readline().strip()))
        finally:
            run.kill()
            run.wait()


@pytest.mark.parametrize("opening", [FETCH, UPLOAD], ids=["fetch", "upload"])
def test_the_next_run_clears_a_killed_runs_private_files_and_not_a_live_runs(tmp_path, opening):
    with other_run(opening) as live:
        with other_run(opening) as abandoned:
            pass
        assert abandoned.read_text() == "a scan"
        assert [stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()] == [0o700] * 2
        with scratch.folder():
            assert not abandoned.exists()
        assert live.read_text() == "a scan"
        assert len(list(tmp_path.iterdir())) == 1


def test_a_process_keeps_its_own_folders():
    with scratch.folder() as outer, scratch.folder() as inner:
        scratch.clear_abandoned()
        assert outer.is_dir() and inner.is_dir()


def test_other_folders_with_similar_names_are_left_alone(tmp_path):
    for name in (
        "raydent-results/files/notes.txt",
        "elsewhere/files/notes.txt",
        "elsewhere/raydent-scratch.lock",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "raydent-link").symlink_to(tmp_path / "elsewhere")
    before = sorted(tmp_path.rglob("*"))
    scratch.clear_abandoned()
    assert sorted(tmp_path.rglob("*")) == before


def test_an_error_in_the_block_passes_through_and_the_folder_goes(tmp_path):
    with pytest.raises(OSError, match="full"), scratch.folder():
        raise OSError("full")
    assert not list(tmp_path.iterdir())
