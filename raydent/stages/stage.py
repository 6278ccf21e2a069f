"""A stage: one kind of answer, with the networks that give it and the tables that hold it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import pyarrow as pa

from raydent.stages.modality import Modality, Row

if TYPE_CHECKING:
    from raydent.stages.corrections import Corrections
    from raydent.stages.labelling import Labelling
    from raydent.stages.review import Review

Options = Mapping[str, Any]
STARTERS = Path(__file__).parent.parent / "starters"
"""The folder of the models that come with raydent."""


@dataclass(frozen=True)
class Answer:
    """What a stage found in one scan."""

    rows: dict[str, list[Row]] = field(default_factory=dict)
    """By table, without the column `scan`."""
    columns: Row = field(default_factory=dict)
    """Values for the stage's `scan_columns` and `journal_columns`."""
    flags: tuple[str, ...] = ()
    """Doubts about the whole scan."""
    advice: str | None = None
    """What the user could do to get a fuller answer."""
    attachment: bytes | None = None
    """What is too large for a table. The worker stores it, so it never passes through the driver."""
    gives: Any = None
    """The content for the next stage, in the form `Stage.gives`."""


class Stage(ABC):
    """Every process imports every stage, so import torch and other large libraries only inside methods."""

    name: ClassVar[str]
    modality: ClassVar[Modality]
    takes: ClassVar[str]
    """The form of content that it works on."""
    gives: ClassVar[str | None] = None
    """The form of content that it passes on to the stages that come after it in the registry."""
    version: ClassVar[int] = 1
    """Raise it when the same scan and model would get another answer."""

    tables: ClassVar[Mapping[str, pa.Schema]] = {}
    """The tables that it publishes. The first column of each is `scan`."""
    scan_columns: ClassVar[Mapping[str, pa.DataType]] = {}
    """Columns that it adds to the table `scans`."""
    journal_columns: ClassVar[Mapping[str, pa.DataType]] = {}
    """Facts about a scan that it needs later, and that are not published."""

    options: ClassVar[Options] = {}
    """Its options of `annotate`, with their defaults. A results folder remembers them."""
    model_option: ClassVar[str | None] = None
    """The option that names its model's folder."""
    starter: ClassVar[Path | None] = None
    """The model that this option means by `starter`."""
    learners: ClassVar[Mapping[str, str]] = {}
    """For each of its networks, the dotted name of the class that `train` and `tune` use."""
    exports: ClassVar[Mapping[str, str]] = {}
    """For each `export --format` of its own, the dotted name of a function `(Selection, out) -> Exported`."""

    def networks(self, model: str, options: Options) -> dict[str, str]:
        """Return the folder of each network in use, given the URL of the stage's model."""
        return dict.fromkeys(self.learners, model)

    @abstractmethod
    def preprocessor(self, networks: Mapping[str, str]) -> Callable[[Any], Any]:
        """Return a picklable function from a scan's content to the model's input. It runs in the reader process."""

    @abstractmethod
    def load(self, networks: Mapping[str, str], device: str) -> Callable[[Any], Answer]:
        """Load the model, and return a function from its input to the answer. That may raise `ScanError`."""

    def recall(self, content: Any, attachment: bytes) -> Any:
        """Rebuild `Answer.gives` from the scan's content and the stored attachment, without the model."""
        return content

    @property
    def review(self) -> "Review | None":
        """How its answers are ranked, drawn and exported."""
        return None

    @property
    def corrections(self) -> "Corrections | None":
        """How reviewers' decisions change its answers. It needs `review`."""
        return None

    @property
    def labelling(self) -> "Labelling | None":
        """How its labels are read, turned into a dataset and compared with its answers."""
        return None


def schema(**columns: pa.DataType) -> pa.Schema:
    """Return the schema of a stage's table: `scan`, and then these columns.

    >>> schema(area_mm2=pa.float64()).names
    ['scan', 'area_mm2']
    """
    return pa.schema({"scan": pa.string(), **columns})


def floats(*names: str) -> dict[str, pa.DataType]:
    """Return columns of 64-bit floats, for `schema`."""
    return dict.fromkeys(names, pa.float64())


REVIEW_COLUMNS = {"flags": pa.list_(pa.string()), "reviewed": pa.bool_()}
"""The columns that a table needs in order to be reviewed."""
