"""Users' tables: CSV or Parquet, read as text and converted column by column, and CSV written for them."""

import csv
import io
import math
import re
import unicodedata
from dataclasses import dataclass
from itertools import compress
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from raydent.archive import storage
from raydent.errors import UsageError

_DELIMITERS = ",;\t"
_HEADER_WITHIN_LINES = 20
_MARKDOWN_FENCE = "\n```"
# A spreadsheet would run such a cell as a formula, unless an apostrophe stands before it.
_FORMULA = r"'*[=+\-@\t\r]"
_GUARD = re.compile(f"^'(?={_FORMULA})")
# What people, R and spreadsheets write for a value that they do not have. "Na" may be a name.
_NOT_AVAILABLE = re.compile(r"NA|[-–—?]+|(?i:#?n/a|n\.a\.?|<na>|null|none|unknown|missing)")


@dataclass(frozen=True)
class Table:
    """Stripped text cells under lower-case column names; `places` locates each row for messages."""

    name: str
    columns: dict[str, list[str]]
    places: list[str]

    @classmethod
    def from_arrow(cls, name: str, table: pa.Table) -> "Table":
        """Return an Arrow table as text, as if it had been read from a file called `name`."""
        columns = {name: _as_texts(table[name]) for name in table.column_names}
        return cls(name, columns, [f"row {row + 1}" for row in range(len(table))])

    def __len__(self) -> int:
        return len(self.places)

    def has(self, *names: str) -> bool:
        return all(name in self.columns for name in names)

    def require(self, *names: str) -> None:
        if missing := [name for name in names if name not in self.columns]:
            raise UsageError(
                f"{self.name} lacks the column(s) {', '.join(missing)}; it has {', '.join(self.columns)}"
            )

    def error(self, row: int, cause: str) -> UsageError:
        return UsageError(f"{self.name}, {self.places[row]}: {cause}")

    def where(self, keep: np.ndarray) -> "Table":
        columns = {name: list(compress(cells, keep)) for name, cells in self.columns.items()}
        return Table(self.name, columns, list(compress(self.places, keep)))

    def not_available(self, *names: str) -> np.ndarray:
        """Find the rows that have `n/a`, or the like, in any of these columns. An empty cell is not such."""
        found = np.zeros(len(self), bool)
        for name in names:
            found |= np.array([is_not_available(cell) for cell in self.texts(name)], bool)
        return found

    def with_numbers(self, names: tuple[str, ...], values: np.ndarray) -> "Table":
        """Return the table with (rows, len(names)) `values` in those columns. NaN leaves a cell empty."""
        cells = {
            name: ["" if math.isnan(value) else repr(value) for value in column]
            for name, column in zip(names, values.T.tolist(), strict=True)
        }
        return Table(self.name, self.columns | cells, self.places)

    def texts(self, name: str) -> list[str]:
        """Return a column's cells, all empty if there is no such column."""
        return self.columns.get(name, [""] * len(self))

    def paths(self, name: str) -> list[str]:
        clean = {cell: clean_path(cell) if cell else "" for cell in set(self.texts(name))}
        return [clean[cell] for cell in self.texts(name)]

    def numbers(self, *names: str) -> np.ndarray:
        """Return (rows, len(names)) floats, with NaN for an empty cell or an absent column."""
        values = np.full((len(self), len(names)), np.nan)
        for column, name in enumerate(names):
            for row, cell in enumerate(self.texts(name)):
                if cell:
                    values[row, column] = self._number(row, name, cell)
        return values

    def _number(self, row: int, name: str, cell: str) -> float:
        # No quantity here reaches a thousand, so a comma can only be a decimal one.
        try:
            value = float(cell.replace(",", ".").replace("−", "-"))
        except ValueError:
            value = math.inf
        if math.isinf(value):
            raise self.error(row, f"{name} must be a number, got {cell!r}")
        return value


def is_not_available(cell: str) -> bool:
    """Say whether a cell stands for a value that is not known.

    >>> [is_not_available(cell) for cell in ("n/a", "#N/A", "-", "", "-1")]
    [True, True, True, False, False]
    """
    return _NOT_AVAILABLE.fullmatch(cell) is not None


def clean_path(path: str) -> str:
    r"""Return the one spelling under which a path in a table and a path in a listing are compared.

    >>> clean_path(".\\p1\\upper.stl")
    'p1/upper.stl'
    """
    path = unicodedata.normalize("NFC", path.replace("\\", "/"))
    return path if "://" in path else str(PurePosixPath(path))


def read_table(url: str, *, keys: tuple[str, ...] = ("scan",)) -> Table:
    """Read a table whose header names one of `keys`."""
    if not storage.is_file(url):
        raise UsageError(f"{url} is not a file; expected a CSV or Parquet table")
    content = storage.read_bytes(url)
    try:
        header, rows = _parquet(content) if url.lower().endswith(".parquet") else _csv(content, keys)
    except UnicodeDecodeError:
        raise UsageError(f"{url} is not UTF-8 text; save it as 'CSV UTF-8' or as Parquet") from None
    except (csv.Error, pa.ArrowException) as error:
        raise UsageError(f"{url} cannot be read: {error}") from None

    names = [name.strip().lower() for name in header]
    if not set(keys) & set(names):
        raise UsageError(f"{url} has no column named {keys[0]}")
    if repeated := {name for name in names if name and names.count(name) > 1}:
        raise UsageError(f"{url} has more than one column named {', '.join(sorted(repeated))}")
    rows = [(line, cells) for line, cells in rows if "".join(cells).strip() and cells != header]
    for line, cells in rows:
        if "".join(cells[len(names) :]).strip():
            raise UsageError(f"{url}, line {line}: {len(cells)} cells under {len(names)} column names")
    columns = {
        name: [cells[index].strip() if index < len(cells) else "" for _, cells in rows]
        for index, name in enumerate(names)
        if name
    }
    return Table(url, columns, [f"line {line}" for line, _ in rows])


_Rows = list[tuple[int, list[str]]]


def _parquet(content: bytes) -> tuple[list[str], _Rows]:
    table = pq.read_table(pa.BufferReader(content))
    columns = list(map(_as_texts, table.columns))
    return table.column_names, list(enumerate(map(list, zip(*columns, strict=True)), start=1))


def _as_texts(column: pa.ChunkedArray) -> list[str]:
    return ["" if cell is None else str(cell) for cell in column.to_pylist()]


def _csv(content: bytes, keys: tuple[str, ...]) -> tuple[list[str], _Rows]:
    """Split a CSV file into header and rows. The first line that names a key is the header, delimiter and all."""
    text = content.decode("utf-8-sig").rstrip().removesuffix(_MARKDOWN_FENCE)
    lines = io.StringIO(text, newline="").readlines()
    for start, line in enumerate(lines[:_HEADER_WITHIN_LINES]):
        for delimiter in _DELIMITERS:
            header = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if set(keys) & {name.strip().lower() for name in header}:
                reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
                return header, [
                    (start + 1 + reader.line_num, list(map(_unguarded, cells))) for cells in reader
                ]
    return [], []


def _unguarded(cell: str) -> str:
    return _GUARD.sub("", cell) if cell.startswith("'") else cell


def write_csv(url: str, table: pa.Table) -> None:
    """Write a table so that text stays text in a spreadsheet, and `read_table` gives it back as it was."""
    columns = [
        pc.replace_substring_regex(column, f"^({_FORMULA})", r"'\1") if column.type == pa.string() else column
        for column in table.columns
    ]
    with storage.replacing(url) as file:
        pyarrow.csv.write_csv(pa.table(columns, table.column_names), file)
