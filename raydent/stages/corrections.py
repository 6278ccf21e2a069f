"""How reviewers' decisions are matched to a stage's items, and what they do to its tables."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from raydent.archive.tables import Table
from raydent.stages.modality import Row


class UnusableEdit(Exception):
    """An edited row cannot be a correction. The message says why, in words that follow a count of such rows."""


def point_of(row: Row) -> tuple[float, float, float]:
    """Return a row's x, y and z."""
    return row["x"], row["y"], row["z"]


class Corrections(ABC):
    """A `record` is a scan's row of the journal: its columns, and its rows of each table under that table's name."""

    aspect: ClassVar[str]
    """The word for what `numbers` describe, in the log of decisions."""
    numbers: ClassVar[tuple[str, ...]]
    """The columns that a reviewer edits: x, y and z, and then a quaternion or a direction, whose sign is free."""
    name_column: ClassVar[str]
    """The column that names an item within its scan."""
    number_column: ClassVar[str | None] = None
    """A column of whole numbers, unique within a scan, that can be corrected by itself."""
    markup_types: ClassVar[Sequence[str]] = ()
    """The types of 3D Slicer markup that stand for its items."""
    new_markup_words: ClassVar[Sequence[str]] = ()
    """A markup that raydent did not export is a new item if its name starts with one of these.

    Leave it empty if reviewers cannot add items.
    """

    @abstractmethod
    def describe(self, row: Row) -> str:
        """Name an item for a message, as `tooth 11`."""

    @abstractmethod
    def distance(self, record: Row, first: Row, second: Row) -> float:
        """Return how far apart two states of an item are, or infinity if they cannot be the same item."""

    @abstractmethod
    def find(self, record: Row, row: Row, items: list[Row]) -> Row | None:
        """Return the one of `items` that a row is about, where the row does not say what its reviewer saw."""

    @abstractmethod
    def as_exported(self, table: Table) -> Table:
        """Convert any of the stage's label tables to one row an item, with the columns `numbers`."""

    @abstractmethod
    def checked(self, record: Row | None, row: Row, seen: Row | None) -> Row:
        """Return a reviewer's row with its values normalised, or raise `UnusableEdit`."""

    @abstractmethod
    def tables(self, record: Row, rows: list[Row]) -> dict[str, list[Row]]:
        """Return the scan's rows by table, given its items as they are after the decisions."""

    def nearest(self, record: Row, row: Row, items: list[Row]) -> Row | None:
        """Return the one of `items` that is at the least `distance` from a row, if any could be the same item."""
        near = [item for item in items if math.isfinite(self.distance(record, row, item))]
        return min(near, key=lambda item: self.distance(record, row, item), default=None)

    def to_markup(self, row: Row) -> Row:
        """Return an item's Slicer markup, with `points` in place of its control points.

        `points` maps each label to a position in LPS, or to None. What is under `identity` comes back on reading.
        """
        raise TypeError(f"{type(self).__name__} lists no markup types")

    def from_markup(self, markup: Row, identity: Row, points: np.ndarray, to_lps: np.ndarray) -> Row:
        """Return the `numbers` of a markup whose placed (n, 3) `points` are given in LPS."""
        raise TypeError(f"{type(self).__name__} lists no markup types")
