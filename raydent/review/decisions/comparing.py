"""Compare each row of an edited table with what its reviewer saw, and find the item that it is about."""

import math
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from raydent.review.decisions.state import Item, ScanState
from raydent.review.edits import Edits, Mark, Proposal, unrounded
from raydent.stages.corrections import Corrections, UnusableEdit
from raydent.stages.modality import Row
from raydent.stages.review import Review

OTHER_MODEL = (
    "row(s) with no `proposed` may be another model's answers, and are used only if marked as reviewed"
)
_MOST_DECIMALS = 7


@dataclass
class Edit:
    """One row of a table. `seen` and `value` hold the item's name, its number and `Corrections.numbers`."""

    row: int
    value: Row
    mark: Mark
    is_own: bool
    """A person made the row: it did not come from raydent."""
    is_changed: bool
    proposal: Proposal | None
    seen: Row | None = None
    """None for an item that the reviewer added, and for the blank row of a scan with no items."""
    item: Item | None = None

    @property
    def was_reviewed(self) -> bool:
        """Was the row exported as reviewed?"""
        return bool(self.proposal and self.proposal.was_reviewed)

    @property
    def exported_at(self) -> datetime | None:
        return self.proposal.exported_at if self.proposal else None


class Comparer:
    def __init__(self, edits: Edits, review: Review, corrections: Corrections) -> None:
        self._edits = edits
        self._review = review
        self._corrections = corrections
        # Among rows that have a proposal, one that has none was added by its reviewer.
        self._has_proposals = any(edits.proposals)
        self._names = edits.table.texts(corrections.name_column)
        self._numbers = edits.table.numbers(corrections.number_column or "")[:, 0].tolist()
        self._certainties = edits.table.numbers(review.certainty_column)[:, 0].tolist()

    def edit(self, row: int, state: ScanState) -> Edit:
        """Return what was done to one row. Raises `UnusableEdit` if that cannot be told."""
        edits = self._edits
        edit = Edit(
            row,
            self.as_row(row, edits.values[row].tolist()),
            edits.marks[row],
            bool(edits.is_own[row]),
            bool(edits.is_changed[row]),
            edits.proposals[row],
        )
        if edit.proposal:
            self._compare_with_proposal(edit, edit.proposal, state)
        else:
            self._compare_with_results(edit, state)
        column = self._corrections.number_column
        if column and edit.seen:
            edit.seen[column] = self._number_seen(edit, column)
        return edit

    def as_row(self, row: int, numbers: list[float]) -> Row:
        """Return a row's name and number, with these values for `Corrections.numbers`."""
        corrections = self._corrections
        # pandas writes whole numbers with a decimal point where their column has an empty cell.
        values: Row = {corrections.name_column: self._names[row].removesuffix(".0") or None}
        if corrections.number_column:
            number = self._numbers[row]
            values[corrections.number_column] = int(number) if number.is_integer() else _unless_nan(number)
        return values | dict(zip(corrections.numbers, map(_unless_nan, numbers), strict=True))

    def _compare_with_proposal(self, edit: Edit, proposal: Proposal, state: ScanState) -> None:
        seen = self.as_row(edit.row, proposal.numbers)
        if is_blank(seen, self._corrections):
            edit.item = None if is_blank(edit.value, self._corrections) else state.item_like(edit.value)
            return
        if proposal.name is not None:
            seen[self._corrections.name_column] = proposal.name or None
        edit.seen = seen
        edit.item = state.item_like(seen, seen_at=proposal.exported_at)

    def _compare_with_results(self, edit: Edit, state: ScanState) -> None:
        """For a row with no proposal, take the item as it is now for what its reviewer saw."""
        shown = [(row, item) for item in state.items if (row := state.row_of(item) or item.model_row)]
        found = self._corrections.find(state.record, edit.value, [row for row, _ in shown])
        edit.is_changed = not is_blank(edit.value, self._corrections)
        if found:
            edit.item = next(item for row, item in shown if row is found)
            # A row that is only the rounding of any state of its item is a copy of that state.
            same = [known for known in (found, *edit.item.states()) if self._unrounded(edit, known)[1]]
            seen = same[0] if same else found
            edit.is_changed = not same
            edit.seen = self._values_of(seen)
            edit.value = self._unrounded(edit, seen)[0]
        is_vouched_for = edit.is_own or edit.mark is Mark.YES or self._has_proposals
        if edit.is_changed and not is_vouched_for and not self._is_of_this_model(edit):
            raise UnusableEdit(OTHER_MODEL)

    def _unrounded(self, edit: Edit, known: Row) -> tuple[Row, bool]:
        """Return the row with any rounding of a known state undone, and whether that is all that differs."""
        values, tolerances = self._edits.values[None, edit.row], self._edits.tolerances[None, edit.row]
        exact, is_same = unrounded(values, numbers_of(known, self._corrections), tolerances)
        return self.as_row(edit.row, exact[0].tolist()), bool(is_same[0])

    def _is_of_this_model(self, edit: Edit) -> bool:
        """Say whether a row can be the present model's answer, going by the certainty that it states."""
        stated = self._certainties[edit.row]
        if math.isnan(stated):
            return True
        present = edit.item and edit.item.model_row and edit.item.model_row[self._review.certainty_column]
        return isinstance(present, float) and any(
            math.isclose(round(present, decimals), stated, abs_tol=1e-6)
            for decimals in range(1, _MOST_DECIMALS)
        )

    def _number_seen(self, edit: Edit, column: str) -> int | None:
        """Return the number that the row had. Where that is not recorded, it may be any that the item has had."""
        if edit.proposal and edit.proposal.number is not None:
            return int(edit.proposal.number) if edit.proposal.number.isdecimal() else None
        rows = [*edit.item.states(), *(decision.value for decision in edit.item.history)] if edit.item else []
        known = [row[column] for row in rows if row and column in row]
        return edit.value[column] if edit.value[column] in known or not known else known[-1]

    def _values_of(self, row: Row) -> Row:
        corrections = self._corrections
        names = (corrections.name_column, corrections.number_column, *corrections.numbers)
        return {name: row.get(name) for name in names if name}


def is_blank(row: Row, corrections: Corrections) -> bool:
    return all(row[name] is None for name in corrections.numbers)


def numbers_of(row: Row, corrections: Corrections) -> np.ndarray:
    """Return a row's `Corrections.numbers` as a (1, n) array, with NaN for those that it lacks."""
    return np.array([[row.get(name) for name in corrections.numbers]], float)


def _unless_nan(number: float) -> float | None:
    return None if math.isnan(number) else number
