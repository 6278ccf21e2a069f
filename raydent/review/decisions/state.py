"""What a scan's decisions come to: each item with its history, and the rows that follow from them.

The order in which decisions reached the log plays no part, only their ranks.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime

from raydent.review.decisions.log import NUMBER, WHOLE_SCAN, Action, Decision
from raydent.stages.corrections import Corrections
from raydent.stages.modality import Row
from raydent.stages.review import Review

_SAME_PLACE = 0.01  # an export's numbers are rounded


@dataclass
class Item:
    """One tooth, site or the like, or the scan as a whole."""

    model_row: Row | None = None
    """None for an item that the present model does not give."""
    history: list[Decision] = field(default_factory=list)
    """By rising rank."""

    def latest(self, aspect: str) -> Decision | None:
        return next((decision for decision in reversed(self.history) if decision.aspect == aspect), None)

    def standing(self, aspect: str) -> Decision | None:
        """Return the latest decision on an aspect, unless it takes the earlier ones back."""
        latest = self.latest(aspect)
        return latest if latest and latest.action != Action.TAKE_BACK else None

    def place(self, aspect: str, at: datetime | None = None) -> Row | None:
        """Return the row that says where the item was at a time, or else where it is now."""
        for decision in reversed(self.history):
            if decision.aspect == aspect and (at is None or decision.logged_at <= at):
                return decision.value or self.model_row or decision.seen
        return self.model_row

    def states(self) -> list[Row]:
        """Return every row that has stood for this item, by any of which a reviewer may know it."""
        rows = [self.model_row]
        for decision in self.history:
            rows += [decision.seen] if decision.aspect == NUMBER else [decision.seen, decision.value]
        return [row for row in rows if row]


class ScanState:
    """One stage's items in one scan."""

    def __init__(
        self, record: Row, review: Review, corrections: Corrections, decisions: Iterable[Decision]
    ) -> None:
        self.record = record
        self.review = review
        self.corrections = corrections
        self.items = [Item(row) for row in record[review.table] or ()]
        self.whole = Item()
        for decision in sorted(decisions, key=lambda decision: decision.rank):
            self.item_for(decision).history.append(decision)

    def item_for(self, decision: Decision) -> Item:
        """Return the item that a decision is about, which is a new one if no other fits."""
        if decision.aspect == WHOLE_SCAN:
            return self.whole
        if decision.seen:
            item = self.item_like(decision.seen, seen_at=decision.seen_at)
        else:  # an addition may take a place that another item has left
            item = self._nearest(decision.value or {}, self._places(), within=math.inf)
        if item is None:
            self.items.append(item := Item())
        return item

    def item_like(self, row: Row, *, seen_at: datetime | None = None) -> Item | None:
        """Return the item that stood at a row when it was seen, or else the one that has ever been nearest."""
        ever = ((item, state) for item in self.items for state in item.states())
        return self._nearest(row, self._places(seen_at), within=_SAME_PLACE) or self._nearest(
            row, ever, within=math.inf
        )

    def _places(self, at: datetime | None = None) -> Iterator[tuple[Item, Row]]:
        for item in self.items:
            if place := item.place(self.corrections.aspect, at):
                yield item, place

    def _nearest(self, row: Row, candidates: Iterable[tuple[Item, Row]], *, within: float) -> Item | None:
        nearest, least = None, within
        for item, state in candidates:
            distance = self.corrections.distance(self.record, row, state)
            if distance == 0:
                return item
            if distance < least:
                nearest, least = item, distance
        return nearest

    def row_of(self, item: Item) -> Row | None:
        """Return an item's row after the decisions on its main aspect, or None if it is not published."""
        decision = item.standing(self.corrections.aspect)
        whole = self.whole.standing(WHOLE_SCAN)
        if decision is None:
            was_decided = item.latest(self.corrections.aspect) is not None
            return None if whole and not was_decided else item.model_row
        if decision.value is None or self.is_overruled_by_whole(decision):
            return None
        given = {name: value for name, value in decision.value.items() if value is not None}
        # The present model's name for the item wins, since pictures find the item by it.
        if item.model_row:
            given.pop(self.corrections.name_column, None)
        row = (item.model_row or {}) | dict.fromkeys(self.corrections.numbers) | given
        return row | {self.review.certainty_column: None, "flags": [], "reviewed": True}

    def is_overruled_by_whole(self, decision: Decision) -> bool:
        """Say whether a newer decision says that the scan has no items at all."""
        whole = self.whole.standing(WHOLE_SCAN)
        return bool(whole and whole.value and whole.value["is_empty"] and whole.rank > decision.rank)

    def rows(self) -> tuple[list[Row], list[Decision]]:
        """Return the rows to publish, and the new numbers that are set aside because another item has them."""
        published = [(item, row) for item in self.items if (row := self.row_of(item))]
        column = self.corrections.number_column
        if column is None:
            return [row for _, row in published], []
        renumbered = {
            index: decision
            for index, (item, _) in enumerate(published)
            if (decision := item.standing(NUMBER))
        }
        set_aside: list[Decision] = []
        while True:
            rows = [row for _, row in published]
            for index, decision in renumbered.items():
                rows[index] = rows[index] | {column: (decision.value or {})[column]}
            counts = Counter(row.get(column) for row in rows)
            clashes = [
                index for index in renumbered if rows[index][column] and counts[rows[index][column]] > 1
            ]
            if not clashes:
                return rows, set_aside
            oldest = min(clashes, key=lambda index: renumbered[index].rank)
            set_aside.append(renumbered.pop(oldest))
            item, row = published[oldest]
            if row.get(column) == rows[oldest][column]:  # its pose was reviewed under the new number
                published[oldest] = item, row | {column: (set_aside[-1].seen or {}).get(column)}

    def standing(self) -> list[Decision]:
        """Return the decisions that the tables follow."""
        aspects = (self.corrections.aspect, NUMBER, WHOLE_SCAN)
        decisions = [item.standing(aspect) for item in (*self.items, self.whole) for aspect in aspects]
        return [decision for decision in decisions if decision and not self.is_overruled_by_whole(decision)]
