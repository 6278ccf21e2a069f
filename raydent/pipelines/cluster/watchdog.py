"""A small process that ends all of a private Ray's processes when the run ends, even by SIGKILL.

Ray's agents otherwise outlive a killed run, and its workers outlive `ray.shutdown` by seconds.
This file is also that process's program, so it imports nothing of raydent or Ray.
"""

import os
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

_MARK = "RAYDENT_PRIVATE_RAY"


@contextmanager
def watching() -> Iterator[dict[str, str]]:
    """Yield environment variables. Processes that inherit them are killed when the block, or this process, ends."""
    mark = secrets.token_hex(16)
    watchdog = subprocess.Popen(
        [sys.executable, "-P", __file__, mark],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        start_new_session=True,  # so that it outlasts a signal to the run's whole process group
    )
    try:
        # Without SPT_NOENV, Ray's processes write their titles over their environment.
        yield {_MARK: mark, "SPT_NOENV": "1"}
    finally:
        _kill_marked(mark)
        watchdog.kill()
        watchdog.communicate()


def _kill_marked(mark: str) -> None:
    killed: set[psutil.Process] = set()
    # Look again after each round, since a process may have started another just before it was killed.
    while found := {process for process in psutil.process_iter() if _has_mark(process, mark)} - killed:
        for process in found:
            with suppress(psutil.Error):
                process.kill()
        killed |= found


def _has_mark(process: psutil.Process, mark: str) -> bool:
    try:
        return bool(process.environ().get(_MARK) == mark)
    except (psutil.Error, OSError):  # it has ended, or is another user's
        return False


if __name__ == "__main__":
    sys.stdin.read()  # returns when the run, which holds the other end of the pipe, has died
    _kill_marked(sys.argv[1])
