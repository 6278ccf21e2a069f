"""The journal: whole-scan records in atomically written Parquet files, from which the tables are published.

Workers only ever add files, so a batch that is run twice, or a run that is killed, does no harm.
A source's current answer is its records in the last file that has any. File names sort by run.
"""

import sys
import uuid
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from raydent.archive import storage
from raydent.errors import Reason
from raydent.results import format_1, schemas
from raydent.results.folder import Results, reporting_damage

PART_BYTES = 32 << 20
_FILES_AHEAD = 4


class Entry(NamedTuple):
    """Where a source's current records are, and what decides whether they are still up to date."""

    file: int
    """Its place in `Journal.files`."""
    key: str
    form: str
    models: str
    failed: bool
    unavailable: bool
    """Storage failed, not the scan: this never replaces a real answer, and is always tried again."""


class Journal:
    def __init__(self, results: Results) -> None:
        self._folder = results.path("journal")
        self.files = [name for name in storage.names_in(self._folder) if name.endswith(".parquet")]

    @property
    def last_run_number(self) -> int:
        return int(self.files[-1].partition("-")[0]) if self.files else 0

    def entries(self) -> dict[str, Entry]:
        """Return each source's current entry."""
        current: dict[str, Entry] = {}
        for file, records in enumerate(self.read(["source", "key", "form", "models", "status", "reason"])):
            for source, entry in _entries_in(records, file).items():
                if not entry.unavailable or source not in current or current[source].unavailable:
                    current[source] = entry
        return current

    def read(self, columns: list[str] | None = None) -> Iterator[pa.Table]:
        """Yield each file's records in turn, while the next few files are fetched."""
        with ThreadPoolExecutor(_FILES_AHEAD) as pool:
            coming: deque[Future[pa.Table]] = deque()
            for name in self.files:
                coming.append(pool.submit(self._read_file, name, columns))
                if len(coming) == _FILES_AHEAD:
                    yield coming.popleft().result()
            yield from (each.result() for each in coming)

    def parts(self, entries: Mapping[str, Entry], columns: list[str] | None = None) -> Iterator[pa.Table]:
        """Yield the records of `entries` in parts of about `PART_BYTES`. `columns` must have `source` and `scan`."""
        waiting, size = [], 0
        for file, records in enumerate(self.read(columns)):
            sources = records["source"].to_pylist()
            is_current = [source in entries and entries[source].file == file for source in sources]
            waiting.append(records.filter(pa.array(is_current, pa.bool_())))
            size += waiting[-1].nbytes
            if size >= PART_BYTES or file == len(self.files) - 1:
                yield pa.concat_tables(waiting, promote_options="default").sort_by("scan")
                waiting, size = [], 0

    def current(self, entries: Mapping[str, Entry], columns: Sequence[str]) -> pa.Table:
        """Return `source`, `scan` and some other columns of the scans in `entries`, as one table."""
        names = list(dict.fromkeys(["source", "scan", *columns]))
        empty = schemas.journal().empty_table().select(names)
        return pa.concat_tables([empty, *self.parts(entries, names)]).filter(pc.field("scan").is_valid())

    def latest(self, columns: list[str], scans: Collection[str]) -> dict[str, dict[str, Any]]:
        """Return some columns of the latest record that is done, for each of a few scans."""
        if not scans:
            return {}
        wanted = pc.field("scan").isin(pa.array(list(scans), pa.string())) & (pc.field("status") == "done")
        return {
            record["scan"]: record
            for records in self.read([*columns, "status"])
            for record in records.filter(wanted).select(columns).to_pylist()
        }

    def keep_only(self, names: Sequence[str]) -> None:
        """Remove every other file: the oldest first, so that a kill brings no old answer back to life."""
        for name in sorted(set(storage.names_in(self._folder)) - set(names)):
            storage.remove(storage.join(self._folder, name))
        self.files = sorted(names)

    def _read_file(self, name: str, columns: list[str] | None) -> pa.Table:
        url = storage.join(self._folder, name)
        content = pa.BufferReader(storage.read_bytes(url))
        with reporting_damage(url, "remove it, and its scans are done again"):
            file = pq.ParquetFile(content)
            if "form" in file.schema_arrow.names:
                stored = file.read(columns, use_threads=False)
            else:
                stored = format_1.records(file.read(use_threads=False))
        schema = schemas.journal()
        records = schemas.conformed(stored, pa.schema(map(schema.field, columns or schema.names)))
        return records.select(columns) if columns else records


def _entries_in(records: pa.Table, file: int) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    for source, key, form, models, status, reason in zip(*records.to_pydict().values(), strict=True):
        # Interned, since a million entries share a handful of values.
        form, models = sys.intern(form or ""), sys.intern(models or "")
        entry = Entry(file, key, form, models, status == "failed", reason == Reason.UNAVAILABLE)
        if sibling := entries.get(source):
            entry = (sibling if sibling.form else entry)._replace(
                failed=entry.failed or sibling.failed, unavailable=entry.unavailable or sibling.unavailable
            )
        entries[source] = entry
    return entries


def append(
    results: Results, run_number: int, records: list[dict[str, Any]] | pa.Table, *, compacted: bool = False
) -> str:
    """Add a file, and return its name. All of a source's records must be in it."""
    name = f"{run_number:06d}-{'compacted' if compacted else 'batch'}-{uuid.uuid4().hex[:16]}.parquet"
    table = records if isinstance(records, pa.Table) else pa.Table.from_pylist(records, schemas.journal())
    storage.write_parquet(results.path("journal", name), table)
    return name


def rows_of(records: pa.Table, name: str) -> pa.Table:
    """Return the rows that some records hold for the table `name`, each with its `scan`."""
    nested = records[name].combine_chunks()
    owners = records["scan"].take(pc.list_parent_indices(nested))
    return pa.table([owners, *nested.flatten().flatten()], schema=schemas.details()[name])
