"""`raydent evaluate`: results against labels, with the patients that a model learned from kept apart."""

from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.spatial.transform import Rotation

from raydent.archive import patients
from raydent.archive.tables import clean_path
from raydent.errors import UsageError
from raydent.implants.evaluation import evaluate_implants
from raydent.results.folder import Results
from raydent.review.labels import Labels
from raydent.review.text import columns, named_counts
from raydent.teeth.labels import match
from raydent.teeth.metrics import pose_metrics

_TITLES = {
    "teeth": "Tooth poses",
    "teeth_trained_on": "Tooth poses of patients that the model was trained on (no measure of its accuracy)",
    "implants": "Implant sites",
    "implants_trained_on": "Implant sites of patients that the model was trained on (no measure of its accuracy)",
}


class Evaluation(dict[str, Any]):
    """The figures, as JSON has them; printed, they are tables. `docs/evaluation.md` explains each."""

    def __str__(self) -> str:
        lines = []
        for name, title in _TITLES.items():
            if figures := self.get(name):
                lines += [
                    title,
                    *columns([item for item in figures.items() if not isinstance(item[1], list | dict)]),
                    "",
                ]
                lines += _pose_tables(figures) if name.startswith("teeth") else []
        left_out = named_counts(self["left_out"])
        return "\n".join([*lines, *(["Not counted above:", *left_out] if left_out else [])]).rstrip()


def evaluate(url: str, labels: Labels) -> Evaluation:
    if labels.from_masks:
        raise UsageError("Masks can be labels for `prepare` only; `evaluate` needs a table")
    results = Results(url)
    scans = results.table("scans", ["scan", "case"]).to_pydict()
    cases = {clean_path(scan): case or scan for scan, case in zip(*scans.values(), strict=True)}
    if labels.scans.isdisjoint(cases):
        examples = f"they name {min(labels.scans)!r}, and it holds {next(iter(cases), None)!r}"
        raise UsageError(f"No label belongs to a scan in {url}: {examples}")
    # A patient may go by one name in the labels and by another in the archive.
    names = {scan: {cases.get(scan, scan), labels.cases.get(scan, "")} for scan in labels.scans}
    cases |= labels.cases
    learned_from = results.patients_learned_from()

    def groups(kind: str, scans: set[str]) -> dict[str, set[str]]:
        seen = {
            cases.get(scan)
            for scan in scans
            if any(patients.digest(name) in learned_from[kind] for name in names[scan])
        }
        trained_on = {scan for scan in scans if scan in cases and cases[scan] in seen}
        return {kind: scans - trained_on, f"{kind}_trained_on": trained_on}

    evaluation = Evaluation(dict.fromkeys(_TITLES), left_out=dict(labels.left_out))
    if labels.teeth:
        _add_teeth(evaluation, results.table("teeth"), labels, cases, groups("teeth", set(labels.teeth)))
    if labels.implants:
        tables = {
            name: _with_clean_names(results.table(name))
            for name in ("scans", "implants", "slices", "crown_slices")
        }
        for name, own in groups("implants", set(labels.implants)).items():
            evaluation[name] = (
                evaluate_implants(tables, {scan: labels.implants[scan] for scan in sorted(own)})
                if own
                else None
            )
        done = set(tables["scans"].filter(pc.field("status") == "done")["scan"].to_pylist())
        if absent := sorted(labels.implants.keys() - done):
            evaluation["left_out"]["labelled CBCT scans with no result"] = absent
    return evaluation


def _with_clean_names(table: pa.Table) -> pa.Table:
    encoded = table["scan"].combine_chunks().dictionary_encode()
    clean = pa.array(map(clean_path, encoded.dictionary.to_pylist()), pa.string())
    return table.set_column(table.column_names.index("scan"), "scan", clean.take(encoded.indices))


def _add_teeth(
    evaluation: Evaluation,
    teeth: pa.Table,
    labels: Labels,
    cases: dict[str, str],
    groups: dict[str, set[str]],
) -> None:
    rows_of = defaultdict(list)
    for row, scan in enumerate(_with_clean_names(teeth)["scan"].to_pylist()):
        rows_of[scan].append(row)
    numbers = list(zip(teeth["fdi"].to_pylist(), teeth["label"].cast(pa.int64()).to_pylist(), strict=True))
    values = np.stack([teeth[name].to_numpy() for name in ("qw", "qx", "qy", "qz", "x", "y", "z")], 1)
    poses = np.tile(np.eye(4), (len(teeth), 1, 1))
    poses[:, :3, :3], poses[:, :3, 3] = (
        Rotation.from_quat(values[:, :4], scalar_first=True).as_matrix(),
        values[:, 4:],
    )

    unanswered: list[str] = []
    for name, scans in groups.items():
        pairs, before = [], len(unanswered)
        for scan in sorted(scans):
            own = rows_of.get(scan, [])
            for label, index in zip(
                labels.teeth[scan], match(labels.teeth[scan], [numbers[row] for row in own]), strict=True
            ):
                if index is None:
                    unanswered.append(f"{scan}, {label}")
                else:
                    pairs.append(
                        (
                            own[index],
                            label.tooth_to_scan,
                            label.fdi or numbers[own[index]][0] or 0,
                            cases[scan],
                        )
                    )
        if pairs:
            rows, labelled, fdis, owners = map(np.array, zip(*pairs, strict=True))
            figures = pose_metrics(poses[rows], labelled, fdis=fdis, cases=owners)
            evaluation[name] = {"teeth_with_no_result": len(unanswered) - before, **figures}
    if unanswered:
        evaluation["left_out"]["labelled teeth with no result"] = unanswered


def _pose_tables(figures: dict[str, Any]) -> list[str]:
    teeth = [
        (f"{row['deg']}°", *(f"{row[name]:.1%}" for name in ("geodesic", "euler_max", "euler_mean")))
        for row in figures["teeth_within"]
    ]
    people = [(f"{row['deg']}°", f"{row['euler_mean']:.1%}") for row in figures["patients_within"]]
    numbers = [
        (
            row["fdi"],
            row["teeth"],
            f"{row['geodesic_deg']:.2f}",
            *map("{:.2f} ({:.2f})".format, row["euler_deg"], row["euler_deviation_deg"]),
            row["origin_l2_mm"],
        )
        for row in figures["by_fdi"]
    ]
    return [
        *columns([("Teeth within", "geodesic", "largest Euler", "mean Euler"), *teeth]),
        "",
        *columns([("Patients within", "mean Euler"), *people]),
        "",
        *columns([("FDI", "teeth", "geodesic °", "x ° (sd)", "y ° (sd)", "z ° (sd)", "origin mm"), *numbers]),
        "",
    ]
