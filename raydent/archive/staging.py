"""Give a source's files as local paths. Those on S3 are fetched ahead of their turn, into a scratch folder."""

import shutil
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from raydent.archive import scratch, storage
from raydent.archive.listing import locate
from raydent.archive.sources import Source
from raydent.errors import Reason, ScanError

MAX_FILE_BYTES = 20_000_000_000
_THREADS = 16
_AHEAD_BYTES = 512 << 20


class Staged(NamedTuple):
    """The local paths of a source's files, and of its label file."""

    files: list[Path]
    labels: Path | None


def stage(root: str, sources: Sequence[Source]) -> Iterator[Staged | ScanError]:
    """Yield each source's paths in turn. Its copies are removed when the next is asked for."""
    with scratch.folder() as copies, ThreadPoolExecutor(_THREADS) as pool:
        fetches: deque[list[Path | Future[Path]]] = deque()
        ahead_bytes = 0
        for index, source in enumerate(sources):
            for upcoming in range(index + len(fetches), len(sources)):
                if fetches and ahead_bytes >= _AHEAD_BYTES:
                    break
                fetches.append(_start(root, sources[upcoming], copies / str(upcoming), pool))
                ahead_bytes += sources[upcoming].size
            paths = fetches.popleft()
            yield _finish(source, paths)
            ahead_bytes -= source.size
            if any(isinstance(path, Future) for path in paths):
                shutil.rmtree(copies / str(index), ignore_errors=True)


def unavailable(error: OSError) -> ScanError:
    """Return the error for a scan that storage could not supply. The next run tries such a scan again."""
    cause = error.strerror or type(error).__name__
    return ScanError(Reason.UNAVAILABLE, f"storage could not supply it ({cause}); the next run tries again")


def _start(root: str, source: Source, folder: Path, pool: ThreadPoolExecutor) -> list[Path | Future[Path]]:
    """Return each file's local path, or the download that will give it."""
    paths: list[Path | Future[Path]] = []
    for file in source.all_files:
        url = locate(root, file.path)
        # A label file from another folder may have its scan's name.
        copy = folder / ("labels" if file is source.labels else "scan") / file.name
        if storage.is_remote(url):
            paths.append(pool.submit(_download, url, file.size, copy))
        else:
            paths.append(Path(url))
    return paths


def _download(url: str, size: int, copy: Path) -> Path:
    if size > MAX_FILE_BYTES:
        raise ScanError(Reason.TOO_LARGE, f"{copy.name} has {size:,} bytes; the limit is {MAX_FILE_BYTES:,}")
    copy.parent.mkdir(parents=True, exist_ok=True)
    with storage.opened(url) as files:
        files.get_file(url, str(copy))
    return copy


def _finish(source: Source, fetches: list[Path | Future[Path]]) -> Staged | ScanError:
    """Wait for a source's downloads."""
    if not source.files:
        return ScanError(Reason.UNAVAILABLE, "there is no scan at this path; the next run looks again")
    try:
        paths = [fetch.result() if isinstance(fetch, Future) else fetch for fetch in fetches]
    except ScanError as error:
        return error
    except OSError as error:
        return unavailable(error)
    return Staged(paths[: len(source.files)], paths[-1] if source.labels else None)
