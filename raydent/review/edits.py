"""Tell what a person did to each row of a table: changed it, marked it, or left it as the model gave it.

Each exported row carries its own values again, in the column `proposed`. A checksum would not do, since
spreadsheets round.
"""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import Enum
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raydent.archive.tables import Table
from raydent.stages.corrections import Corrections
from raydent.stages.review import Review

UNTOUCHED = (
    "holds only the model's own proposals: nobody has changed or accepted any. To use a row as it is, "
    "put yes in its `reviewed` cell, or lock its markup in Slicer"
)

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_REJECTED = "rejected"
_PROPOSED_DECIMALS = 6
# A smaller change is no one's intention. Slicer's arithmetic causes some.
_SAME_WITHIN = 1e-3
_MOST_ROUNDED_DECIMALS = 3
_FEWEST_TO_JUDGE_A_COLUMN = 4


class Mark(Enum):
    """What the cell `reviewed` says."""

    YES = "yes"
    NO = "no"
    """Typed by a person: neither raydent nor a spreadsheet writes this word."""
    FALSE = "false"
    EMPTY = ""


_MARKS = {
    **dict.fromkeys(
        ["true", "yes", "y", "x", "1", "1.0", "ok", "wahr", "vrai", "vero", "verdadero"], Mark.YES
    ),
    **dict.fromkeys(["no", "n"], Mark.NO),
    **dict.fromkeys(["false", "0", "0.0", "falsch", "faux", "falso"], Mark.FALSE),
    "": Mark.EMPTY,
}


class Proposal(NamedTuple):
    """A cell of the column `proposed`. An export in format 1 has only the numbers."""

    numbers: list[float]
    name: str | None = None
    number: str | None = None
    was_reviewed: bool = False
    was_rejected: bool = False
    """The numbers are those of the rejected item, and the exported row was blank."""
    exported_at: datetime | None = None


