"""`annotate --dry-run`: what a run would find and skip, and how long it would take. It writes nothing."""

import os
import time
from collections import defaultdict
from dataclasses import dataclass, field

from raydent.pipelines.annotate.plan import Plan
from raydent.results.journal import Journal
from raydent.review.text import columns
from raydent.scans.isolation import Reader
from raydent.scans.models import Models, needs_of
from raydent.scans.reading import Scan, guarded
from raydent.scans.tasks import Task

_SAMPLE = 200
_FEWEST_SAMPLED = 10
_SAMPLE_S = 10.0
_ANSWERED = 3
_FORMATS = {
    "mesh": "mesh(es)",
    "volume": "volume file(s)",
    "dicom": "possible DICOM folder(s)",
    "pictures": "picture(s) or stack(s)",
}


@dataclass
class Forecast:
    found: dict[str, int]
    """Sources that need work, by format."""
    answered: int
    not_scans: int
    gone: int
    cpus: int
    sampled: int = 0
    outcomes: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    """How many scans to expect of each kind, or with each reason: exact if all were sampled."""
    examples: dict[str, str] = field(default_factory=dict)
    core_seconds: float = 0

    def __str__(self) -> str:
        waiting = sum(self.found.values())
        found = ", ".join(f"{count:,} {_FORMATS[name]}" for name, count in self.found.items()) or "nothing"
        lines = [
            f"To do: {found}. Already answered: {self.answered:,}. "
            f"Gone from the archive: {self.gone:,}. Not scans: {self.not_scans:,} file(s)."
        ]
        if waiting:
            lines.append(
                "Reading them all gives:"
                if self.sampled == waiting
                else f"Going by a sample of {self.sampled:,}, expect about:"
            )
            table = columns([(name, f"{count:,.0f}") for name, count in sorted(self.outcomes.items())])
            lines += [
                f"{line}  {self.examples.get(name, '')}".rstrip()
                for line, name in zip(table, sorted(self.outcomes), strict=True)
            ]
            lines.append(
                f"Time: about {_duration(self.core_seconds / self.cpus)} on {self.cpus} core(s) like this one, "
                "once Ray has started."
            )
        return "\n".join([*lines, "Nothing was written."])


def forecast(plan: Plan, *, cpus: int | None) -> Forecast:
    answers = Journal(plan.results).answers()
    by_format = defaultdict(list)
    for task in (missing := plan.missing(answers)):
        by_format[task.source.format].append(task)
    result = Forecast(
        found={name: len(tasks) for name, tasks in by_format.items()},
        answered=len(plan.archive.sources) - len(missing),
        not_scans=plan.archive.not_scans,
        gone=len(plan.gone(answers)),
        cpus=cpus or os.cpu_count() or 1,
    )
    reader, models = Reader(timeout_s=plan.timeout_s), Models(plan.settings, "cpu")
    for tasks in by_format.values():
        _sample(plan, tasks, reader, models, result)
    reader.close()
    return result


def _sample(plan: Plan, tasks: list[Task], reader: Reader, models: Models, result: Forecast) -> None:
    """Read tasks for a few seconds, answer a few scans of each kind, and scale that up to all the tasks."""
    needs, outcomes, reading_s = needs_of(plan.settings), [], []
    answering_s: dict[str, list[float]] = defaultdict(list)
    for task in tasks[:_SAMPLE]:
        start = time.perf_counter()
        [reading] = reader.read(plan.archive.root, [task], needs)
        reading_s.append(time.perf_counter() - start)
        for scan in reading.scans:
            outcomes.append(f"{scan.error.reason.status} as {scan.error.reason}" if scan.error else scan.kind)
            if scan.error:
                result.examples.setdefault(outcomes[-1], f"such as {scan.name} ({scan.error})")
            elif len(answering_s[scan.kind]) < _ANSWERED:
                answering_s[scan.kind].append(
                    _answering_seconds(models, scan, warm=bool(answering_s[scan.kind]))
                )
        if len(reading_s) >= _FEWEST_SAMPLED and sum(reading_s[1:]) > _SAMPLE_S:
            break

    scale = len(tasks) / len(reading_s)
    result.sampled += len(reading_s)
    # The first reading also pays for imports.
    result.core_seconds += len(tasks) * _mean(reading_s[1:] or reading_s)
    for outcome in outcomes:
        result.outcomes[outcome] += scale
        result.core_seconds += scale * _mean(answering_s.get(outcome, [0]))


def _answering_seconds(models: Models, scan: Scan, *, warm: bool) -> float:
    import torch

    def answer() -> Scan:
        models.answer(scan)
        return scan

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    for _ in range(1 if warm else 2):
        start = time.perf_counter()
        guarded(scan, answer)
    torch.set_num_threads(threads)
    return time.perf_counter() - start


def _mean(values: list[float]) -> float:
    return sum(values) / len(values)


def _duration(seconds: float) -> str:
    return (
        f"{seconds / 3600:.1f} h"
        if seconds > 5400
        else f"{seconds / 60:.0f} min"
        if seconds > 90
        else f"{max(seconds, 1):.0f} s"
    )
