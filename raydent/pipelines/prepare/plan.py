"""What a `prepare` run has to do: which scans have labels, whose they are, and how they are read."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from raydent.archive import patients
from raydent.archive.patients import Patients
from raydent.archive.tables import clean_path
from raydent.errors import UsageError
from raydent.pipelines.prepare.sharding import Batch, Cases
from raydent.results.settings import Settings
from raydent.review.labels import Labels
from raydent.review.text import named_counts
from raydent.scans.chain import stages_that_give
from raydent.scans.discovery import Archive, discover
from raydent.scans.models import with_digests
from raydent.scans.tasks import Task, tasks_for
from raydent.stages.registry import stage_named

_SERIES_TAG = re.compile(r"#[0-9a-f]+$")


@dataclass(frozen=True)
class Plan:
    archive: Archive
    labels: Labels
    settings: Settings
    tasks: list[Task]
    scans_of: dict[str, list[str]]
    """The labelled scans of each source."""
    patients: Patients
    has_own_pattern: bool
    """`--case-pattern` was given, and so outranks the cases that an export holds."""

    @property
    def stages(self) -> list[str]:
        """The names of the stages that have labels."""
        return _labelled_stages(self.labels)

    def batch(self, tasks: list[Task]) -> Batch:
        """Return some tasks with all that a worker needs for them."""
        cases: dict[str, Cases] = {}
        labelled = []
        for task in tasks:
            source = task.source.name
            scans = self.scans_of.get(clean_path(source), [])
            labelled += scans
            cases |= {scan: self.cases_of(source, scan) for scan in (clean_path(source), *scans)}
        return Batch(tasks, self.labels.of(labelled), cases)

    def cases_of(self, source: str, scan: str) -> Cases:
        exported = None if self.has_own_pattern else self.labels.exported_cases.get(scan)
        stated = self.labels.stated_cases.get(scan) or self.patients.stated_case(source) or exported
        return Cases(stated or self.patients.by_pattern(scan), self.patients.case_of(source, scan))


def make_plan(archive_url: str, labels: Labels, given: dict[str, Any]) -> Plan:
    """Find the labelled scans. Where LABELS is a results folder, what is None in `given` is taken from there."""
    if not labels.scans and not labels.in_archive:
        raise UsageError("\n".join(["No label could be used:", *named_counts(labels.left_out)]))
    results = labels.results
    archive = discover(archive_url, results.stated() if results else None)
    names = [source.name for source in archive.sources]
    patients.require_match(given["case_pattern"], names)
    inherited = results.required_settings() if results else Settings(archive="")
    changes = {name: value for name, value in given.items() if value is not None}
    takes = {each.takes for name in _labelled_stages(labels) if (each := stage_named(name).labelling)}
    earlier_stages = [stage for form in takes for stage in stages_that_give(form)]
    settings = with_digests(inherited.model_copy(update=changes | {"archive": archive.root}), earlier_stages)

    scans_of = defaultdict(list)
    for scan in labels.scans:
        for name in {scan, _SERIES_TAG.sub("", scan)}:
            scans_of[name].append(scan)
    in_archive = stage_named(labels.in_archive).labelling if labels.in_archive else None
    tasks = [
        task
        for task in tasks_for(archive, settings.read_options)
        if clean_path(task.source.name) in scans_of
        or (in_archive and in_archive.may_hold_labels(task.source))
    ]
    if not tasks:
        named = in_archive.word if in_archive else min(labels.scans)
        raise UsageError(
            f"No label belongs to a scan in {archive_url}: they name {named!r}, and it holds {names[0]!r}"
        )

    beside = [source.name for folder in archive.folders.values() for source in folder]
    known = Patients([*names, *beside], archive.stated, settings.case_pattern)
    return Plan(archive, labels, settings, tasks, dict(scans_of), known, bool(given["case_pattern"]))


def _labelled_stages(labels: Labels) -> list[str]:
    return (
        [labels.in_archive] if labels.in_archive else [name for name, own in labels.by_stage.items() if own]
    )
