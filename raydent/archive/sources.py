"""A source is the unit of work: the files of one scan, or a folder whose scans only its headers can tell."""

from dataclasses import dataclass, field
from typing import NamedTuple

from raydent.archive.listing import File
from raydent.archive.options import ReadOptions
from raydent.errors import Reason


class Problem(NamedTuple):
    """Why a source cannot be read, where that is known before any worker tries."""

    reason: Reason
    message: str


@dataclass(frozen=True, slots=True)
class Source:
    name: str
    """Unique in the archive: the file's path, or the folder's."""
    format: str
    """One of its modality's `formats`. Empty for a source with a `problem`, or for a path with nothing there."""
    files: tuple[File, ...]
    labels: File | None = None
    """A file of labels that belongs to it."""
    options: ReadOptions = field(default_factory=ReadOptions)
    problem: Problem | None = None

    @property
    def all_files(self) -> tuple[File, ...]:
        return (*self.files, self.labels) if self.labels else self.files

    @property
    def size(self) -> int:
        """The bytes that reading it takes."""
        return 0 if self.problem else sum(file.size for file in self.all_files)


def split_name(name: str) -> tuple[str, str]:
    """Split a file's name into its stem, and its suffix in lower case without the dot.

    >>> split_name("Head.NII.gz")
    ('Head', 'nii.gz')
    """
    stem, dot, suffix = name.rpartition(".")
    if not dot:
        return name, ""
    if suffix.lower() == "gz" and stem.lower().endswith((".nii", ".raw")):
        return stem[:-4], name[-6:].lower()
    return stem, suffix.lower()


def stem_of(file: File) -> str:
    return split_name(file.name)[0]


def suffix_of(file: File) -> str:
    return split_name(file.name)[1]


def printable(path: str) -> str:
    r"""Spell out the bytes of a file's name that are not UTF-8, which a table cannot hold.

    >>> printable("caf\udce9.stl")
    'caf\\xe9.stl'
    """
    return path if path.isascii() else path.encode(errors="surrogateescape").decode(errors="backslashreplace")
