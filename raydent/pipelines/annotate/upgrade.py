"""Upgrade a results folder in format 1. Its scans are then read once more, since it lacks their full fingerprints."""

from raydent.archive import storage
from raydent.archive.manifest import Stated
from raydent.archive.options import ReadOptions
from raydent.archive.patients import Patients
from raydent.results import format_1
from raydent.results.folder import Results
from raydent.results.journal import Journal
from raydent.results.settings import Settings
from raydent.review.decisions.format_1 import log_corrections
from raydent.review.decisions.log import DecisionLog


def stated(results: Results, remembered: Settings | None) -> dict[str, Stated]:
    """Return what manifests have said of each source. Format 1 shows that only in how each scan was read."""
    if remembered is None or remembered.format_version > 1:
        return results.stated()
    journal, patterns = Journal(results), Patients((), {}, remembered.case_pattern)
    found = {}
    for record in journal.current(journal.entries(), ["case", "opening"]).to_pylist():
        if not (opening := record["opening"]):
            continue
        unit, spacing_mm = opening["unit"] or "mm", opening["spacing_mm"] and tuple(opening["spacing_mm"])
        options = ReadOptions(
            unit=None if unit == remembered.unit else unit,
            spacing_mm=None if spacing_mm == remembered.spacing_mm else spacing_mm,
        )
        labels = opening["labels"]
        is_beside = (
            labels and labels.rpartition(".")[0].casefold() == record["source"].rpartition(".")[0].casefold()
        )
        # A case may also have come from the pattern, or from the label file.
        is_stated_case = not labels and record["case"] != patterns.by_pattern(record["scan"])
        found[record["source"]] = Stated(
            record["case"] if is_stated_case else None, None if is_beside else labels, options
        )
    return {name: each for name, each in found.items() if each != Stated()}


def write(results: Results, settings: Settings, log: DecisionLog) -> None:
    """Store today's settings, after any corrections have reached the log. A kill at any point loses nothing."""
    before = results.settings()
    if before and before.format_version == 1:
        log_corrections(results, log)
    results.remember(settings.model_copy(update={"decision_files": log.names}))
    storage.remove(results.path(format_1.CORRECTIONS))
