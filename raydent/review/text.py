"""Plain-text pieces of the commands' summaries."""

from collections.abc import Mapping, Sequence

_EXAMPLES = 3


def named_counts(groups: Mapping[str, Sequence[str]]) -> list[str]:
    """A line for each cause, with its count and its first few members."""
    return [
        f"  {len(names):,} {cause}: {'; '.join(names[:_EXAMPLES])}{'; ...' if len(names) > _EXAMPLES else ''}"
        for cause, names in groups.items()
        if names
    ]


def columns(rows: Sequence[Sequence[object]]) -> list[str]:
    """Lines of a table whose first column is aligned left, and the others right."""
    cells = [
        ["-" if cell is None else f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row]
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  " + "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in cells
    ]
