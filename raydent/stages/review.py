"""How a stage's answers are ranked, shown in the report and exported."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from raydent.stages.modality import Row


@dataclass
class ScanAnswer:
    """One scan's published rows, with what is needed to open the scan again."""

    scan: str
    fingerprint: str
    source: str
    opening: Row
    """The label file and the options that it was read with."""
    attachments: list[Row]
    """The `stage` and stored `file` of each attachment."""
    rows: dict[str, list[Row]] = field(default_factory=dict)
    """By table."""


class Histogram(NamedTuple):
    """The report's chart of `Review.certainty_column`."""

    title: str
    edges: Sequence[float]
    unit: str = ""


class Review(ABC):
    """An item is one row of `table`, such as a tooth. That table has the columns `REVIEW_COLUMNS`."""

    table: ClassVar[str]
    plural: ClassVar[str]
    """The word for its items."""
    certainty_column: ClassVar[str]
    """The column that says how sure the model is."""
    flags: ClassVar[Mapping[str, str]] = {}
    """What each flag means."""
    harmless_flags: ClassVar[Sequence[str]] = ()
    """Flags that do not put an item in the queue."""
    whole_scan_kinds: ClassVar[Sequence[str]] = ()
    """Kinds of scan whose items are reviewed together, and in which finding none is an answer to review."""
    none_found: ClassVar[str] = "none_found"
    """The flag of such an answer."""
    other_csv_tables: ClassVar[Sequence[str]] = ()
    """The stage's other tables that a CSV export holds."""

    histogram: ClassVar[Histogram | None] = None
    legend: ClassVar[str] = ""
    """The sentence in the report that explains the pictures."""
    scans_in_report: ClassVar[int] = 24
    has_pictures: ClassVar[bool] = False
    """Set it where `draw` is written."""

    @abstractmethod
    def uncertainty(self, table: pa.Table) -> np.ndarray:
        """Return a value from 0 (sure) to 1 for each row, from its `certainty_column`."""

    def cells(self, row: Row) -> dict[str, str]:
        """Return an item's cells in the report, by heading."""
        return {self.certainty_column: f"{row[self.certainty_column]:.3g}"}

    def draw(self, content: Any, answer: ScanAnswer, queued: list[Row]) -> bytes | None:
        """Return a JPEG of the scan and its answer, with the `queued` rows picked out. Runs in the reader process."""
        return None
