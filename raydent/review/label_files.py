"""Find the tables in a LABELS argument, and the stage that each belongs to."""

from collections import defaultdict

import numpy as np

from raydent.archive import storage
from raydent.archive.tables import Table, read_table
from raydent.errors import UsageError
from raydent.review import markups
from raydent.stages.labelling import Labelling, LeftOut
from raydent.stages.registry import stages
from raydent.stages.stage import Stage

NOT_AVAILABLE = "row(s) have n/a in place of a value, and are left out"
SCAN_NOT_AVAILABLE = "row(s) are left out, since another row of their scan has n/a"
_OTHER_VALUE_COLUMNS = ("label", *(f"m{row}{column}" for row in range(4) for column in range(4)))


class NoLabelFiles(UsageError):
    """A folder holds neither label tables nor markups."""


def labelled_stages() -> list[tuple[Stage, Labelling]]:
    """Return each stage that can be trained and evaluated."""
    return [(stage, labelling) for stage in stages() if (labelling := stage.labelling)]


def read_label_tables(url: str) -> tuple[list[tuple[Stage, Table]], LeftOut]:
    """Read a table, a markups file, or a folder of either. Also returns what was passed over."""
    if not storage.exists(url):
        raise UsageError(f"The labels {url} do not exist")
    if storage.is_file(url):
        return markups.read([url]) if url.lower().endswith(".json") else _tables([url])
    stems = [labelling.name for _, labelling in labelled_stages()]
    names = [
        name
        for name in storage.names_in(url)
        if name.removesuffix(".csv").removesuffix(".parquet") in stems and "." in name
    ]
    if not names and (files := markups.files_under(url)):
        return markups.read(files)
    rule = f"A folder of labels holds at most one table each named {' and '.join(stems)}, or Slicer's .mrk.json files"
    if not names:
        raise NoLabelFiles(f"{rule}; {url} has none of these")
    if len({name.partition(".")[0] for name in names}) < len(names):
        raise UsageError(f"{rule}; {url} has {', '.join(names)}")
    return _tables([storage.join(url, name) for name in names])


def _tables(urls: list[str]) -> tuple[list[tuple[Stage, Table]], LeftOut]:
    """Read tables without their rows that have `n/a` for a value, so that none is taken for a blank."""
    tables = []
    left_out: LeftOut = defaultdict(list)
    for stage, table in map(_table, urls):
        columns = [*_OTHER_VALUE_COLUMNS]
        if corrections := stage.corrections:
            columns += [*corrections.numbers, corrections.name_column, corrections.number_column or ""]
        scans = np.array(table.paths("scan"), object)
        has_gap = table.not_available(*columns)
        is_left_out = has_gap
        if stage.review and stage.review.whole_scan_kinds:
            # The scan's other rows would say that it has only those items.
            is_left_out = np.isin(scans, scans[has_gap])
        for row in np.flatnonzero(is_left_out):
            cause = NOT_AVAILABLE if has_gap[row] else SCAN_NOT_AVAILABLE
            left_out[cause].append(f"{scans[row]}, {table.places[row]}")
        tables.append((stage, table.where(~is_left_out)))
    return tables, dict(left_out)


def _table(url: str) -> tuple[Stage, Table]:
    table = read_table(url)
    for stage, labelling in labelled_stages():
        if labelling.holds(table):
            return stage, table
    expected = " nor ".join(labelling.expects for _, labelling in labelled_stages())
    raise UsageError(f"{table.name} holds neither {expected}; it has {', '.join(table.columns)}")
