"""The log of decisions: Parquet files that are only ever added, so any number of writers is safe, on S3 too."""

import json
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from functools import cached_property
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from raydent.archive import storage
from raydent.results import schemas
from raydent.results.folder import Results, reporting_damage
from raydent.stages.modality import Row

FOLDER = "decision-log"
NUMBER = "number"
"""The aspect of a decision on `Corrections.number_column`."""
WHOLE_SCAN = "whole_scan"
"""The aspect of a decision that a scan has no items but those that were decided on."""

_SCANS_AT_ONCE = 1000
_READ_THREADS = 16


class Action(StrEnum):
    ACCEPT = "accept"
    CHANGE = "change"
    REJECT = "reject"
    ADD = "add"
    TAKE_BACK = "take_back"


@dataclass(slots=True)
class Decision:
    """One row of the log. `docs/decisions.md` explains each field."""

    scan: str
    case: str | None
    fingerprint: str
    stage: str
    item: str
    aspect: str
    action: str
    seen: Row | None
    value: Row | None
    reviewer: str | None
    comment: str | None
    seen_at: datetime
    logged_at: datetime

    @property
    def rank(self) -> tuple[datetime, datetime]:
        """Of two decisions on one thing, the one with the higher rank stands."""
        return self.seen_at, self.logged_at

    @classmethod
    def from_row(cls, row: Row) -> Self:
        return cls(**row | {name: row[name] and json.loads(row[name]) for name in ("seen", "value")})

    def to_row(self) -> Row:
        row = {name: getattr(self, name) for name in self.__slots__}
        return row | {
            name: row[name] and json.dumps(row[name], separators=(",", ":")) for name in ("seen", "value")
        }


def as_table(decisions: Sequence[Decision]) -> pa.Table:
    return pa.Table.from_pylist([decision.to_row() for decision in decisions], schemas.DECISIONS)


class DecisionLog:
    """All decisions, held as Arrow tables. They become Python objects only a few thousand scans at a time."""

    def __init__(self, results: Results) -> None:
        self._folder = results.path(FOLDER)
        self.names = [name for name in storage.names_in(self._folder) if name.endswith(".parquet")]

    @cached_property
    def files(self) -> dict[str, pa.Table]:
        """Each file's decisions, by its name. They are read on first use."""
        with ThreadPoolExecutor(_READ_THREADS) as pool:
            return dict(zip(self.names, pool.map(self._read_file, self.names), strict=True))

    @property
    def table(self) -> pa.Table:
        return pa.concat_tables([schemas.DECISIONS.empty_table(), *self.files.values()])

    def append(self, decisions: pa.Table, name: str | None = None) -> None:
        """Add a file with these decisions, if there are any. Writing the same `name` again does no harm."""
        if len(decisions):
            self.rewrite(
                name or f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{uuid.uuid4().hex[:16]}.parquet", decisions
            )

    def rewrite(self, name: str, decisions: pa.Table) -> None:
        """Replace one file in a single step. That is only for forgetting a patient, and for upgrading format 1."""
        storage.write_parquet(storage.join(self._folder, name), decisions)
        self.files[name] = decisions
        self.names = list(self.files)

    def with_decisions(self, records: pa.Table) -> Iterator[list[tuple[Row, list[Decision]]]]:
        """Yield lists of the `records`, each with the decisions on its content."""
        decisions = self.table
        # Whole numbers are quicker than text to look up again for each list.
        contents = pc.unique(records["fingerprint"])
        of_decisions, of_records = (
            pc.index_in(each["fingerprint"], contents) for each in (decisions, records)
        )
        for start in range(0, len(records), _SCANS_AT_ONCE):
            wanted = of_records.slice(start, _SCANS_AT_ONCE).combine_chunks()
            by_fingerprint = defaultdict(list)
            for row in decisions.filter(pc.is_in(of_decisions, wanted)).to_pylist():
                by_fingerprint[row["fingerprint"]].append(Decision.from_row(row))
            some = records.slice(start, _SCANS_AT_ONCE).to_pylist()
            yield [(record, by_fingerprint[record["fingerprint"]]) for record in some]

    def remove_unfinished_files(self) -> None:
        """Remove what writers that were killed have left, which may name patients."""
        for name in storage.names_in(self._folder):
            if name.endswith(storage.PARTIAL):
                storage.remove(storage.join(self._folder, name))

    def _read_file(self, name: str) -> pa.Table:
        url = storage.join(self._folder, name)
        with reporting_damage(url, "restore it from a backup, since decisions cannot be made again"):
            return schemas.conformed(storage.read_parquet(url), schemas.DECISIONS).select(
                schemas.DECISIONS.names
            )
