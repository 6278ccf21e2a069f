"""A modality: one way of imaging, with the files that it comes in and the code that opens them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, ClassVar, NamedTuple

from raydent.archive.listing import File
from raydent.archive.options import ReadOptions
from raydent.archive.sources import Source
from raydent.archive.staging import Staged
from raydent.errors import ScanError

Row = dict[str, Any]


class Kind(StrEnum):
    """What a scan shows. These are the values of `kind` in the `scans` table."""

    ARCH = "arch"
    TOOTH = "tooth"
    CBCT = "cbct"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Scan:
    """One scan after reading: its content, or the error that stands for it."""

    name: str
    kind: str = Kind.UNKNOWN
    form: str = ""
    """What `content` is. The stages that take this form are run on it."""
    content: Any = None
    error: ScanError | None = None
    fingerprint: str | None = None
    patient: str | None = None
    """The patient's pseudonym, if a label file states one. Never from a header."""
    columns: Row = field(default_factory=dict)
    """Values for the stages' `scan_columns` and `journal_columns`."""


class UnreadScan(NamedTuple):
    """A scan that has been found. It is read only when needed, so that one at a time is in memory."""

    name: str
    kind: str
    read: Callable[[], Scan]
    file_names: Container[str] | None = None
    """Its own files, where its source holds other scans too."""


class Contents(NamedTuple):
    """The scans in one source, and the number of its files that belong to none."""

    scans: list[UnreadScan]
    not_scans: int = 0


class Modality(ABC):
    """All but `open` runs in the driver, which reads no file. So import file readers only inside `open`."""

    plural: ClassVar[str]
    """The word for its scans."""
    formats: ClassVar[Mapping[str, str]]
    """Each `Source.format` that it makes, with the words for counting them."""
    suffixes: ClassVar[frozenset[str]]
    """Files with these suffixes are shown to no other modality."""

    @abstractmethod
    def group(self, folder: str, files: Sequence[File]) -> list[Source]:
        """Group one folder's files into sources, by their names alone."""

    def folder_context(self, sources: Sequence[Source], options: ReadOptions) -> Hashable:
        """Return what this modality's sources in one folder, taken together, say about how to read each."""
        return None

    @abstractmethod
    def key(self, source: Source, context: Hashable) -> Hashable:
        """Return all that decides what `open` gives. A source is read again when its `repr` changes."""

    @abstractmethod
    def open(self, source: Source, staged: Staged, context: Any) -> Contents:
        """Find the scans in a source whose files are at the local paths `staged`."""
