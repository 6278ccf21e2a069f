"""Private temporary folders, which the next run removes if their own run was killed.

Each has a lock file that its process holds. The kernel frees that lock however the process ends, so a free lock
means that the folder is abandoned.
"""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = "raydent-"
_LOCK = "raydent-scratch.lock"
_CONTENT = "files"
_SHORT_PARENT = "/tmp"


@contextmanager
def folder(*, short_path: bool = False) -> Iterator[Path]:
    """Yield an empty folder that only this user can reach, and remove it afterwards.

    It is in the temporary folder (`TMPDIR`). With `short_path` it is in `/tmp`, for sockets, whose paths are
    limited to about 100 bytes.

    >>> with folder() as path:
    ...     list(path.iterdir())
    []
    >>> path.exists()
    False
    """
    clear_abandoned()
    root = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=_SHORT_PARENT if short_path else None))
    # The lock file gets its name only once it is held, so no other run can find it free.
    unnamed = root / "new"
    with unnamed.open("wb") as lock:
        try:
            with suppress(OSError):  # on a filesystem with no locks, no other run removes the folder
                fcntl.flock(lock, fcntl.LOCK_EX)
                unnamed.rename(root / _LOCK)
            (root / _CONTENT).mkdir(0o700)
            yield root / _CONTENT
        finally:
            _remove(root)


def clear_abandoned() -> None:
    """Remove this user's scratch folders whose process has ended."""
    for parent in {tempfile.gettempdir(), _SHORT_PARENT}:
        for root in Path(parent).glob(f"{_PREFIX}*"):
            # Opening or locking fails if the folder is in use, is not a scratch folder, or has just been removed.
            with suppress(OSError):
                if root.is_symlink() or root.lstat().st_uid != os.getuid():
                    continue
                with (root / _LOCK).open("rb+") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _remove(root)


def _remove(root: Path) -> None:
    """Remove the lock file last, so that the next run finishes a removal that was cut short."""
    shutil.rmtree(root / _CONTENT, ignore_errors=True)
    if not (root / _CONTENT).exists():
        shutil.rmtree(root, ignore_errors=True)