def proposed_column(
    rows: pa.Table, corrections: Corrections, exported_at: datetime, *, rejected: bool = False
) -> pa.ChunkedArray:
    """Return each row's values as text that starts with a letter, which no spreadsheet takes for a number."""

    def texts(column: str | None) -> pa.ChunkedArray | str:
        return rows[column].cast(pa.string()).fill_null("") if column else ""

    numbers = [
        pc.round(rows[name], _PROPOSED_DECIMALS).cast(pa.string()).fill_null("nan")
        for name in corrections.numbers
    ]
    return pc.binary_join_element_wise(
        pc.binary_join_element_wise("at", *numbers, " "),
        texts(corrections.name_column),
        texts(corrections.number_column),
        _REJECTED if rejected else texts("reviewed"),
        str((exported_at - _EPOCH) // _MICROSECOND),
        "|",
    )


def parse_proposal(cell: str, count: int) -> Proposal:
    """Read a cell with `count` numbers. Raises `ValueError` if it has been edited.

    >>> parse_proposal("at 1.5 2 3|7||false|0", 3)[:4]
    ([1.5, 2.0, 3.0], '7', '', False)
    """
    place, *rest = cell.split("|")
    numbers = [float(word) for word in place.split()[1:]]
    if len(numbers) != count:
        raise ValueError(cell)
    if not rest:
        return Proposal(numbers)
    name, number, reviewed, microseconds = rest
    exported_at = _EPOCH + int(microseconds) * _MICROSECOND
    return Proposal(
        numbers, name, number, reviewed in ("true", _REJECTED), reviewed == _REJECTED, exported_at
    )


@dataclass(frozen=True)
class Edits:
    """One stage's table of labels or corrections. Arrays have a row for each of the table's."""

    table: Table
    values: np.ndarray
    """(rows, numbers), with a spreadsheet's rounding undone where the proposal is known. NaN for an empty cell."""
    tolerances: np.ndarray
    """(rows, numbers): how far rounding may have moved each value."""
    proposals: list[Proposal | None]
    marks: list[Mark]
    is_changed: np.ndarray
    """The values differ from the row's proposal."""
    is_own: np.ndarray
    """A person made the row: it did not come from raydent."""


def comes_from_raydent(table: Table, review: Review) -> bool:
    """Say whether a table is an export or a copy of a results table, whose rows may be only the model's."""
    signs = sum(map(table.has, ("reviewed", "flags", "fingerprint", review.certainty_column)))
    return table.has("proposed") or signs >= 2


def read_edits(table: Table, review: Review, corrections: Corrections) -> Edits:
    """Compare each row of a table, which has the columns `corrections.numbers`, with its proposal."""
    values = table.numbers(*corrections.numbers)
    if not comes_from_raydent(table, review):
        everything = np.ones(len(table), bool)
        tolerances = _tolerances(values, fewest_decimals=1)
        return Edits(
            table, values, tolerances, [None] * len(table), [Mark.EMPTY] * len(table), ~everything, everything
        )

    proposals = _proposals(table, corrections)
    has_proposal = np.array([proposal is not None for proposal in proposals], bool)
    proposed = np.full(values.shape, np.nan)
    for row, proposal in enumerate(proposals):
        if proposal and not proposal.was_rejected:
            proposed[row] = proposal.numbers
    tolerances = _tolerances(values, fewest_decimals=0)
    # Some rows may be rounded and others not. That shows only in a row with no other change.
    of_row = _half_a_unit(np.where(np.isnan(values), 0, _decimals(values)).max(1, keepdims=True))
    is_rounded_whole = unrounded(values, proposed, of_row)[1]
    tolerances = np.where(is_rounded_whole[:, None], of_row, tolerances)
    values, is_same = unrounded(values, proposed, tolerances)
    is_own = ~has_proposal & ~_has_any(table, "flags", review.certainty_column)
    is_own |= _is_copy(table, proposals, corrections)
    if not table.has("proposed"):
        is_own &= ~_has_any(table, "fingerprint", "reviewed")
    proposals = [None if own else proposal for proposal, own in zip(proposals, is_own, strict=True)]
    return Edits(
        table, values, tolerances, proposals, _marks(table), has_proposal & ~is_same & ~is_own, is_own
    )


def unrounded(values: np.ndarray, exact: np.ndarray, tolerances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Put back the `exact` values where (rows, numbers) `values` are only their rounding.

    Also returns whether that holds for all of each row. The numbers after x, y and z may all have changed sign.

    >>> unrounded(np.array([[1.2, 5.0, 0.0]]), np.array([[1.234, 2.0, 0.0]]), np.full((1, 3), 0.05))
    (array([[1.234, 5.   , 0.   ]]), array([False]))
    """
    exact = exact.copy()
    is_opposite = np.nansum(values[:, 3:] * exact[:, 3:], axis=1) < 0
    exact[is_opposite, 3:] *= -1
    gaps = np.abs(values - exact)
    is_same = (gaps <= tolerances) | (np.isnan(values) & np.isnan(exact))
    # The proposal is itself rounded, so a value that agrees with it closely is the more exact one.
    was_rounded = is_same & (gaps > 10.0**-_PROPOSED_DECIMALS)
    # A rotation or a direction is put back whole, or not at all.
    was_rounded[:, 3:] &= is_same[:, 3:].all(1, keepdims=True)
    return np.where(was_rounded, exact, values), is_same.all(1)


def _tolerances(values: np.ndarray, *, fewest_decimals: int) -> np.ndarray:
    """Return half a unit of each cell's last decimal, if its column was rounded too. A typed 12 is no rounding."""
    decimals = _decimals(values)
    for group, fewest in ((slice(0, 3), fewest_decimals), (slice(3, None), 1)):
        filled = decimals[np.isfinite(values[:, group]).all(1), group]
        if not filled.size:
            continue
        axis = 0 if len(filled) >= _FEWEST_TO_JUDGE_A_COLUMN else None
        usual = np.quantile(filled, 0.5, axis=axis, method="lower")
        decimals[:, group] = np.maximum(decimals[:, group], np.maximum(usual, fewest))
    return _half_a_unit(decimals)


def _decimals(values: np.ndarray) -> np.ndarray:
    decimals = np.full(values.shape, float(_MOST_ROUNDED_DECIMALS))
    for count in range(_MOST_ROUNDED_DECIMALS, -1, -1):
        decimals[np.abs(values - values.round(count)) < 1e-7] = count
    return decimals


def _half_a_unit(decimals: np.ndarray) -> np.ndarray:
    return np.maximum(0.5 * 10.0**-decimals + 10.0**-_PROPOSED_DECIMALS, _SAME_WITHIN)


def _proposals(table: Table, corrections: Corrections) -> list[Proposal | None]:
    proposals = []
    for row, cell in enumerate(table.texts("proposed")):
        try:
            proposals.append(parse_proposal(cell, len(corrections.numbers)) if cell else None)
        except (ValueError, OverflowError):
            raise table.error(
                row, "the column `proposed` has been edited; leave it as it was exported"
            ) from None
    return proposals


def _marks(table: Table) -> list[Mark]:
    cells = [cell.lower() for cell in table.texts("reviewed")]
    for row, cell in enumerate(cells):
        if cell not in _MARKS:
            raise table.error(row, f"reviewed must be yes, no or empty; got {cell!r}")
    return [_MARKS[cell] for cell in cells]


def _is_copy(table: Table, proposals: list[Proposal | None], corrections: Corrections) -> np.ndarray:
    """Find the rows that were made by copying an exported row and giving it a new name."""
    origins = list(zip(table.texts("scan"), table.texts("proposed"), strict=True))
    uses = Counter(origins)
    names = table.texts(corrections.name_column)
    return np.array(
        [
            proposal is not None and uses[origin] > 1 and proposal.name not in (None, name.removesuffix(".0"))
            for proposal, origin, name in zip(proposals, origins, names, strict=True)
        ],
        bool,
    )


def _has_any(table: Table, *columns: str) -> np.ndarray:
    return np.array([any(cells) for cells in zip(*map(table.texts, columns), strict=True)], bool)
