"""A manifest: a table that lists an archive's scans, and may describe each one."""

import posixpath
import re
from dataclasses import dataclass, field
from difflib import SequenceMatcher

import numpy as np

from raydent.archive.options import ReadOptions, parse_options
from raydent.archive.tables import Table, is_not_available, read_table
from raydent.errors import UsageError

# The names that each column may have. Where a manifest has several of them, the first counts.
_COLUMNS = {
    "scan": ("scan", "path", "scan_path", "file", "file_path", "filepath", "file_name", "filename"),
    "case": ("case", "case_id", "patient_id", "id_patient", "patient", "subject_id", "subject"),
    "labels": ("labels", "label_file", "labels_file", "label_path"),
    "numbering": ("numbering", "numbering_scheme", "numbering_system"),
    "unit": ("unit", "units"),
    "spacing": ("spacing", "spacing_mm", "voxel_spacing", "voxel_size", "voxel_size_mm"),
}
# As difflib measures it: one wrong letter in seven, or one too few in four.
_MIN_MISSPELLING_SIMILARITY = 0.85
_TOTAL = re.compile(
    r"((grand |sub ?)?totals?|totale|sum|summe|gesamt|count)(:.*| +\(?\d+( \w+)?\)?)?", re.IGNORECASE
)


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
    table = _with_usual_names(read_table(url, keys=_COLUMNS["scan"]))
    table = table.where(~_total_rows(table))
    inside = f"{posixpath.dirname(url)}/"
    paths = table.paths("scan")
    label_paths = table.paths("labels")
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


def _with_usual_names(table: Table) -> Table:
    """Return the table with its known columns under their first names, and with `n/a` in those as empty."""
    by_letters = {_letters(name): name for name in table.columns}
    columns = dict(table.columns)
    for usual, names in _COLUMNS.items():
        found = [by_letters[_letters(name)] for name in names if _letters(name) in by_letters]
        if found:
            cells = table.texts(found[0])
            columns[usual] = (
                cells if usual == "scan" else ["" if is_not_available(cell) else cell for cell in cells]
            )
            continue
        for letters, column in by_letters.items():
            if any(_is_misspelling(letters, _letters(name)) for name in names):
                raise UsageError(
                    f"{table.name} has a column named {column!r}; name it {usual} if that is what it holds, "
                    "or else something less like it"
                )
    return Table(table.name, columns, table.places)


def _letters(name: str) -> str:
    """Drop what only separates words, so that `Patient ID` is `patient_id`."""
    return re.sub(r"[\W_]", "", name)


def _is_misspelling(typed: str, known: str) -> bool:
    """Say whether a name has the known one's letters in another order, or nearly all of them in order."""
    is_similar = SequenceMatcher(None, typed, known).ratio() >= _MIN_MISSPELLING_SIMILARITY
    return sorted(typed) == sorted(known) or (is_similar and abs(len(typed) - len(known)) <= 1)


def _total_rows(table: Table) -> np.ndarray:
    """Find the rows that sum up others: `Total` stands in place of the path, or before an empty one or a count."""
    is_total = np.zeros(len(table), bool)
    for row, scan in enumerate(table.texts("scan")):
        first = next(filter(None, (cells[row] for cells in table.columns.values())), "")
        has_no_path = not scan or scan.isdecimal()
        is_total[row] = bool(_TOTAL.fullmatch(scan) or (has_no_path and _TOTAL.fullmatch(first)))
    return is_total
