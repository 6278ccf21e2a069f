"""Give a source's files as local paths. Those on S3 or in a ZIP are fetched ahead, into a scratch folder."""

import shutil
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from raydent.archive import scratch, storage, zips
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


class _Fetch(NamedTuple):
    path: Path
    pending: Future[None] | None
    """The work that writes the file there, unless it is a local file already."""


def stage(root: str, sources: Sequence[Source]) -> Iterator[Staged | ScanError]:
    """Yield each source's paths in turn. Its copies are removed when the next is asked for."""
    with scratch.folder() as copies, ThreadPoolExecutor(_THREADS) as pool:
        fetches: deque[list[_Fetch]] = deque()
        ahead_bytes = 0
        for index, source in enumerate(sources):
            for upcoming in range(index + len(fetches), len(sources)):
                if fetches and ahead_bytes >= _AHEAD_BYTES:
                    break
                fetches.append(_start(root, sources[upcoming], copies / str(upcoming), pool))
                ahead_bytes += sources[upcoming].size
            own = fetches.popleft()
            yield _finish(source, own)
            ahead_bytes -= source.size
            if any(fetch.pending for fetch in own):
                shutil.rmtree(copies / str(index), ignore_errors=True)


def unavailable(error: OSError) -> ScanError:
    """Return the error for a scan that storage could not supply. The next run tries such a scan again."""
    cause = error.strerror or type(error).__name__
    return ScanError(Reason.UNAVAILABLE, f"storage could not supply it ({cause}); the next run tries again")


def _start(root: str, source: Source, folder: Path, pool: ThreadPoolExecutor) -> list[_Fetch]:
    """Start to fetch those of a source's files that are on S3 or in a ZIP."""
    if source.problem:
        return []
    copies = {file: folder / "scan" / file.name for file in source.all_files}
    # A label file from another folder may have its scan's name. Any other stays beside the data that it may name.
    if source.labels and source.labels.name in {file.name for file in source.files}:
        copies[source.labels] = folder / "labels" / source.labels.name
    zipped = {file: copy for file, copy in copies.items() if file.zip_path}
    extraction = pool.submit(zips.extract, root, zipped) if zipped else None
    fetches = []
    for file, copy in copies.items():
        url = locate(root, file.path)
        if file.zip_path:
            fetches.append(_Fetch(copy, extraction))
        elif storage.is_remote(url):
            fetches.append(_Fetch(copy, pool.submit(_download, url, file.size, copy)))
        else:
            fetches.append(_Fetch(Path(url), None))
    return fetches


def _download(url: str, size: int, copy: Path) -> None:
    if size > MAX_FILE_BYTES:
        raise ScanError(Reason.TOO_LARGE, f"{copy.name} has {size:,} bytes; the limit is {MAX_FILE_BYTES:,}")
    copy.parent.mkdir(parents=True, exist_ok=True)
    with storage.opened(url) as files:
        files.get_file(url, str(copy))


def _finish(source: Source, fetches: list[_Fetch]) -> Staged | ScanError:
    """Wait for a source's downloads."""
    if source.problem:
        return ScanError(*source.problem)
    if not source.files:
        return ScanError(Reason.UNAVAILABLE, "there is no scan at this path; the next run looks again")
    try:
        for fetch in fetches:
            if fetch.pending:
                fetch.pending.result()
    except ScanError as error:
        return error
    except OSError as error:
        return unavailable(error)
    paths = [fetch.path for fetch in fetches]
    return Staged(paths[: len(source.files)], paths[-1] if source.labels else None)
