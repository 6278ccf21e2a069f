"""Work out what the rows of an edited table decide about one scan, given the decisions before them."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import numpy as np

from raydent.review.decisions.comparing import Comparer, Edit, is_blank, numbers_of
from raydent.review.decisions.log import NUMBER, WHOLE_SCAN, Action, Decision
from raydent.review.decisions.state import Item, ScanState
from raydent.review.edits import Edits, Mark, unrounded
from raydent.stages.corrections import UnusableEdit
from raydent.stages.labelling import LeftOut
from raydent.stages.modality import Row
from raydent.stages.stage import Stage

OVERRULED = "edit(s) conflict with a newer decision, which stands; export again to overrule it"
OVERRULES = "edit(s) conflict with an older decision that their reviewer had not seen, and replace it"
NO_SUCH_ITEM = "corrected row(s) name nothing that is in their scan"
NOTHING_NEW = "row(s) only repeat the results, and decide nothing; to accept one, mark it in an export"
NOT_IN_TABLE = (
    "item(s) are missing from a table whose other rows for their scan are all reviewed, so they are rejected"
)
MARKED_NO = "changed row(s) say no under `reviewed`, and are not used"

_INSTANT = timedelta(microseconds=1)
_SAME_WITHIN = np.array(2e-3)


class Intent(NamedTuple):
    """A decision that a row asks for."""

    item: Item
    aspect: str
    action: Action
    value: Row | None = None


class Decider:
    """Decides for one stage's table, a scan at a time. What it does not use, it names in `notes`."""

    def __init__(self, stage: Stage, edits: Edits, reviewer: str, notes: LeftOut) -> None:
        review, corrections = stage.review, stage.corrections
        assert review and corrections
        self.review = review
        self._corrections = corrections
        self._stage = stage.name
        self._comparer = Comparer(edits, review, corrections)
        self._places = edits.table.places
        self._reviewers = [name or reviewer for name in edits.table.texts("reviewer")]
        self._comments = edits.table.texts("comment")
        self._notes = notes
        self._clock = datetime.now(UTC)

    def decide(
        self, record: Row, earlier: list[Decision], rows: list[int], *, has_answer: bool
    ) -> list[Decision]:
        """Return the new decisions in some `rows` of one scan. Without `has_answer`, the record has no items."""
        state = ScanState(
            record, self.review, self._corrections, (one for one in earlier if one.stage == self._stage)
        )
        edits = []
        for row in rows:
            with self._noting(
                state, row, self._comparer.as_row(row, [np.nan] * len(self._corrections.numbers))
            ):
                edits.append(self._comparer.edit(row, state))
        # A row that someone added was seen with the exported rows beside it.
        exported_at = max((edit.exported_at for edit in edits if edit.exported_at), default=None)
        new: list[Decision] = []
        for edit in self._in_order(edits):
            with self._noting(state, edit.row, edit.seen or edit.value):
                if exported_at and not edit.proposal and new:
                    # The rows before may have moved the item that this added row was taken for.
                    index = edits.index(edit)
                    edit = edits[index] = self._comparer.edit(edit.row, state)
                for intent in self._intents(edit, state, has_answer=has_answer):
                    self._log(intent, edit, edit.exported_at or exported_at, state, new)
        if len(edits) == len(rows) and self._completes_scan(edits, state, new):
            self._log(_only_these(state, is_empty=False), edits[-1], exported_at, state, new)
            for item in state.items:
                if item.model_row and not item.history:
                    about = self._corrections.describe(item.model_row)
                    self._notes[NOT_IN_TABLE].append(f"{record['scan']}, {about}")
        return new

    def _in_order(self, edits: list[Edit]) -> list[Edit]:
        """Put rejections first and added rows last, and leave out a row where another for the same item was changed.

        Slicer saves a changed markup in a new file, beside the export that it came from.
        """
        changed = {id(edit.item) for edit in edits if edit.is_changed and edit.item}
        kept = [edit for edit in edits if edit.is_changed or id(edit.item) not in changed]
        return sorted(kept, key=lambda edit: (not is_blank(edit.value, self._corrections), not edit.proposal))

    def _intents(self, edit: Edit, state: ScanState, *, has_answer: bool) -> list[Intent]:
        corrections = self._corrections
        taken_back = self._taken_back(edit, state)
        is_disowned = edit.mark is Mark.NO and edit.is_changed
        if is_disowned:
            self._note(MARKED_NO, state, edit.row, corrections.describe(edit.seen or edit.value))
        if taken_back or is_disowned:
            return taken_back
        if edit.seen is None and is_blank(edit.value, corrections):
            says_none = edit.is_own or _accepts(edit, state.whole, WHOLE_SCAN)
            return [_only_these(state, is_empty=True)] if says_none and self.review.whole_scan_kinds else []
        if edit.seen is None and not corrections.new_markup_words:
            raise UnusableEdit(NO_SUCH_ITEM)

        item = edit.item = edit.item or Item()
        is_accepted = _accepts(edit, item, corrections.aspect)
        if is_blank(edit.value, corrections):
            return [Intent(item, corrections.aspect, Action.REJECT)] if edit.is_changed or is_accepted else []
        column = corrections.number_column
        is_renumbered = column and edit.seen and edit.value[column] not in (None, edit.seen[column])
        if not (edit.is_changed or is_accepted or is_renumbered):
            if edit.is_own:
                raise UnusableEdit(NOTHING_NEW)
            return []

        value = corrections.checked(state.record if has_answer else None, edit.value, edit.seen)
        intents = []
        if column and edit.seen:
            if is_renumbered:
                intents.append(Intent(item, NUMBER, Action.CHANGE, {column: value[column]}))
            # A new number is a decision of its own, so that it merges with another reviewer's change.
            value |= {name: edit.seen[name] for name in (column, corrections.name_column)}
        if edit.is_changed:
            intents.append(
                Intent(item, corrections.aspect, Action.CHANGE if edit.seen else Action.ADD, value)
            )
        elif is_accepted:
            intents.append(Intent(item, corrections.aspect, Action.ACCEPT, value))
        return intents

    def _taken_back(self, edit: Edit, state: ScanState) -> list[Intent]:
        """Return the decisions to take back, if a row that was reviewed now says that it is not."""
        is_unticked = edit.mark is Mark.FALSE and edit.was_reviewed and not edit.is_changed
        if edit.mark is not Mark.NO and not is_unticked:
            return []

        def was_shown(item: Item | None, aspect: str) -> bool:
            """Did the export show a decision on this, or was it itself used to make one?"""
            decisions = [each for each in item.history if each.aspect == aspect] if item else []
            at = edit.exported_at
            return any(
                edit.was_reviewed or at is None or at == each.seen_at or at >= each.logged_at
                for each in decisions
            )

        intents = [
            Intent(edit.item, aspect, Action.TAKE_BACK)
            for aspect in (self._corrections.aspect, NUMBER)
            if edit.item and was_shown(edit.item, aspect)
        ]
        # A scan is no longer wholly reviewed once one of its items is not.
        if (intents or edit.seen is None) and was_shown(state.whole, WHOLE_SCAN):
            intents.append(Intent(state.whole, WHOLE_SCAN, Action.TAKE_BACK))
        return intents

    def _completes_scan(self, edits: list[Edit], state: ScanState, new: list[Decision]) -> bool:
        """Say whether this import leaves all of the table's rows for a scan reviewed, for the first time."""
        if not (new and self.review.whole_scan_kinds) or state.whole.standing(WHOLE_SCAN):
            return False
        rows = [edit for edit in edits if edit.seen or not is_blank(edit.value, self._corrections)]
        return bool(rows) and all(edit.item and edit.item.standing(self._corrections.aspect) for edit in rows)

    def _log(
        self, intent: Intent, edit: Edit, exported_at: datetime | None, state: ScanState, new: list[Decision]
    ) -> None:
        """Add a decision to `new` and to its item, unless it is there already. Name any conflict."""
        item, aspect, action, value = intent
        self._clock = max(datetime.now(UTC), self._clock + _INSTANT)
        is_whole = aspect == WHOLE_SCAN
        decision = Decision(
            scan=state.record["scan"],
            case=state.record["case"],
            fingerprint=state.record["fingerprint"],
            stage=self._stage,
            item="the whole scan" if is_whole else self._corrections.describe(edit.seen or edit.value),
            aspect=aspect,
            action=action,
            seen=None if is_whole else edit.seen,
            value=value,
            reviewer=self._reviewers[edit.row],
            comment=self._comments[edit.row] or None,
            seen_at=exported_at or self._undated_export_time(edit, item.latest(aspect)),
            logged_at=self._clock,
        )
        is_repeat = any(
            each.aspect == aspect
            and self._same_outcome(decision, each)
            and exported_at in (None, each.seen_at)
            for each in item.history
        )
        for rival in self._rivals(decision, item, state):
            by = f", decided by {rival.reviewer or 'someone'}"
            if is_repeat or rival.rank > decision.rank:
                self._note(OVERRULED, state, edit.row, decision.item, by)
            elif self._is_unseen(rival, edit, exported_at) and (rival.value or rival not in new):
                self._note(OVERRULES, state, edit.row, decision.item, by)
        if not is_repeat:
            new.append(decision)
            item.history = sorted([*item.history, decision], key=lambda each: each.rank)

    def _undated_export_time(self, edit: Edit, latest: Decision | None) -> datetime:
        """A table with no time counts as new, unless it shows a state from before the latest decision's."""
        if latest and edit.proposal and latest.aspect == self._corrections.aspect:
            shows_a_current_state = any(
                self._same_numbers(edit.seen, row) for row in (latest.seen, latest.value)
            )
            if not shows_a_current_state:
                return latest.seen_at - _INSTANT
        return self._clock

    def _is_unseen(self, decision: Decision, edit: Edit, exported_at: datetime | None) -> bool:
        if exported_at:
            return decision.logged_at > exported_at
        return edit.proposal is None or not self._same_numbers(edit.seen, decision.value)

    def _rivals(self, decision: Decision, item: Item, state: ScanState) -> list[Decision]:
        """Return the decisions that cannot stand together with a new one."""
        if decision.aspect == WHOLE_SCAN:
            says_none = decision.value and decision.value["is_empty"]
            standing = state.standing() if says_none else []
            return [each for each in standing if each.aspect == self._corrections.aspect and each.value]
        latest = item.latest(decision.aspect)
        rivals = [latest] if latest and not self._same_outcome(decision, latest) else []
        whole = state.whole.standing(WHOLE_SCAN)
        if decision.value and whole and whole.value and whole.value["is_empty"]:
            rivals.append(whole)
        return rivals

    def _same_outcome(self, first: Decision, second: Decision) -> bool:
        if first.value is None or second.value is None:
            return first.action == second.action
        if first.aspect == self._corrections.aspect:
            return self._same_numbers(first.value, second.value)
        return first.value == second.value

    def _same_numbers(self, first: Row | None, second: Row | None) -> bool:
        if first is None or second is None:
            return False
        numbers = [numbers_of(row, self._corrections) for row in (first, second)]
        return bool(unrounded(numbers[0], numbers[1], _SAME_WITHIN)[1][0])

    @contextmanager
    def _noting(self, state: ScanState, row: int, about: Row) -> Iterator[None]:
        try:
            yield
        except UnusableEdit as cause:
            self._note(str(cause), state, row, self._corrections.describe(about))

    def _note(self, cause: str, state: ScanState, row: int, item: str, detail: str = "") -> None:
        self._notes[cause].append(f"{state.record['scan']}, {item} ({self._places[row]}{detail})")


def _accepts(edit: Edit, item: Item, aspect: str) -> bool:
    """A row that was exported as reviewed decides nothing, unless these results have never heard of it."""
    return edit.mark is Mark.YES and not (edit.was_reviewed and item.latest(aspect))


def _only_these(state: ScanState, *, is_empty: bool) -> Intent:
    """Return the decision that a scan has only the items that were decided on or, with `is_empty`, none at all."""
    return Intent(state.whole, WHOLE_SCAN, Action.ACCEPT, {"is_empty": is_empty})
