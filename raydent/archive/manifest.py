"""A manifest: a table that lists an archive's scans, and may describe each one."""

import posixpath
from dataclasses import dataclass, field

from raydent.archive.options import ReadOptions, parse_options
from raydent.archive.tables import Table, read_table
from raydent.errors import UsageError


@dataclass(frozen=True, slots=True)
class Stated:
    """What a manifest says of one source. None is for an empty cell."""

    case: str | None = None
    labels: str | None = None
    """The path of its label file."""
    options: ReadOptions = field(default_factory=ReadOptions)

    def over(self, earlier: "Stated") -> "Stated":
        """Return these values, with the `earlier` ones in place of any that are not set."""
        return Stated(
            self.case or earlier.case, self.labels or earlier.labels, self.options.over(earlier.options)
        )


def read_manifest(url: str) -> tuple[Table, list[tuple[str, Stated]]]:
    """Return a manifest's table, and each row's path and values. Paths inside its folder are made relative."""
    table = read_table(url, keys=("scan", "path"))
    inside = f"{posixpath.dirname(url)}/"
    paths = table.paths("scan" if table.has("scan") else "path")
    label_paths = table.paths("labels" if table.has("labels") else "label_file")
    cases, numberings, units, spacings = map(table.texts, ("case", "numbering", "unit", "spacing"))
    rows = []
    for row, path in enumerate(paths):
        if not path:
            raise table.error(row, "the scan's path is empty")
        try:
            options = parse_options(numberings[row], units[row], spacings[row])
        except UsageError as error:
            raise table.error(row, str(error)) from None
        labels = label_paths[row].removeprefix(inside)
        rows.append((path.removeprefix(inside), Stated(cases[row] or None, labels or None, options)))
    return table, rows
