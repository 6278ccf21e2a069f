"""Files are parsed in a child process, so that one which crashes or hangs its parser costs only itself.

Ray would retry a crashed worker's whole batch without end.
"""

import os
import resource
import signal
import subprocess
import sys
import weakref
from collections.abc import Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe

import psutil

from raydent.archive.staging import Staged, stage
from raydent.errors import RaydentError, Reason, ScanError
from raydent.scans.reading import Reading, Request, as_scan_error, read
from raydent.scans.tasks import Task
from raydent.stages.modality import Scan

TIMEOUT_S = 300.0
_LEAST_MEMORY_LIMIT = 4 << 30
_ALARM_MARGIN_S = 10
# By default glibc hands each scan's arrays back to the system, and the next scan spends 10 ms on page faults.
_KEEP_FREED_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(128 << 20), "MALLOC_MMAP_THRESHOLD_": str(32 << 20)}


class Reader:
    """A child process that reads sources. It is replaced whenever a file crashes or hangs it."""

    def __init__(self, *, timeout_s: float = TIMEOUT_S) -> None:
        self.timeout_s = timeout_s
        self._start()

    def read(self, root: str, tasks: Sequence[Task], request: Request) -> Iterator[Reading]:
        """Yield each task's reading in turn. A source that cannot be read gives one scan, with the error."""
        for staged, task in zip(stage(root, [task.source for task in tasks]), tasks, strict=True):
            answer = staged if isinstance(staged, ScanError) else self._ask_twice(task, staged, request)
            yield Reading([Scan(task.source.name, error=answer)]) if isinstance(answer, ScanError) else answer

    def _ask_twice(self, task: Task, staged: Staged, request: Request) -> Reading | ScanError:
        """Try once more after a crash, in case the file was not to blame."""
        answer = self._ask(task, staged, request)
        if isinstance(answer, ScanError) and answer.reason is Reason.CRASHED:
            return self._ask(task, staged, request)
        return answer

    def _start(self) -> None:
        self._pipe, theirs = Pipe()
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            # Parsers print warnings that quote headers, and headers hold patients' details.
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={**_KEEP_FREED_MEMORY, **os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        )
        theirs.close()
        self._ready = False
        self.close = weakref.finalize(self, _end, self._child, self._pipe)

    def _ask(self, task: Task, staged: Staged, request: Request) -> Reading | ScanError:
        if not self._ready:
            try:
                self._ready = self._pipe.recv()
            except EOFError:
                raise RaydentError(
                    f"The reader process did not start; try `{sys.executable} -m {__name__}`"
                ) from None
        answer: Reading | ScanError | None = None
        try:
            self._pipe.send((task, staged, request, self.timeout_s))
            if self._pipe.poll(self.timeout_s):
                answer = self._pipe.recv()
                return answer
            if psutil.Process(self._child.pid).status() == psutil.STATUS_DISK_SLEEP:
                return ScanError(Reason.UNAVAILABLE, "its disk stopped answering; the next run tries again")
            return ScanError(Reason.HUNG, f"reading it did not end within {self.timeout_s:g} s (--timeout)")
        except (EOFError, ConnectionError):
            status = self._child.wait()
            ending = signal.Signals(-status).name if status < 0 else f"status {status}"
            return ScanError(Reason.CRASHED, f"it crashed the process that read it ({ending}), twice")
        finally:
            if answer is None:  # after Ctrl-C too, or the next question would get this one's answer
                self.close()
                self._start()


def _end(child: subprocess.Popen[bytes], pipe: Connection) -> None:
    pipe.close()
    child.kill()
    with suppress(subprocess.TimeoutExpired):  # one that waits on a dead disk cannot be ended
        child.wait(5)


def _serve(pipe: Connection) -> None:
    """Answer requests until the parent closes the pipe. This is the child's whole life."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(ValueError, OSError):  # a lower limit is already set
        limit = max(_LEAST_MEMORY_LIMIT, psutil.virtual_memory().total // 2)
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    pipe.send(True)
    with suppress(EOFError, ConnectionError):
        while True:
            task, staged, request, timeout_s = pipe.recv()
            signal.alarm(int(timeout_s) + _ALARM_MARGIN_S)  # ends a hang even if the parent has been killed
            try:
                answer: Reading | ScanError = read(task, staged, request)
            except Exception as error:
                answer = as_scan_error(error)
            signal.alarm(0)
            pipe.send(answer)


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
