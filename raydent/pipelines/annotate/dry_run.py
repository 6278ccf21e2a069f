"""`annotate --dry-run`: what a run would find and skip, and how long it would take. It writes nothing."""

import os
import statistics
import time
from collections import defaultdict
from dataclasses import dataclass, field, replace

from raydent.archive.patients import PatientCount, Patients
from raydent.pipelines.annotate.plan import Plan
from raydent.plain_text import lines_for_terminal
from raydent.results.journal import Journal
from raydent.review.text import columns
from raydent.scans.chain import Chain
from raydent.scans.isolation import Reader
from raydent.scans.reading import Reading
from raydent.scans.tasks import Task
from raydent.stages.modality import Scan
from raydent.stages.registry import modalities

# Of each format, this many sources are read, or as many as the seconds allow.
_FEWEST_SAMPLED, _MOST_SAMPLED = 10, 200
_SAMPLE_S = 10.0
_ANSWERED_OF_EACH_FORM = 3


@dataclass
class Forecast:
    found: dict[str, int]
    """Sources that need work, by format."""
    answered: int
    not_scans: int
    gone: int
    cpus: int
    patients: PatientCount = field(default_factory=PatientCount)
    sampled: int = 0
    outcomes: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    """How many scans to expect of each kind, or with each reason: exact if all were sampled."""
    examples: dict[str, str] = field(default_factory=dict)
    core_seconds: float = 0

    def __str__(self) -> str:
        waiting = sum(self.found.values())
        found = ", ".join(f"{count:,} {_plural(name)}" for name, count in self.found.items()) or "nothing"
        lines = [
            f"To do: {found}. Already answered: {self.answered:,}. "
            f"Gone from the archive: {self.gone:,}. Not scans: {self.not_scans:,} file(s).",
            str(self.patients),
        ]
        if waiting:
            is_exact = self.sampled == waiting
            lines.append(
                "Reading them all gives:"
                if is_exact
                else f"Going by a sample of {self.sampled:,}, expect about:"
            )
            names = sorted(self.outcomes)
            table = columns([(name, f"{self.outcomes[name]:,.0f}") for name in names])
            lines += [
                f"{line}  {self.examples.get(name, '')}".rstrip()
                for line, name in zip(table, names, strict=True)
            ]
            duration = _duration(self.core_seconds / self.cpus)
            lines.append(
                f"Time: about {duration} on {self.cpus} core(s) like this one, once Ray has started."
            )
        return lines_for_terminal("\n".join([*lines, "Nothing was written."]))


def forecast(plan: Plan, *, cpus: int | None) -> Forecast:
    """Read a sample of the scans that need work, and scale what is found up to all of them."""
    entries = Journal(plan.results).entries()
    missing = plan.missing(entries)
    by_format = defaultdict(list)
    for task in missing:
        by_format[task.source.format].append(task)
    result = Forecast(
        found={name: len(tasks) for name, tasks in by_format.items()},
        answered=len(plan.archive.sources) - len(missing),
        not_scans=plan.archive.not_scans,
        gone=len(plan.gone(entries)),
        cpus=cpus or os.cpu_count() or 1,
    )
    reader, chain = Reader(timeout_s=plan.switches.timeout_s), Chain(plan.settings)
    readings: dict[str, Reading] = {}
    for tasks in by_format.values():
        readings |= _sample(plan, tasks, reader, chain, result)
    reader.close()
    result.patients = _patients(plan, readings)
    return result


def _patients(plan: Plan, readings: dict[str, Reading]) -> PatientCount:
    """Count the patients by the sources' names, and by the label files of those that were read."""
    names = [source.name for source in plan.archive.sources]
    names = [
        name for name in names if name not in readings or any(scan.form for scan in readings[name].scans)
    ]
    patients = Patients(names, plan.archive.stated, plan.settings.case_pattern)
    in_files = {name: reading.scans[0].patient for name, reading in readings.items() if reading.scans}
    return PatientCount.of((name, patients.case_of(name, name, in_file=in_files.get(name))) for name in names)


def _sample(
    plan: Plan, tasks: list[Task], reader: Reader, chain: Chain, result: Forecast
) -> dict[str, Reading]:
    """Read tasks for a few seconds, answer a few scans of each form, and add the estimate for all to `result`."""
    readings: dict[str, Reading] = {}
    reading_s = []
    answering_s: dict[str, list[float]] = defaultdict(list)
    for task in tasks[:_MOST_SAMPLED]:
        start = time.perf_counter()
        [reading] = reader.read(plan.archive.root, [task], chain.request)
        reading_s.append(time.perf_counter() - start)
        for scan in reading.scans:
            timings = answering_s[scan.form]
            if not scan.error and len(timings) < _ANSWERED_OF_EACH_FORM:
                timings.append(_answering_seconds(chain, scan, is_warm=bool(timings)))
        readings[task.source.name] = Reading([replace(scan, content=None) for scan in reading.scans])
        if len(reading_s) >= _FEWEST_SAMPLED and sum(reading_s[1:]) > _SAMPLE_S:
            break

    scale = len(tasks) / len(readings)
    result.sampled += len(readings)
    # The first reading also pays for imports.
    result.core_seconds += len(tasks) * statistics.fmean(reading_s[1:] or reading_s)
    for scan in (scan for reading in readings.values() for scan in reading.scans):
        if scan.error:
            outcome = f"{scan.error.reason.status} as {scan.error.reason}"
            result.examples.setdefault(outcome, f"such as {scan.name} ({scan.error})")
        else:
            outcome = str(scan.kind)
            result.core_seconds += scale * statistics.fmean(answering_s[scan.form])
        result.outcomes[outcome] += scale
    return readings


def _answering_seconds(chain: Chain, scan: Scan, *, is_warm: bool) -> float:
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    if not is_warm:
        chain.run(scan)
    start = time.perf_counter()
    chain.run(scan)
    seconds = time.perf_counter() - start
    torch.set_num_threads(threads)
    return seconds


def _plural(source_format: str) -> str:
    return (
        modalities()[source_format].formats[source_format] if source_format else "file(s) that cannot be read"
    )


def _duration(seconds: float) -> str:
    """Spell a duration in the largest unit of which it has at least one and a half.

    >>> _duration(89), _duration(600), _duration(7200)
    ('89 s', '10 min', '2.0 h')
    """
    if seconds > 1.5 * 3600:
        return f"{seconds / 3600:.1f} h"
    if seconds > 1.5 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{max(seconds, 1):.0f} s"
