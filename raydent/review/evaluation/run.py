"""`raydent evaluate`: the models' own answers against labels, with the patients that they learned from kept apart."""

from collections.abc import Collection
from functools import cache

import pyarrow as pa

from raydent.archive import fingerprint, patients, storage
from raydent.archive.tables import clean_path
from raydent.errors import UsageError
from raydent.results import format_1
from raydent.results.folder import Results, reporting_damage
from raydent.results.journal import Journal, rows_of
from raydent.review.evaluation.figures import TRAINED_ON, Evaluation
from raydent.review.label_files import labelled_stages
from raydent.review.labels import Labels, read_labels
from raydent.review.text import named_counts
from raydent.scans.chain import digest_in
from raydent.stages.labelling import Comparison, Convention, Labelling
from raydent.stages.modality import Row
from raydent.stages.stage import Stage


def evaluate(url: str, labels_url: str, convention: Convention) -> Evaluation:
    """Compare results with labels. Decisions play no part: the journal has what the models answered."""
    results = Results(url)
    labels = read_labels(labels_url, convention, or_proposals=True, scans=_scan_names(results))
    if labels.in_archive:
        raise UsageError(
            f"`{labels_url}` can be LABELS for `prepare` only; `evaluate` needs a table or a folder"
        )
    results.required_settings()
    journal = Journal(results)
    entries = journal.entries()
    published = results.table("scans", ["scan", "case"]).to_pydict()
    cases = dict(zip(published["scan"], published["case"], strict=True))
    scans = {
        clean_path(row["scan"]): row | {"case": cases.get(row["scan"])}
        for row in journal.current(entries, ["fingerprint", "models"]).to_pylist()
    }
    _require_overlap(labels, scans, url)

    evaluation = Evaluation(labels_are_proposals=labels.are_proposals, left_out=dict(labels.left_out))
    stale = {
        name for name in labels.scans & scans.keys() if labels.is_stale(name, scans[name]["fingerprint"])
    }
    if stale:
        evaluation["left_out"]["scans that changed after their labels were exported"] = sorted(stale)
    case_of = (
        {name: row["case"] or name for name, row in scans.items()}
        | labels.exported_cases
        | labels.stated_cases
    )
    for stage, labelling in labelled_stages():
        own = {scan: each for scan, each in labels.by_stage[stage.name].items() if scan not in stale}
        evaluation[labelling.name] = evaluation[labelling.name + TRAINED_ON] = None
        if not own:
            continue
        records = _with_clean_names(journal.current(entries, ["kind", "status", *stage.tables]))
        tables = {"scans": records, **{name: rows_of(records, name) for name in stage.tables}}
        trained_on = _trained_on(results, stage, labelling, scans, case_of)
        for suffix, group in (("", own.keys() - trained_on), (TRAINED_ON, own.keys() & trained_on)):
            if group:
                comparison = Comparison(url, tables, {scan: own[scan] for scan in sorted(group)}, case_of)
                evaluation[labelling.name + suffix], left_out = labelling.evaluate(comparison)
                for cause, names in left_out.items():
                    evaluation["left_out"].setdefault(cause, []).extend(names)
    return evaluation


def _scan_names(results: Results) -> Collection[str]:
    return results.table("scans", ["scan"])["scan"].to_pylist() if results.exists() else []


def _require_overlap(labels: Labels, scans: Collection[str], url: str) -> None:
    if not labels.scans:
        raise UsageError("\n".join(["No label could be used:", *named_counts(labels.left_out)]))
    if labels.scans.isdisjoint(scans):
        examples = f"they name {min(labels.scans)!r}, and it holds {next(iter(scans), None)!r}"
        raise UsageError(f"No label belongs to a scan in {url}: {examples}")


def _trained_on(
    results: Results, stage: Stage, labelling: Labelling, scans: dict[str, Row], case_of: dict[str, str]
) -> set[str]:
    """Return the scans of every patient whom the model that answered them knows, by content or by name."""

    @cache
    def known_to(models: str | None) -> tuple[set[str], set[str]]:
        if models is None:
            return _patients_in_format_1(results, labelling.name), set()
        digest = digest_in(models, stage)
        stored = results.trained_on(digest) if digest else {"patients": [], "fingerprints": []}
        return set(stored["patients"]), set(stored["fingerprints"])

    seen = set()
    for name, row in scans.items():
        known_patients, known_contents = known_to(row["models"])
        # A patient may go by one name in the labels and by another in the archive.
        names = {case_of[name], row["case"] or name}
        content = fingerprint.content_part(row["fingerprint"] or "")
        if content in known_contents or not known_patients.isdisjoint(map(patients.digest, names)):
            seen |= names
    return {name for name, row in scans.items() if case_of[name] in seen or row["case"] in seen}


def _patients_in_format_1(results: Results, name: str) -> set[str]:
    url = results.path(format_1.TRAINED_ON)
    if not storage.is_file(url):
        return set()
    with reporting_damage(url, "run `raydent annotate` again, which no longer needs it"):
        return set(storage.read_json(url).get(name, ()))


def _with_clean_names(table: pa.Table) -> pa.Table:
    clean = pa.array(map(clean_path, table["scan"].to_pylist()), pa.string())
    return table.set_column(table.column_names.index("scan"), "scan", clean)
