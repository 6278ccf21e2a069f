"""`raydent evaluate`: results against labels, with the patients that a model learned from kept apart."""

from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.spatial.transform import Rotation

from raydent.archive import patients
from raydent.archive.tables import clean_path
from raydent.errors import UsageError
from raydent.implants.review.metrics import evaluate_implants
from raydent.results.folder import Results
from raydent.review.evaluation.figures import TITLES, Evaluation
from raydent.review.labels import Labels
from raydent.review.text import named_counts
from raydent.teeth.poses.frames import angle_deg
from raydent.teeth.review.labels import match
from raydent.teeth.review.metrics import pose_metrics
from raydent.teeth.review.trust import trust_figures


def evaluate(url: str, labels: Labels) -> Evaluation:
    if labels.from_masks:
        raise UsageError("Masks can be labels for `prepare` only; `evaluate` needs a table")
    results = Results(url)
    scans = {
        clean_path(row["scan"]): row
        for row in results.table("scans", ["scan", "case", "fingerprint"]).to_pylist()
    }
    cases = {name: row["case"] or row["scan"] for name, row in scans.items()}
    if not labels.scans:
        raise UsageError("\n".join(["No label could be used:", *named_counts(labels.left_out)]))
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

    evaluation = Evaluation(
        dict.fromkeys(TITLES), labels_are_proposals=labels.are_proposals, left_out=dict(labels.left_out)
    )
    stale = {
        name for name in labels.scans & scans.keys() if labels.is_stale(name, scans[name]["fingerprint"])
    }
    if stale:
        evaluation["left_out"]["scans that changed after their labels were exported"] = sorted(stale)
    if labels.teeth:
        _add_teeth(
            evaluation, results.table("teeth"), labels, cases, groups("teeth", labels.teeth.keys() - stale)
        )
    if labels.implants:
        tables = {
            name: _with_clean_names(results.table(name))
            for name in ("scans", "implants", "slices", "crown_slices")
        }
        reviewed = (
            set(tables["implants"].filter(pc.field("reviewed"))["scan"].to_pylist()) & labels.implants.keys()
        )
        if reviewed:
            evaluation["left_out"]["CBCT scans whose result is a correction, and not the model's"] = sorted(
                reviewed
            )
        for name, own in groups("implants", labels.implants.keys() - stale - reviewed).items():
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

    expected_deg, is_reviewed = teeth["expected_error_deg"].to_numpy(), teeth["reviewed"].to_pylist()
    unanswered: list[str] = []
    reviewed: list[str] = []
    for name, scans in groups.items():
        pairs, before = [], len(unanswered)
        for scan in sorted(scans):
            own = rows_of.get(scan, [])
            for label, index in zip(
                labels.teeth[scan], match(labels.teeth[scan], [numbers[row] for row in own]), strict=True
            ):
                if index is None:
                    unanswered.append(f"{scan}, {label}")
                elif is_reviewed[own[index]]:
                    reviewed.append(f"{scan}, {label}")
                else:
                    pairs.append(
                        (
                            own[index],
                            label.tooth_to_scan,
                            label.fdi or numbers[own[index]][0] or 0,
                            cases[scan],
                            f"{scan}, {label}",
                        )
                    )
        if pairs:
            rows, labelled, fdis, owners, names = map(np.array, zip(*pairs, strict=True))
            figures = pose_metrics(poses[rows], labelled, fdis=fdis, cases=owners)
            if np.isfinite(expected_deg[rows]).all():
                errors_deg = angle_deg(poses[rows, :3, :3], labelled[:, :3, :3])
                figures |= trust_figures(errors_deg, expected_deg[rows], names.tolist())
            evaluation[name] = {"teeth_with_no_result": len(unanswered) - before, **figures}
    if unanswered:
        evaluation["left_out"]["labelled teeth with no result"] = unanswered
    if reviewed:
        evaluation["left_out"]["teeth whose result is a correction, and not the model's"] = reviewed
