"""What an `annotate` run has to do: its settings, and the archive less what the journal already answers.

Making a plan writes nothing, so a call that is refused here changes nothing.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import PurePosixPath
from typing import Any

from raydent.archive import patients
from raydent.archive.output_folders import require_writable
from raydent.archive.zip_index import ZipIndex
from raydent.errors import UsageError
from raydent.pipelines.annotate import upgrade
from raydent.results.folder import Results
from raydent.results.journal import Entry
from raydent.results.settings import FORMAT_VERSION, Settings
from raydent.review.decisions import upkeep
from raydent.scans import models
from raydent.scans.chain import models_key
from raydent.scans.discovery import Archive, discover
from raydent.scans.tasks import Task, tasks_for
from raydent.stages.registry import stages

_NEED_REDO = {
    "archive": "the archive",
    "numbering": "--numbering",
    "unit": "--unit",
    "spacing_mm": "--spacing",
}


@dataclass(frozen=True)
class Switches:
    """The options of `annotate` that a results folder does not remember."""

    redo: bool = False
    retry_failed: bool = False
    prune: bool = False
    erase_decisions: bool = False
    timeout_s: float = 300


@dataclass(frozen=True)
class Plan:
    archive: Archive
    results: Results
    settings: Settings
    remembered: Settings | None
    switches: Switches
    zips: ZipIndex

    def missing(self, entries: Mapping[str, Entry]) -> list[Task]:
        """Return the tasks with no current answer, in a fixed but mixed order, so that the first are a fair sample."""
        present_models = cache(lambda form: models_key(form, self.settings))
        keyed = []
        for task in tasks_for(self.archive, self.settings.read_options):
            entry, key = entries.get(task.source.name), task.key
            is_current = entry and (entry.key, entry.models) == (key, present_models(entry.form))
            if (
                not entry
                or not is_current
                or entry.unavailable
                or (entry.failed and self.switches.retry_failed)
            ):
                keyed.append((key, task))
        return [task for _, task in sorted(keyed, key=lambda pair: pair[0])]

    def gone(self, entries: Mapping[str, Entry]) -> list[str]:
        """Return the sources that are no longer in the archive. Only a whole listing with no errors shows that."""
        if not self.archive.is_whole or self.archive.listing_errors:
            return []
        missing = entries.keys() - {source.name for source in self.archive.sources}
        # What was in a ZIP that cannot be read now may well be there still.
        unreadable = tuple(
            f"{source.name}/" for source in self.archive.sources if source.problem and not source.files
        )
        return sorted(name for name in missing if not name.startswith(unreadable))

    def mended(self, entries: Mapping[str, Entry]) -> list[str]:
        """Return the ZIPs that failed as a whole and now open, so that their files stand in their place."""
        failed = {name for name, entry in entries.items() if entry.failed}
        failed -= {source.name for source in self.archive.sources}
        if not failed:
            return []
        holders = {
            str(each) for source in self.archive.sources for each in PurePosixPath(source.name).parents
        }
        return sorted(failed & holders)

    @property
    def prunes(self) -> bool:
        return self.switches.prune and not self.archive.listing_errors


def make_plan(
    archive_url: str,
    results_url: str,
    given: Mapping[str, Any],
    stage_options: Mapping[str, Any],
    switches: Switches,
) -> Plan:
    """Check a call against what the results remember. In `given` and `stage_options`, None is for one left out."""
    if switches.timeout_s <= 0:
        raise UsageError(f"--timeout must be above 0; got {switches.timeout_s}")
    if f"{archive_url}/".startswith(f"{results_url}/"):
        raise UsageError(
            "The results need a folder of their own, which may be inside the archive but not round it"
        )
    require_writable(results_url, "results")
    results = Results(results_url)
    remembered = results.settings()
    if remembered and not switches.erase_decisions:
        upkeep.require_whole(results, remembered)
    zips = ZipIndex(results.path("zips.parquet"))
    exclude = given["exclude"] if given["exclude"] is not None else remembered and remembered.exclude
    archive = discover(archive_url, upgrade.stated(results, remembered), exclude=exclude or (), zips=zips)
    if switches.prune and not archive.is_whole:
        raise UsageError(
            "--prune needs the archive's folder: a manifest or a single scan only adds and updates"
        )
    patients.require_match(given["case_pattern"], [source.name for source in archive.sources])

    before = remembered or Settings(archive=archive.root)
    changes = {
        **_without_none(given),
        "options": before.options | _without_none(stage_options),
        "archive": archive.root,
        "format_version": FORMAT_VERSION,
    }
    settings = models.with_digests(before.model_copy(update=changes))
    if remembered and not switches.redo:
        _refuse_changes(results, remembered, settings)
    return Plan(archive, results, settings, remembered, switches, zips)


def _without_none(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _refuse_changes(results: Results, before: Settings, now: Settings) -> None:
    compared = [(label, getattr(before, name), getattr(now, name)) for name, label in _NEED_REDO.items()]
    for stage in stages():
        for name, value in now.options_of(stage).items():
            if name != stage.model_option:
                compared.append((f"--{name.replace('_', '-')}", before.options_of(stage)[name], value))
            elif stage.name in before.digests:  # a model is the same wherever it is kept
                compared.append(
                    (f"the {name.replace('_', ' ')}", before.digests[stage.name], now.digests[stage.name])
                )
    if changes := [f"{label} (was {was}, now {value})" for label, was, value in compared if was != value]:
        raise UsageError(
            f"This would change {' and '.join(changes)} for {results.url}. "
            "Add --redo to replace the answers that it affects, or choose another results folder"
        )
