"""The command as a real process, and what it leaves behind."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pyarrow.parquet as pq

from raydent.results import schemas
from raydent.results.folder import Results

COMMAND = [sys.executable, "-m", "raydent"]


def start(*arguments, env=(), prefix=()):
    return subprocess.Popen(
        [*map(str, prefix), *COMMAND, *map(str, arguments)],
        env=os.environ | dict(env),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        # A shell that runs the tests in the background has them ignore Ctrl-C, and children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def finish(process, status=0):
    try:
        output = process.communicate(timeout=600)[0]
    finally:
        kill(process)
    assert process.returncode == status, output
    assert "Traceback" not in output
    return output


def run(*arguments, status=0, **options):
    return finish(start(*arguments, **options), status)


def family(process):
    with suppress(psutil.Error):
        parent = psutil.Process(process.pid)
        return [parent, *parent.children(recursive=True)]
    return []


def kill(process):
    """SIGKILL to a run and to all that it started."""
    for member in family(process) if process.poll() is None else ():
        with suppress(psutil.Error):
            member.kill()
    process.wait()


def alive(members):
    def lives(member):
        with suppress(psutil.Error):
            return member.is_running() and member.status() != psutil.STATUS_ZOMBIE

    return list(filter(lives, members))


def wait_until(condition, process=None, *, seconds=300, every=0.02):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process is None or process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(every)


def tables(results):
    """The published rows, in one order and less the run that answered them."""
    found = {name: Results(str(results)).table(name) for name in schemas.tables() if name != "decisions"}
    found["scans"] = found["scans"].drop_columns("run")
    return {name: sorted(table.to_pylist(), key=repr) for name, table in found.items()}


def scans(results):
    return {row["scan"]: row for row in pq.read_table(results / "scans.parquet").to_pylist()}
