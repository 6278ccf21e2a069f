"""Find the tables in a LABELS argument, and the stage that each belongs to."""

from raydent.archive import storage
from raydent.archive.tables import Table, read_table
from raydent.errors import UsageError
from raydent.review import markups
from raydent.stages.labelling import Labelling, LeftOut
from raydent.stages.registry import stages
from raydent.stages.stage import Stage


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
        return markups.read([url]) if url.lower().endswith(".json") else ([_table(url)], {})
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
    return [_table(storage.join(url, name)) for name in names], {}


def _table(url: str) -> tuple[Stage, Table]:
    table = read_table(url)
    for stage, labelling in labelled_stages():
        if labelling.holds(table):
            return stage, table
    expected = " nor ".join(labelling.expects for _, labelling in labelled_stages())
    raise UsageError(f"{table.name} holds neither {expected}; it has {', '.join(table.columns)}")
