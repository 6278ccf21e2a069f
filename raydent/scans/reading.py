"""Read one source's scans, and do some work on each. This runs in the reader process."""

import traceback
from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from raydent.archive.staging import Staged, unavailable
from raydent.errors import Reason, ScanError
from raydent.scans.tasks import Task
from raydent.stages.modality import Scan, UnreadScan
from raydent.stages.registry import modalities


class Request(NamedTuple):
    """What the reader process is to do with a source. It must be picklable."""

    work: Callable[[Scan], Any]
    """Its result takes the place of the scan's content, which stays in the reader process."""
    only: Container[str] | None = None
    """The names of the scans to read, if not all."""
    holding: str | None = None
    """The name of a file, to read only the scan that it is part of."""

    def wants(self, scan: UnreadScan) -> bool:
        has_name = self.only is None or scan.name in self.only
        return has_name and (
            self.holding is None or scan.file_names is None or self.holding in scan.file_names
        )


@dataclass(frozen=True)
class Reading:
    scans: list[Scan]
    not_scans: int = 0


def read(task: Task, staged: Staged, request: Request) -> Reading:
    """Read a source whose files are at the local paths `staged`. A scan that fails does not stop the others."""
    contents = modalities()[task.source.format].open(task.source, staged, task.context)
    wanted = filter(request.wants, contents.scans)
    return Reading([_read_one(each, request.work) for each in wanted], contents.not_scans)


def _read_one(unread: UnreadScan, work: Callable[[Scan], Any]) -> Scan:
    try:
        scan = unread.read()
    except Exception as error:
        return Scan(unread.name, unread.kind, error=as_scan_error(error))
    return guarded(scan, work)


def on_content(work: Callable[[Any], Any], scan: Scan) -> Any:
    """Apply `work` to a scan's content. With `partial`, this makes a `Request` that can be pickled."""
    return work(scan.content)


def guarded(scan: Scan, work: Callable[[Scan], Any]) -> Scan:
    """Return the scan with the result of `work` as its content, or with whatever went wrong as its error."""
    if scan.error:
        return scan
    try:
        return replace(scan, content=work(scan))
    except Exception as error:
        return replace(scan, content=None, error=as_scan_error(error))


def as_scan_error(error: Exception) -> ScanError:
    """Give any exception a reason, and a message that is safe to publish."""
    if isinstance(error, ScanError):
        return error
    if isinstance(error, MemoryError):
        return ScanError(Reason.TOO_LARGE, "reading it needs more memory than a worker may use")
    if isinstance(error, OSError) and error.errno:
        return unavailable(error)
    # Not the exception's text, which may quote a header.
    place = traceback.extract_tb(error.__traceback__)[-1]
    return ScanError(
        Reason.INTERNAL_ERROR,
        f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}; please report this",
    )
