"""Local folders and S3 behind one set of functions. A URL is a local path or `s3://bucket/key`."""

import errno
import json
import os
import posixpath
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq

from raydent.archive import scratch

PARTIAL = ".partial"
"""The suffix of a file that is still being written."""
_S3_CONNECTIONS = 32


def is_remote(url: str) -> bool:
    """Return whether a URL is on S3.

    >>> is_remote("s3://bucket/key"), is_remote("scans/a.stl")
    (True, False)
    """
    return url.startswith("s3://")


def absolute(url: str | os.PathLike[str]) -> str:
    """Return the form of a URL that means the same in every process.

    >>> absolute("s3://bucket/scans/")
    's3://bucket/scans'
    """
    url = os.fspath(url)
    if is_remote(url):
        return url.rstrip("/")
    return str(Path(url).expanduser().resolve())


def join(url: str, *parts: str) -> str:
    """Join a URL and the names under it.

    >>> join("s3://bucket", "scans", "a.stl")
    's3://bucket/scans/a.stl'
    """
    return posixpath.join(url, *parts)


def filesystem(url: str) -> fsspec.AbstractFileSystem:
    """Return a URL's filesystem. It reads the standard AWS settings itself, so raydent handles no secret."""
    if not is_remote(url):
        return fsspec.filesystem("file")
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    return _s3_type()(
        endpoint_url=endpoint,
        use_listings_cache=False,
        config_kwargs={"max_pool_connections": _S3_CONNECTIONS},
    )


@cache
def _s3_type() -> type[fsspec.AbstractFileSystem]:
    import botocore.exceptions
    import s3fs

    # botocore's own retries draw on a quota, which concurrent requests spend in the first seconds of an outage.
    s3fs.add_retryable_error(botocore.exceptions.ConnectionError)

    class RetryingS3(s3fs.S3FileSystem):
        retries = 11  # about 45 s of back-off

    return RetryingS3


@contextmanager
def opened(url: str) -> Iterator[fsspec.AbstractFileSystem]:
    """Yield a URL's filesystem, and turn each of its faults into an `OSError` that names the URL."""
    try:
        yield filesystem(url)
    except (FileNotFoundError, FileExistsError):
        raise
    except Exception as error:  # botocore's and aiohttp's errors have base classes of their own
        if not is_remote(url):
            raise
        raise OSError(errno.EIO, f"{type(error).__name__}: {error}", url) from None


def _kind(url: str) -> str | None:
    # Not fsspec's `exists` or `isfile`, which answer no when storage does not answer at all.
    try:
        with opened(url) as files:
            return str(files.info(url)["type"])
    except (FileNotFoundError, NotADirectoryError):
        return None


def exists(url: str) -> bool:
    """Return whether a file or folder exists. Raise `OSError` if storage does not answer."""
    return _kind(url) is not None


def is_file(url: str) -> bool:
    """Return whether a file exists. Raise `OSError` if storage does not answer."""
    return _kind(url) == "file"


def names_in(url: str) -> list[str]:
    """Return the sorted names directly under a folder; none if it does not exist."""
    try:
        with opened(url) as files:
            names = map(posixpath.basename, files.ls(url, detail=False))
            # S3 consoles mark a folder with an empty object named `folder/`, whose name here would be empty.
            return sorted(filter(None, names))
    except FileNotFoundError:
        return []


def read_bytes(url: str) -> bytes:
    """Read a whole file."""
    with opened(url) as files:
        return bytes(files.cat_file(url))


def write_bytes(url: str, content: bytes | memoryview) -> None:
    """Write a file, and any missing folders. Readers see the old file or the whole new one, even after a kill.

    >>> folder = str(getfixture("tmp_path"))
    >>> write_bytes(join(folder, "new", "file"), b"content")
    >>> names_in(folder), read_bytes(join(folder, "new", "file"))
    (['new'], b'content')
    """
    with replacing(url) as partial:
        partial.write_bytes(content)


@contextmanager
def replacing(url: str) -> Iterator[Path]:
    """Yield a local path to write. If the block succeeds, that file replaces `url` in one step."""
    if is_remote(url):
        with scratch.folder() as folder:
            partial = folder / f"upload{PARTIAL}"
            yield partial
            with opened(url) as files:
                files.put_file(str(partial), url)
        return
    Path(url).parent.mkdir(parents=True, exist_ok=True)
    partial = Path(url).parent / f".{uuid.uuid4().hex}{PARTIAL}"
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(url)
    finally:
        partial.unlink(missing_ok=True)


def create(url: str, content: bytes) -> None:
    """Write a new file, or raise FileExistsError: of two racing callers only one succeeds."""
    if is_remote(url):
        with opened(url) as files:
            files.pipe_file(url, content, mode="create")
        return
    Path(url).parent.mkdir(parents=True, exist_ok=True)
    with Path(url).open("xb") as file:
        file.write(content)


def read_json(url: str) -> Any:
    """Read a JSON file."""
    return json.loads(read_bytes(url))


def write_json(url: str, value: Any) -> None:
    """Write a JSON file, in one step."""
    write_bytes(url, (json.dumps(value, indent=1) + "\n").encode())


def read_parquet(url: str, columns: list[str] | None = None) -> pa.Table:
    """Read a Parquet file, or only some of its columns."""
    return pq.ParquetFile(pa.BufferReader(read_bytes(url))).read(columns, use_threads=False)


def parquet_bytes(table: pa.Table) -> memoryview:
    """Return a table as the content of a Parquet file."""
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink)
    return memoryview(sink.getvalue())


def write_parquet(url: str, table: pa.Table) -> None:
    """Write a Parquet file, in one step."""
    write_bytes(url, parquet_bytes(table))


def copy_into(folder: Path, url: str) -> None:
    """Copy every file under a local folder to the same path under `url`."""
    for path in filter(Path.is_file, folder.rglob("*")):
        write_bytes(join(url, path.relative_to(folder).as_posix()), path.read_bytes())


def remove(url: str) -> None:
    """Remove a file, or a folder with all that is in it, if it exists."""
    # Not `rm`: it would take brackets and stars in the path for a pattern.
    if is_remote(url):
        with opened(url) as files:
            for path in files.find(url):
                files.rm_file(path)
    elif Path(url).is_dir():
        shutil.rmtree(url)
    else:
        Path(url).unlink(missing_ok=True)
