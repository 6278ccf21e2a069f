"""Some scans' published rows, gathered by scan, with what is needed to open each scan again."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from raydent.archive.tables import clean_path
from raydent.errors import UsageError
from raydent.results.folder import Results
from raydent.results.journal import Journal

Row = dict[str, Any]


@dataclass
class ScanAnswer:
    scan: str
    kind: str
    fingerprint: str
    source: str
    opening: Row
    rows: dict[str, list[Row]] = field(default_factory=dict)
    """By table."""


def answers_of(results: Results, scans: Collection[str], tables: Collection[str]) -> list[ScanAnswer]:
    """In the order of `scans`."""
    records = Journal(results).current(["scan", "kind", "fingerprint", "source", "opening"], scans)
    found = {record["scan"]: ScanAnswer(**record, rows={name: [] for name in tables}) for record in records}
    for name in tables if found else ():
        for row in results.table(name, scans=list(found)).to_pylist():
            found[row["scan"]].rows[name].append(row)
    return [found[scan] for scan in scans if scan in found]


def named_scans(results: Results, names: Collection[str]) -> list[str]:
    """The results' own spelling of each name. A name with no answer is refused."""
    scans = results.table("scans", ["scan", "status", "message"])
    rows = {clean_path(scan): row for row, scan in enumerate(scans["scan"].to_pylist())}
    for name in names:
        if (row := rows.get(clean_path(name))) is None:
            raise UsageError(f"{results.url} has no scan {name!r}; it has such as {next(iter(rows), None)!r}")
        if scans["status"][row].as_py() != "done":
            raise UsageError(f"{name} has no answer: {scans['message'][row]}")
    return [scans["scan"][rows[clean_path(name)]].as_py() for name in names]


def only(table: pa.Table, scans: Collection[str]) -> pa.Table:
    return table.filter(pc.is_in(table["scan"], pa.array(list(scans), pa.string())))
