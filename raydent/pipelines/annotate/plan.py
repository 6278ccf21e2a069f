"""What an `annotate` run has to do: its settings, and the archive less what the journal already answers."""

from dataclasses import dataclass
from typing import Any

from raydent.archive import patients, storage
from raydent.archive.discovery import Archive, discover
from raydent.archive.options import ReadOptions
from raydent.errors import UsageError
from raydent.results.folder import Results, Settings
from raydent.results.journal import Answer
from raydent.scans import models
from raydent.scans.tasks import Task, plan
from raydent.training import folder

_CHANGES = {
    "archive": "the archive",
    "pose_digest": "the pose model",
    "ird": "--ird",
    "implant_digest": "the implant model",
    "numbering": "--numbering",
    "unit": "--unit",
    "spacing_mm": "--spacing",
    "case_pattern": "--case-pattern",
}


@dataclass(frozen=True)
class Plan:
    archive: Archive
    results: Results
    settings: Settings
    remembered: Settings | None
    retry_failed: bool
    prune: bool
    timeout_s: float

    def missing(self, answers: dict[str, Answer]) -> list[Task]:
        """In an order that is fixed but mixed, so that the first scans are a fair sample of all."""
        settings = self.settings
        missing = []
        for task in plan(self.archive, ReadOptions(settings.numbering, settings.unit, settings.spacing_mm)):
            model = settings.pose_digest if task.source.format == "mesh" else settings.implant_digest
            task = task.keyed(model, settings.case_pattern)
            answer = answers.get(task.source.name)
            if (
                not answer
                or answer.key != task.key
                or answer.unavailable
                or (answer.failed and self.retry_failed)
            ):
                missing.append(task)
        return sorted(missing, key=lambda task: task.key)

    def gone(self, answers: dict[str, Answer]) -> list[str]:
        """Only a whole listing with no errors shows that a scan is gone."""
        if not self.archive.is_whole or self.archive.listing_errors:
            return []
        return sorted(answers.keys() - {source.name for source in self.archive.sources})


def make_plan(
    archive_url: str,
    results_url: str,
    given: dict[str, Any],
    *,
    redo: bool,
    retry_failed: bool,
    prune: bool,
    timeout_s: float,
) -> Plan:
    """`given` holds the options that change answers; None for one that was left out."""
    if timeout_s <= 0:
        raise UsageError(f"--timeout must be above 0; got {timeout_s}")
    if f"{archive_url}/".startswith(f"{results_url}/"):
        raise UsageError(
            "The results need a folder of their own, which may be inside the archive but not round it"
        )
    results = Results(results_url)
    remembered = results.settings()
    if remembered is None:
        results.refuse_foreign_files()
    archive = discover(archive_url)
    if prune and not archive.is_whole:
        raise UsageError(
            "--prune needs the archive's folder: a manifest or a single scan only adds and updates"
        )

    given = {name: value for name, value in given.items() if value is not None}
    for name in ("pose_model", "implant_model"):
        if given.get(name, folder.STARTER) != folder.STARTER:
            given[name] = storage.absolute(given[name])
    settings = models.with_digests(
        Settings(**(remembered.model_dump() if remembered else {}) | given | {"archive": archive.root})
    )
    patients.compile_pattern(settings.case_pattern)
    if remembered and not redo:
        _refuse_changes(results, remembered, settings)
    return Plan(archive, results, settings, remembered, retry_failed, prune, timeout_s)


def _refuse_changes(results: Results, before: Settings, now: Settings) -> None:
    changes = [
        f"{label} (was {getattr(before, name)}, now {getattr(now, name)})"
        for name, label in _CHANGES.items()
        if getattr(before, name) != getattr(now, name)
    ]
    if changes:
        raise UsageError(
            f"This would change {' and '.join(changes)} for {results.url}. "
            "Add --redo to replace the answers that it affects, or choose another results folder"
        )
