"""Checks that every reader makes before it takes memory, and the handling of parsers' errors and output."""

import errno
import logging
import math
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from raydent.errors import RaydentError, Reason, ScanError

MAX_VOXELS = 1_500**3
MAX_SIDE = 8_192
MAX_FILE_BYTES = 16 * 2**30

_LFS_START = b"version https://git-lfs"
# These errors are the machine's fault and not the file's, so a later run tries the scan again.
_MACHINE_FAULTS = {errno.EACCES, errno.EDQUOT, errno.EIO, errno.EMFILE, errno.ENOSPC, errno.ESTALE}
_STDOUT = 1
_STDERR = 2


def checked_start(path: Path, length: int = 512) -> bytes:
    """Return a file's first bytes. Refuse a file that is empty, a Git LFS pointer or over the size limit."""
    with path.open("rb") as file:
        start = file.read(length)
        size = os.fstat(file.fileno()).st_size
    if not start:
        raise ScanError(Reason.EMPTY_FILE, f"{path.name} is empty")
    if start.startswith(_LFS_START):
        raise ScanError(Reason.LFS_POINTER, f"{path.name} is a Git LFS pointer; run `git lfs pull`")
    if size > MAX_FILE_BYTES:
        raise ScanError(Reason.TOO_LARGE, f"{path.name} has {size:,} bytes; the limit is {MAX_FILE_BYTES:,}")
    return start


def check_shape(shape: Sequence[int], name: str) -> None:
    """Refuse a number of (columns, rows, slices) that is impossible or over the limits."""
    sides = [int(side) for side in shape]
    claim = f"{name} claims {' x '.join(map(str, sides))} voxels"
    if min(sides) < 1:
        raise ScanError(Reason.UNREADABLE, claim)
    if max(sides) > MAX_SIDE or math.prod(sides) > MAX_VOXELS:
        raise ScanError(
            Reason.TOO_LARGE, f"{claim}; the limits are {MAX_SIDE:,} a side and {MAX_VOXELS:,} in all"
        )


def cut_short(name: str) -> ScanError:
    """Make the error for a file that ends before its voxels do."""
    return ScanError(Reason.UNREADABLE, f"{name} is cut short: it holds fewer voxels than its header claims")


@contextmanager
def parsing(name: str, kind: str) -> Iterator[None]:
    """Turn any failure of a parser into a `ScanError`. The parser's message is dropped: it may quote a header.

    >>> with parsing("a.nii", "NIfTI"):
    ...     int("a patient's name")
    Traceback (most recent call last):
    raydent.errors.ScanError: a.nii is damaged, or is not NIfTI
    """
    try:
        yield
    except RaydentError:
        raise
    except MemoryError:
        raise ScanError(Reason.TOO_LARGE, f"{name} needs more memory than this process may take") from None
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _MACHINE_FAULTS:
            cause = os.strerror(error.errno)
            raise ScanError(Reason.UNAVAILABLE, f"{name} could not be read: {cause}") from None
        raise ScanError(Reason.UNREADABLE, f"{name} is damaged, or is not {kind}") from None


@contextmanager
def silenced() -> Iterator[None]:
    """Drop the parsers' warnings, logs and C-level prints, which may quote a header."""
    disabled = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), _discarded(_STDOUT), _discarded(_STDERR):
            yield
    finally:
        logging.disable(disabled)


@contextmanager
def _discarded(descriptor: int) -> Iterator[None]:
    original = os.dup(descriptor)
    try:
        with Path(os.devnull).open("wb") as sink:
            os.dup2(sink.fileno(), descriptor)
        yield
    finally:
        os.dup2(original, descriptor)
        os.close(original)
