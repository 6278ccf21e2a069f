"""One scan's answer in this process, with no Ray. It is found and read just as in an archive."""

import os
import posixpath
import threading
from functools import cache, lru_cache
from typing import Any

import pyarrow as pa

from raydent.archive.discovery import discover_one
from raydent.archive.options import ReadOptions
from raydent.errors import ScanError, UsageError
from raydent.results import schemas
from raydent.results.folder import Settings
from raydent.scans.isolation import Reader
from raydent.scans.models import Models, needs_of, with_digests
from raydent.scans.tasks import plan

_ONE_AT_A_TIME = threading.Lock()
_models = lru_cache(maxsize=4)(Models)


@cache
def _reader(pid: int) -> Reader:
    """One a process, or a forked worker would share its parent's pipe and get another scan's answer."""
    return Reader()


def answer_one(url: str, table: str, options: ReadOptions, device: str, **choices: Any) -> pa.Table:
    settings = with_digests(Settings(archive="", **choices))
    archive = discover_one(url)
    tasks = plan(archive, options)
    with _ONE_AT_A_TIME:
        scans = [
            scan
            for reading in _reader(os.getpid()).read(archive.root, tasks, needs_of(settings))
            for scan in reading.scans
        ]
    named = [scan for scan in scans if scan.name == posixpath.basename(url)]
    scans = named or [scan for scan in scans if not scan.error] or scans[:1]
    if len(scans) == 1 and (error := scans[0].error):
        raise ScanError(error.reason, f"{url}: {error.message.removeprefix(f'{posixpath.basename(url)}: ')}")
    scans = [scan for scan in scans if (scan.kind == "cbct") == (table != "teeth")]
    if len(scans) != 1:
        kind = "meshes" if table == "teeth" else "CBCT volumes"
        raise UsageError(
            f"{url} holds {len(scans)} {kind}, where one is needed; `annotate` takes a whole archive"
        )
    rows = _models(settings, device).answer(scans[0])[table]
    return pa.Table.from_pylist(
        [{"scan": posixpath.basename(url), **row} for row in rows], schemas.DETAILS[table]
    )
