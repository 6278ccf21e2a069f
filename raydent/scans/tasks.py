"""An archive's sources as tasks, with all that decides how they are read, and the tasks dealt into batches."""

import hashlib
import posixpath
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from raydent.archive.options import ReadOptions
from raydent.archive.sources import Source
from raydent.scans.discovery import Archive
from raydent.stages.modality import Modality
from raydent.stages.registry import modalities

# Raise it when the same files and options would be read as another scan.
READING_VERSION = 2

# A unit of work is one file, or this many bytes.
_BYTES_A_UNIT = 100_000
_UNITS_A_BATCH = 500
_FEWEST_UNITS = 20  # less work than this is not worth starting another worker for
_BATCHES_A_WORKER = 4


@dataclass(frozen=True, slots=True)
class Task:
    source: Source
    context: Hashable = None
    """What its folder says about how to read it: see `Modality.folder_context`."""

    @property
    def key(self) -> str:
        """A hash that changes whenever the source might be read differently."""
        modality = modalities().get(self.source.format)
        decisive = modality.key(self.source, self.context) if modality else self.source.problem
        return hashlib.sha256(repr((READING_VERSION, decisive)).encode()).hexdigest()[:24]


def tasks_for(archive: Archive, options: ReadOptions) -> list[Task]:
    """Make a task of each source. A manifest's own values come before the `options` for the whole archive."""

    @cache
    def context(modality: Modality, folder: str, options: ReadOptions) -> Hashable:
        beside = [source for source in archive.folders.get(folder, ()) if source.format in modality.formats]
        return modality.folder_context(beside, options)

    def task(source: Source) -> Task:
        if options != ReadOptions():
            source = replace(source, options=source.options.over(options))
        if not source.format:
            return Task(source)
        folder = posixpath.dirname(source.files[0].path)
        return Task(source, context(modalities()[source.format], folder, source.options))

    return [task(source) for source in archive.sources]


def in_batches(tasks: Sequence[Task], *, workers: int) -> list[list[Task]]:
    """Deal tasks into batches of a few seconds' work: little is lost with a worker, and Ray's cost stays small."""
    costs = [1 + task.source.size / _BYTES_A_UNIT for task in tasks]
    limit = min(_UNITS_A_BATCH, max(_FEWEST_UNITS, sum(costs) / (_BATCHES_A_WORKER * workers)))
    batches: list[list[Task]] = []
    filled = limit
    for task, cost in zip(tasks, costs, strict=True):
        if filled >= limit:
            batches.append([])
            filled = 0
        batches[-1].append(task)
        filled += cost
    return batches
