"""Write the published tables from the journal's current records, a part at a time, in bounded memory."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from raydent.archive import storage
from raydent.results import schemas
from raydent.results.folder import ATTACHMENTS, Results
from raydent.results.journal import Entry, Journal, append, rows_of

Finish = Callable[[pa.Table], Iterable[tuple[pa.Table, pa.Table]]]
"""Turns the models' records into pairs of tables: records as they are to be published, and their decisions."""


def publish(
    results: Results,
    journal: Journal,
    entries: Mapping[str, Entry],
    *,
    run_number: int,
    check_lock: Callable[[], None],
    finish: Finish,
) -> int:
    """Replace the tables with the records of `entries`, and compact the journal to them.

    What `finish` makes of the records reaches the tables, but the journal keeps the models' own answers.
    Returns the number of files in those sources that are not scans.
    """
    check_lock()
    _remove_partial_files(results)
    compacted, not_scans = [], 0
    with ExitStack() as replacements:
        files = {
            name: replacements.enter_context(storage.replacing(results.path(f"{name}.parquet")))
            for name in schemas.tables()
        }
        with ExitStack() as open_files:
            writers = {
                name: open_files.enter_context(pq.ParquetWriter(files[name], schema))
                for name, schema in schemas.tables().items()
            }
            for part in journal.parts(entries):
                compacted.append(append(results, run_number, part, compacted=True))
                not_scans += pc.sum(part["not_scans"], min_count=0).as_py()
                for records, decisions in finish(part.filter(part["scan"].is_valid())):
                    writers["scans"].write_table(records.select(schemas.scans().names))
                    writers["decisions"].write_table(decisions)
                    for name in schemas.details():
                        writers[name].write_table(rows_of(records, name))
        check_lock()
    journal.keep_only(compacted)
    return not_scans


def remove_unused_attachments(results: Results) -> None:
    """Remove the attachments of answers that were replaced or pruned."""
    unused = set(storage.names_in(results.path(ATTACHMENTS)))
    if not unused:
        return
    for records in Journal(results).read(["attachments"]):
        unused -= set(pc.struct_field(pc.list_flatten(records["attachments"]), "file").to_pylist())
    for name in unused:
        storage.remove(results.path(ATTACHMENTS, name))


def _remove_partial_files(results: Results) -> None:
    """Remove what a publisher that was killed has left."""
    for name in storage.names_in(results.url):
        if name.startswith(".") and name.endswith(storage.PARTIAL):
            storage.remove(results.path(name))
