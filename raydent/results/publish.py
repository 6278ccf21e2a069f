"""The journal's current answers to the published tables, a part at a time, in bounded memory."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from raydent.archive import storage
from raydent.results import journal as journals
from raydent.results import schemas
from raydent.results.folder import TABLES, Results
from raydent.results.journal import Answer, Journal

_PART_BYTES = 32 << 20


def publish(
    results: Results,
    journal: Journal,
    answers: Mapping[str, Answer],
    *,
    run_number: int,
    check_lock: Callable[[], None],
    correct: Callable[[pa.Table], pa.Table] = lambda records: records,
) -> int:
    """Replace the tables with `answers` and compact the journal to them. Returns their count of other files.

    What `correct` makes of the records reaches the tables, but the journal keeps the models' own answers.
    """
    check_lock()
    for name in storage.names_in(results.url):
        if name.startswith(".") and name.endswith(storage.PARTIAL):  # from a publisher that was killed
            storage.remove(results.path(name))
    compacted, not_scans = [], 0
    with ExitStack() as replacements:
        files = {
            name: replacements.enter_context(storage.replacing(results.path(f"{name}.parquet")))
            for name in TABLES
        }
        with ExitStack() as open_files:
            writers = {
                name: open_files.enter_context(pq.ParquetWriter(files[name], TABLES[name])) for name in TABLES
            }
            for part in _parts(journal, answers):
                compacted.append(journals.append(results, run_number, part, compacted=True))
                not_scans += pc.sum(part["not_scans"], min_count=0).as_py()
                scans = correct(part.filter(part["scan"].is_valid()))
                writers["scans"].write_table(scans.select(schemas.SCANS.names))
                for name in schemas.DETAILS:
                    writers[name].write_table(_details(scans, name))
        check_lock()
    journal.keep_only(compacted)
    return not_scans


def _parts(journal: Journal, answers: Mapping[str, Answer]) -> Iterator[pa.Table]:
    waiting, size = [], 0
    for file, records in enumerate(journal.read()):
        is_current = [
            source in answers and answers[source].file == file for source in records["source"].to_pylist()
        ]
        waiting.append(records.filter(pa.array(is_current, pa.bool_())))
        size += waiting[-1].nbytes
        if size >= _PART_BYTES or file == len(journal.files) - 1:
            yield pa.concat_tables(waiting).sort_by("scan")
            waiting, size = [], 0


def _details(scans: pa.Table, name: str) -> pa.Table:
    nested = scans[name].combine_chunks()
    owners = scans["scan"].take(pc.list_parent_indices(nested))
    return pa.table([owners, *nested.flatten().flatten()], schema=schemas.DETAILS[name])
