"""How a stage's labels are read, turned into training samples, and compared with its answers."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

import pyarrow as pa

from raydent.archive.sources import Source
from raydent.archive.tables import Table
from raydent.stages.modality import Row

LeftOut = dict[str, list[str]]
"""Names of scans or labels that were not used, by the cause."""


class Convention(NamedTuple):
    """The options `--pose-direction` and `--axes`, which say how a user's labels differ from raydent's."""

    direction: Literal["tooth-to-scan", "scan-to-tooth"] = "tooth-to-scan"
    axes: str = "x,y,z"


@dataclass
class Samples:
    """One scan's part of a dataset."""

    rows: list[Row] = field(default_factory=list)
    left_out: LeftOut = field(default_factory=lambda: defaultdict(list))
    measurements: list[Any] = field(default_factory=list)
    """Small values for `Labelling.check`."""


class Comparison(NamedTuple):
    """Some scans to evaluate. Scans are named as `clean_path` spells them."""

    results: str
    """The URL of the results folder."""
    tables: Mapping[str, pa.Table]
    """`scans`, and the stage's tables with the model's own answers, before any decision."""
    labels: Mapping[str, Any]
    """By scan."""
    cases: Mapping[str, str]
    """The patient of each scan."""


class Labelling(ABC):
    name: ClassVar[str]
    """The key of its figures in `evaluate`, and the name of its table in a folder of labels."""
    title: ClassVar[str]
    """The heading of its figures."""
    expects: ClassVar[str]
    """What its labels look like, for a message about labels that fit no stage."""
    word: ClassVar[str | None] = None
    """The value of LABELS which means that the labels are in the archive itself."""
    takes: ClassVar[str]
    """The form of content that its samples are made from."""
    samples: ClassVar[str]
    """The part of a dataset that it fills, as its learners name it."""
    schema: ClassVar[pa.Schema]
    """Of a sample, without `scan` and `case`."""

    def holds(self, table: Table) -> bool:
        """Say whether a table has this stage's labels, by its columns."""
        return False

    def read(self, table: Table, convention: Convention) -> tuple[dict[str, Any], LeftOut]:
        """Return a table's labels by scan, and the rows that cannot be used."""
        return {}, {}

    def read_folder(self, url: str, scans: Iterable[str]) -> dict[str, Any]:
        """Return labels by scan from a folder with no label table, for those of `scans` that it has files for."""
        return {}

    def may_hold_labels(self, source: Source) -> bool:
        """Say whether a source is worth opening when LABELS is `word`."""
        return False

    @abstractmethod
    def preprocessor(self, *, labels_in_archive: bool) -> Callable[[Any], Any]:
        """Return a picklable function from a scan's content to what `to_samples` takes."""

    @abstractmethod
    def to_samples(self, scan: str, preprocessed: Any, labels: Any, *, accept_labels: bool) -> Samples:
        """Make one scan's samples. `labels` is None where they are in the archive."""

    def check(self, measurements: list[Any], shards: Iterable[pa.Table]) -> None:  # noqa: B027
        """Raise `UsageError` if the labels as a whole do not fit their scans."""

    @abstractmethod
    def evaluate(self, comparison: Comparison) -> tuple[dict[str, Any] | None, LeftOut]:
        """Return figures that JSON can hold, or None if nothing could be compared; and what was left out."""

    def printed(self, figures: dict[str, Any]) -> list[str]:
        """Return lines of text for those figures that are lists. Single numbers are printed for it."""
        return []
