"""Let one run at a time work in a folder, on a disk or on S3. No lock ever needs clearing by hand.

Each run creates the next numbered file, which only one can do, and the highest number holds the lock.
Another run may take over from a holder that stops renewing its lease, or whose process is gone.
"""

import json
import socket
import threading
import time
from contextlib import suppress
from typing import Self

import psutil

from raydent.archive import storage
from raydent.errors import RaydentError

LEASE_S = 90.0
_RENEW_EVERY_S = LEASE_S / 6


class Lock:
    """Takes the lock when it is made, or raises `RaydentError`. A `with` block renews the lease, and then frees it.

    >>> with Lock(str(getfixture("tmp_path"))) as lock:
    ...     lock.number
    1
    """

    def __init__(self, folder: str, *, after: int = 0) -> None:
        """This run's `number` will be above all earlier holders', and above `after`."""
        self._folder = folder
        earlier = self._numbers()
        self.number = max([after, *earlier]) + 1
        self.url = self._url(self.number)
        if earlier:
            self._refuse_if_held(earlier[-1])
        try:
            storage.create(self.url, self._lease(time.time() + LEASE_S))
        except FileExistsError:
            raise RaydentError(f"Another run has just started here (its lock is in {folder})") from None
        for number in earlier:
            storage.remove(self._url(number))
        self._done = threading.Event()
        self._renewer = threading.Thread(target=self._renew, daemon=True)

    def __enter__(self) -> Self:
        self._renewer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._renewer.join()
        self._extend(until=0)

    def check(self) -> None:
        """Raise `RaydentError` if another run has taken over. Call it before publishing."""
        if not self._is_held():
            raise RaydentError(
                f"This run lost its lock in {self._folder} to another, so it publishes nothing"
            )

    def _is_held(self) -> bool:
        return self._numbers()[-1:] == [self.number]

    def _renew(self) -> None:
        while not self._done.wait(_RENEW_EVERY_S):
            self._extend(until=time.time() + LEASE_S)

    def _extend(self, *, until: float) -> None:
        # Storage may be down or full. The lease then runs out, and `check` finds out if another run took over.
        with suppress(OSError):
            if self._is_held():
                storage.write_bytes(self.url, self._lease(until))

    def _refuse_if_held(self, number: int) -> None:
        try:
            holder = storage.read_json(self._url(number))
        except (ValueError, FileNotFoundError):
            return  # it died while writing; if it lives, it finds that it has lost the lock
        left_s = holder["until"] - time.time()
        if left_s <= 0:
            return
        if holder["host"] == socket.gethostname() and _started(holder["pid"]) != holder["started"]:
            return  # its process has ended
        raise RaydentError(
            f"Another run (process {holder['pid']} on {holder['host']}) holds the lock in {self._folder}. "
            f"If it has died, the lock clears by itself in {left_s:.0f} s"
        )

    def _numbers(self) -> list[int]:
        return sorted(int(name) for name in storage.names_in(self._folder) if name.isdecimal())

    def _url(self, number: int) -> str:
        return storage.join(self._folder, f"{number:06d}")

    @staticmethod
    def _lease(until: float) -> bytes:
        pid = psutil.Process().pid
        holder = {"host": socket.gethostname(), "pid": pid, "started": _started(pid), "until": until}
        return json.dumps(holder).encode()


def _started(pid: int) -> int | None:
    """Return when a live process started, in seconds after boot. That tells it from a later one with the same id."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return round(process.create_time() - psutil.boot_time())
    return None
