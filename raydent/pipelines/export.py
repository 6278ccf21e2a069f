"""`raydent export`: results as CSV, as 3D Slicer's markups, or in a format that a stage provides."""

import json
import pkgutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raydent.archive import storage, tables
from raydent.archive.output_folders import require_writable
from raydent.errors import UsageError
from raydent.results.folder import Results
from raydent.results.journal import Journal
from raydent.review import markups
from raydent.review.answers import reviewed_stages
from raydent.review.decisions.log import Action
from raydent.review.edits import proposed_column
from raydent.review.selection import Exported, Selection, export_path, select
from raydent.stages.modality import Row
from raydent.stages.registry import stages
from raydent.stages.stage import Stage

_SCANS_AT_ONCE = 2000
_WRITE_THREADS = 16


def export(url: str, out: str, *, format: str, queue_share: float | None, scans: Sequence[str]) -> Exported:
    """Write all answers, the review queue or some `scans` into the new folder `out`."""
    writers = {"csv": f"{__name__}:_csv", "slicer": f"{__name__}:_slicer"}
    for stage in stages():
        writers |= stage.exports
    if format not in writers:
        raise UsageError(f"--format must be one of {', '.join(writers)}; got {format!r}")
    if queue_share is not None and not 0 <= queue_share <= 1:
        raise UsageError(f"--share must be from 0 to 1; got {queue_share}")
    require_writable(out)
    exported: Exported = pkgutil.resolve_name(writers[format])(select(Results(url), queue_share, scans), out)
    return exported


def _csv(chosen: Selection, out: str) -> Exported:
    names, exported_at = chosen.scans["scan"].to_pylist(), _export_time(chosen.results)
    written = {"scans": chosen.scans}
    for stage, review in reviewed_stages():
        rows = _for_editing(chosen.items[stage.name], stage, chosen, exported_at)
        if stage.corrections:
            if not chosen.is_queue:
                rows = pa.concat_tables([rows, _rejected(stage, chosen, exported_at)])
            for name in ("reviewer", "comment"):
                rows = rows.append_column(name, pa.nulls(len(rows), pa.string()))
        written[review.table] = rows
        written |= {name: chosen.results.table(name, scans=names) for name in review.other_csv_tables}
    for name, table in written.items():
        if "flags" in table.column_names:
            table = table.set_column(
                table.column_names.index("flags"), "flags", pc.binary_join(table["flags"], " ")
            )
        tables.write_csv(storage.join(out, f"{name}.csv"), table)
    return Exported(out, chosen.counts)


def _slicer(chosen: Selection, out: str) -> Exported:
    exported_at = _export_time(chosen.results)
    with ThreadPoolExecutor(_WRITE_THREADS) as pool:
        for stage, review in reviewed_stages():
            corrections, items = stage.corrections, chosen.items[stage.name]
            if not (corrections and corrections.markup_types and len(items)):
                continue
            columns = ["scan", "opening", *stage.journal_columns]
            records = Journal(chosen.results).latest(columns, pc.unique(items["scan"]).to_pylist())
            for part in _by_scan(_for_editing(items, stage, chosen, exported_at)):
                documents = []
                for scan, rows in part.items():
                    facts = records[scan] | records[scan]["opening"]
                    rows = [facts | row for row in rows]
                    documents.append(
                        markups.markups_for(rows, corrections, together=bool(review.whole_scan_kinds))
                    )
                urls = [storage.join(out, export_path(scan), f"raydent{markups.SUFFIX}") for scan in part]
                list(pool.map(storage.write_bytes, urls, map(markups.document, documents)))
    return Exported(out, chosen.counts)


def _export_time(results: Results) -> datetime:
    """Return now or, if this machine's clock is behind, a moment after the newest decision that the export shows."""
    newest = pc.max(results.table("decisions", ["logged_at"])["logged_at"]).as_py()
    now = datetime.now(UTC)
    return max(now, newest + timedelta(microseconds=1)) if newest else now


def _for_editing(
    items: pa.Table, stage: Stage, chosen: Selection, exported_at: datetime, *, rejected: bool = False
) -> pa.Table:
    """Add the columns `case`, `fingerprint` and `proposed`, which show on import whether a row or its scan changed."""
    owners = chosen.scans.take(pc.index_in(items["scan"], chosen.scans["scan"].combine_chunks()))
    items = items.add_column(1, "case", owners["case"]).append_column("fingerprint", owners["fingerprint"])
    if stage.corrections is None:
        return items
    return items.append_column(
        "proposed", proposed_column(items, stage.corrections, exported_at, rejected=rejected)
    )


def _rejected(stage: Stage, chosen: Selection, exported_at: datetime) -> pa.Table:
    """Return a blank row for each rejected item, so that its rejection can be taken back."""
    assert stage.corrections
    schema = chosen.items[stage.name].schema
    decisions = chosen.results.table(
        "decisions", ["scan", "stage", "action", "seen"], scans=chosen.scans["scan"].to_pylist()
    )
    rejections = decisions.filter(
        (pc.field("stage") == stage.name) & (pc.field("action") == Action.REJECT.value)
    )
    name_column = stage.corrections.name_column
    rows = [
        json.loads(each["seen"]) | {"scan": each["scan"], "reviewed": True} for each in rejections.to_pylist()
    ]
    names = pa.array([row.pop(name_column, None) for row in rows], pa.string())
    # Another item may have taken the name since, and this one's may not suit the column.
    items = pa.Table.from_pylist(rows, schema)
    if schema.field(name_column).type == pa.string():
        items = items.set_column(schema.get_field_index(name_column), name_column, names)
    items = _for_editing(items, stage, chosen, exported_at, rejected=True)
    for name in stage.corrections.numbers:
        items = items.set_column(items.column_names.index(name), name, pa.nulls(len(items), pa.float64()))
    return items


def _by_scan(table: pa.Table) -> Iterator[dict[str, list[Row]]]:
    """Yield the rows of a few thousand whole scans at a time, so that they are never all Python objects."""
    numbers = pc.index_in(table["scan"], pc.unique(table["scan"])).to_numpy()
    order = np.argsort(numbers, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(numbers[order] // _SCANS_AT_ONCE)) + 1):
        part = defaultdict(list)
        for row in table.take(rows).to_pylist():
            part[row["scan"]].append(row)
        yield part
