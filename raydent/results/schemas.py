"""The schemas of the journal and of the published tables, put together from the stages' own."""

from functools import cache

import pyarrow as pa

from raydent.stages.registry import stages

TIME = pa.timestamp("us", "UTC")
DECISIONS = pa.schema(
    {
        **dict.fromkeys(["scan", "case", "fingerprint", "stage", "item", "aspect", "action"], pa.string()),
        **dict.fromkeys(["seen", "value", "reviewer", "comment"], pa.string()),
        "seen_at": TIME,
        "logged_at": TIME,
    }
)
"""Of the log of decisions, and of the published table of those that stand. `docs/decisions.md` explains each column."""

_OPENING = pa.struct({"labels": pa.string(), "unit": pa.string(), "spacing_mm": pa.list_(pa.float64())})


@cache
def scans() -> pa.Schema:
    """Return the schema of the table `scans`."""
    texts = ["scan", "case", "kind", "status", "reason", "message", "run", "fingerprint"]
    columns = dict.fromkeys(texts, pa.string())
    for stage in stages():
        columns |= stage.scan_columns
    return pa.schema(columns | {"flags": pa.list_(pa.string())})


@cache
def details() -> dict[str, pa.Schema]:
    """Return the stages' tables, whose rows each belong to a scan."""
    return {name: schema for stage in stages() for name, schema in stage.tables.items()}


def tables() -> dict[str, pa.Schema]:
    """Return all published tables."""
    return {"scans": scans(), **details(), "decisions": DECISIONS}


@cache
def journal() -> pa.Schema:
    """Return the schema of a record: one scan with all its rows.

    A source with no scan in it has one record, whose `scan` is null. `case` is the patient that the scan's own
    files name, if any: the published one is worked out anew each time.
    """
    columns = {
        "source": pa.string(),
        "key": pa.string(),
        "form": pa.string(),
        "models": pa.string(),
        **dict(zip(scans().names, scans().types, strict=True)),
        "not_scans": pa.int64(),
        "opening": _OPENING,
        "attachments": pa.list_(pa.struct({"stage": pa.string(), "file": pa.string()})),
    }
    for stage in stages():
        columns |= stage.journal_columns
    for name, schema in details().items():
        columns[name] = pa.list_(pa.struct(list(schema)[1:]))
    return pa.schema(columns)


def conformed(stored: pa.Table, schema: pa.Schema) -> pa.Table:
    """Return a stored table with the columns of `schema`, null where it has none, and then its other columns.

    So a release that adds a column reads the tables of every earlier one.

    >>> conformed(pa.table({"old": [1]}), pa.schema({"new": pa.int8()})).to_pylist()
    [{'new': None, 'old': 1}]
    """
    columns = {
        field.name: stored[field.name].cast(field.type)
        if field.name in stored.column_names
        else pa.nulls(len(stored), field.type)
        for field in schema
    }
    return pa.table(columns | {name: stored[name] for name in stored.column_names if name not in columns})
