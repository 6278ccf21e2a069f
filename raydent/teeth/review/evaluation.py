"""Compare the model's poses with labelled ones, and print the figures."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from raydent.review.text import columns
from raydent.stages.labelling import Comparison, LeftOut
from raydent.teeth.poses.frames import angle_deg
from raydent.teeth.poses.rows import POSE_COLUMNS, to_matrices
from raydent.teeth.review.labels import match
from raydent.teeth.review.metrics import pose_metrics
from raydent.teeth.review.trust import trust_figures

_SUSPECTS_PRINTED = 10


class _Pair(NamedTuple):
    row: int
    """Of the model's answer."""
    tooth_to_scan: np.ndarray
    fdi: int
    case: str
    name: str


def evaluate_poses(comparison: Comparison) -> tuple[dict[str, Any] | None, LeftOut]:
    """Return the figures of `docs/labels.md`, and the labelled teeth that have no answer."""
    teeth = comparison.tables["teeth"]
    pairs, unanswered = _pairs(teeth, comparison)
    left_out = {"labelled teeth with no result": unanswered} if unanswered else {}
    if not pairs:
        return None, left_out
    rows, labelled, fdis, cases, names = map(np.array, zip(*pairs, strict=True))
    poses = to_matrices(np.stack([teeth[name].to_numpy()[rows] for name in POSE_COLUMNS], 1))
    figures = {
        "teeth_with_no_result": len(unanswered),
        **pose_metrics(poses, labelled, fdis=fdis, cases=cases),
    }
    expected_deg = teeth["expected_error_deg"].to_numpy()[rows]
    if np.isfinite(expected_deg).all():
        figures |= trust_figures(
            angle_deg(poses[:, :3, :3], labelled[:, :3, :3]), expected_deg, names.tolist()
        )
    return figures, left_out


def _pairs(teeth: pa.Table, comparison: Comparison) -> tuple[list[_Pair], list[str]]:
    rows_of = defaultdict(list)
    for row, scan in enumerate(teeth["scan"].to_pylist()):
        rows_of[scan].append(row)
    numbers = list(zip(teeth["fdi"].to_pylist(), teeth["label"].cast(pa.int64()).to_pylist(), strict=True))
    pairs, unanswered = [], []
    for scan, labels in comparison.labels.items():
        own = rows_of[scan]
        for label, index in zip(labels, match(labels, [numbers[row] for row in own]), strict=True):
            name = f"{scan}, {label}"
            if index is None:
                unanswered.append(name)
            else:
                fdi = label.fdi or numbers[own[index]][0] or 0
                pairs.append(_Pair(own[index], label.tooth_to_scan, fdi, comparison.cases[scan], name))
    return pairs, unanswered


def printed(figures: dict[str, Any]) -> list[str]:
    """Return the paper's tables, and those on how far the expected errors can be trusted, as lines of text."""
    return _pose_tables(figures) + _trust_tables(figures)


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


def _trust_tables(figures: dict[str, Any]) -> list[str]:
    def percent(share: float | None) -> str | None:
        return None if share is None else f"{share:.0%}"

    tables = {
        ("Fifth, surest first", "teeth", "expected °", "real °"): [
            (number, *row.values()) for number, row in enumerate(figures.get("calibration", ()), start=1)
        ],
        ("Least sure reviewed", "mean error left °", "of the worst 5% found", "of the flips found"): [
            (
                percent(row["share"]),
                row["error_left_deg"],
                percent(row["worst_found"]),
                percent(row["flips_found"]),
            )
            for row in figures.get("reviewing", ())
        ],
        ("Labels most likely to be wrong", "off by °", "expected °"): [
            tuple(row.values()) for row in figures.get("suspect_labels", ())[:_SUSPECTS_PRINTED]
        ],
    }
    return [line for header, rows in tables.items() if rows for line in (*columns([header, *rows]), "")]
