"""The journal: whole-scan records in atomically written Parquet files, from which the tables are published.

Workers only ever add files, so a batch that is run twice, or a run that is killed, does no harm.
A source's current answer is its records in the last file that has any. File names sort by run.
"""

import uuid
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from raydent.archive import storage
from raydent.errors import RaydentError, Reason
from raydent.results import schemas
from raydent.results.folder import Results

# How a scan was read, to open it again; and whether a mesh is tagged for Slicer as RAS.
_OPENING = pa.struct(
    [
        ("labels", pa.string()),
        ("unit", pa.string()),
        ("spacing_mm", pa.list_(pa.float64())),
        ("ras", pa.bool_()),
    ]
)
SCHEMA = pa.schema(
    [
        ("source", pa.string()),
        ("key", pa.string()),
        *schemas.SCANS,  # a source with no scan in it has one record, whose `scan` is null
        ("not_scans", pa.int64()),
        ("opening", _OPENING),
        ("grid", pa.struct([("to_patient", pa.list_(pa.float64())), ("shape", pa.list_(pa.int32()))])),
        *((name, pa.list_(pa.struct(list(table)[1:]))) for name, table in schemas.DETAILS.items()),
    ]
)
_FILES_AHEAD = 4


class Answer(NamedTuple):
    file: int
    """Its place in `Journal.files`."""
    key: str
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

    def answers(self) -> dict[str, Answer]:
        """Each source's current answer."""
        current: dict[str, Answer] = {}
        for file, records in enumerate(self.read(["source", "key", "status", "reason"])):
            own: dict[str, Answer] = {}
            for source, key, status, reason in zip(*records.to_pydict().values(), strict=True):
                failed, unavailable = status == "failed", reason == Reason.UNAVAILABLE
                if sibling := own.get(source):
                    failed, unavailable = failed or sibling.failed, unavailable or sibling.unavailable
                own[source] = Answer(file, key, failed, unavailable)
            for source, answer in own.items():
                if not answer.unavailable or source not in current or current[source].unavailable:
                    current[source] = answer
        return current

    def read(self, columns: list[str] | None = None) -> Iterator[pa.Table]:
        """Each file in turn, with the next few on their way."""
        with ThreadPoolExecutor(_FILES_AHEAD) as pool:
            coming: deque[Future[pa.Table]] = deque()
            for name in self.files:
                coming.append(pool.submit(self._read_file, name, columns))
                if len(coming) == _FILES_AHEAD:
                    yield coming.popleft().result()
            yield from (each.result() for each in coming)

    def current(self, columns: list[str], scans: Collection[str]) -> list[dict[str, Any]]:
        """The latest record of each of these scans that is done."""
        wanted = pc.field("scan").isin(pa.array(list(scans), pa.string())) & (pc.field("status") == "done")
        parts = list(self.read([*columns, "status"])) if scans else []
        records = pa.concat_tables(parts).filter(wanted).select(columns).to_pylist() if parts else []
        return list({record["scan"]: record for record in records}.values())

    def keep_only(self, names: Sequence[str]) -> None:
        """Remove every other file: the oldest first, so that a kill brings no old answer back to life."""
        for name in sorted(set(storage.names_in(self._folder)) - set(names)):
            storage.remove(storage.join(self._folder, name))
        self.files = sorted(names)

    def _read_file(self, name: str, columns: list[str] | None) -> pa.Table:
        try:
            return storage.read_parquet(storage.join(self._folder, name), columns)
        except pa.ArrowInvalid as error:
            raise RaydentError(
                f"{self._folder}/{name} is damaged ({error}); remove it, and its scans are done again"
            ) from None


def append(
    results: Results, run_number: int, records: list[dict[str, Any]] | pa.Table, *, compacted: bool = False
) -> str:
    """Add a file, and return its name. All of a source's records must be in it."""
    name = f"{run_number:06d}-{'compacted' if compacted else 'batch'}-{uuid.uuid4().hex[:16]}.parquet"
    table = records if isinstance(records, pa.Table) else pa.Table.from_pylist(records, SCHEMA)
    storage.write_parquet(results.path("journal", name), table)
    return name
