"""Plain-text pieces of the commands' summaries."""

from collections.abc import Mapping, Sequence

from raydent.plain_text import for_terminal

_EXAMPLES = 3


def named_counts(groups: Mapping[str, Sequence[str]]) -> list[str]:
    """Return a line for each cause, with its count and its first few members.

    >>> named_counts({"scan(s) are missing": ["a", "b"], "are unused": []})
    ['  2 scan(s) are missing: a; b']
    """
    return [f"  {len(names):,} {cause}: {first_few(names)}" for cause, names in groups.items() if names]


def first_few(names: Sequence[str]) -> str:
    return for_terminal("; ".join(names[:_EXAMPLES])) + ("; ..." if len(names) > _EXAMPLES else "")


def columns(rows: Sequence[Sequence[object]]) -> list[str]:
    """Return the lines of a table whose first column is aligned left, and the others right.

    >>> columns([("teeth", 14), ("mean", None)])
    ['  teeth  14', '  mean    -']
    """
    cells = [[_cell(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  " + "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in cells
    ]


def _cell(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:.3f}" if isinstance(value, float) else str(value)
