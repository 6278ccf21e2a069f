"""The contents of an archive's ZIPs, kept between runs so that an unchanged ZIP is not opened again."""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pyarrow as pa

from raydent.archive import storage
from raydent.archive.listing import File, Member, excluding
from raydent.archive.sources import Problem
from raydent.archive.zips import ZipContents, list_zip
from raydent.errors import Reason

_THREADS = 16


class ZipIndex:
    def __init__(self, url: str | None = None) -> None:
        """Start from the index stored at `url`. One that is missing or damaged only costs time."""
        self._url = url
        self._stored: dict[str, str] = {}
        self._seen: dict[str, str] = {}
        if url and storage.is_file(url):
            with suppress(pa.ArrowException, KeyError):
                columns = storage.read_parquet(url).to_pydict()
                self._stored = dict(zip(columns["zip"], columns["contents"], strict=True))

    def contents(
        self, root: str, zips: Sequence[File], exclude: Sequence[str]
    ) -> list[ZipContents | OSError]:
        """Return each ZIP's contents less those excluded, or the error with which storage failed to supply it."""
        is_excluded = excluding(exclude)

        def one(file: File) -> ZipContents | OSError:
            key = json.dumps([file.path, file.size, file.version, *exclude])
            if key in self._stored:
                self._seen[key] = self._stored[key]
                return _decoded(self._stored[key])
            try:
                files, problems = list_zip(root, file)
            except OSError as error:
                return error
            contents = ZipContents(
                [each for each in files if not is_excluded(each.path)],
                {path: problem for path, problem in problems.items() if not is_excluded(path)},
            )
            self._seen[key] = json.dumps(contents)
            return contents

        with ThreadPoolExecutor(_THREADS) as pool:
            return list(pool.map(one, zips))

    def save(self, *, only_seen: bool) -> None:
        """Store the index. With `only_seen`, it no longer names what was in ZIPs that are gone or changed."""
        entries = self._seen if only_seen else self._stored | self._seen
        if self._url and entries != self._stored:
            columns = {"zip": list(entries), "contents": list(entries.values())}
            storage.write_parquet(
                self._url, pa.table(columns, pa.schema(dict.fromkeys(columns, pa.large_string())))
            )


def _decoded(text: str) -> ZipContents:
    files, problems = json.loads(text)
    return ZipContents(
        [
            File(path, size, version, zip_path, tuple(Member(*member) for member in members))
            for path, size, version, zip_path, members in files
        ],
        {path: Problem(Reason(reason), message) for path, (reason, message) in problems.items()},
    )
