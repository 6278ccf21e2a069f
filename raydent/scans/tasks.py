"""An archive's sources as tasks, with everything that decides their answers, dealt into batches."""

import hashlib
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from raydent.archive.discovery import Archive
from raydent.archive.options import ReadOptions
from raydent.archive.sources import Source
from raydent.teeth import numbering

# Raise it when the same files, model and settings would get another answer.
PIPELINE_VERSION = 1

_BYTES_A_UNIT = 100_000
_UNITS_A_BATCH = 500
_FEWEST_UNITS = 20  # less work than this is not worth starting another worker for


@dataclass(frozen=True, slots=True)
class Task:
    source: Source
    numbering_of_names: str | None = None
    key: str = ""
    """Changes whenever the answer might."""

    def keyed(self, *context: object) -> "Task":
        source = self.source
        options = source.options
        if source.format == "mesh":
            decides: tuple[object, ...] = (
                source.all_files,
                options.numbering,
                self.numbering_of_names,
                options.unit or "mm",
            )
        else:
            decides = (source.files, options.spacing_mm)
        text = repr((PIPELINE_VERSION, source.case, decides, context))
        return Task(source, self.numbering_of_names, hashlib.sha256(text.encode()).hexdigest()[:24])


def plan(archive: Archive, options: ReadOptions) -> list[Task]:
    """A manifest's own values come before the options for the whole archive."""

    @cache
    def numbering_in(folder: str, stated: str | None) -> str | None:
        return numbering.decide_for_names(archive.mesh_stems.get(folder, ()), stated=stated)

    def task(source: Source) -> Task:
        if options != ReadOptions():
            source = replace(source, options=source.options.over(options))
        if source.format != "mesh" or source.labels or not source.files:
            return Task(source)
        return Task(source, numbering_in(posixpath.dirname(source.files[0].path), source.options.numbering))

    return [task(source) for source in archive.sources]


def in_batches(tasks: Sequence[Task], *, workers: int) -> list[list[Task]]:
    """Batches of a few seconds' work: little is lost with a worker, and Ray's cost for each stays small."""
    costs = [1 + task.source.size / _BYTES_A_UNIT for task in tasks]
    limit = min(_UNITS_A_BATCH, max(_FEWEST_UNITS, sum(costs) / (4 * workers)))
    batches: list[list[Task]] = []
    filled = limit
    for task, cost in zip(tasks, costs, strict=True):
        if filled >= limit:
            batches.append([])
            filled = 0
        batches[-1].append(task)
        filled += cost
    return batches
