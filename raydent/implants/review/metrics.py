"""Evaluate published implant results against labels. `docs/implant-evaluation.md` explains each figure."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raydent.implants.review.average_precision import RECALL_LEVELS, average_precision, precision_curve
from raydent.implants.review.scoring import Columns, Measurements, score_scan
from raydent.implants.volume import Axis

_IS_DONE_CBCT = (pc.field("kind") == "cbct") & (pc.field("status") == "done")
_VECTORS = {
    "point": ("x", "y", "z"),
    "direction": ("dx", "dy", "dz"),
    "normal": ("nx", "ny", "nz"),
    "size": ("width_mm", "height_mm"),
}


def evaluate_implants(tables: dict[str, pa.Table], labels: dict[str, list[Axis]]) -> dict[str, Any]:
    """Compute named figures, ready for JSON, from the tables `scans`, `implants`, `slices` and `crown_slices`.

    Only scans that are both labelled and done are scored. Shares run from 0 to 1, and a figure with
    nothing to be measured on is None.
    """
    done = set(tables["scans"].filter(_IS_DONE_CBCT)["scan"].to_pylist())
    crown_slices = _ByScan(tables["crown_slices"], "slice bite point normal")
    points = _ByScan(tables["slices"].filter(pc.field("source") == "predicted"), "slice score point")
    regions = _ByScan(_regions(tables["crown_slices"]), "slice score point size")
    sites = _ByScan(tables["implants"], "jaw score point direction")
    scored = sorted(done & labels.keys() & crown_slices.rows_of.keys())
    measured = Measurements()
    for scan in scored:
        score_scan(measured, labels[scan], crown_slices[scan], points[scan], regions[scan], sites[scan])

    unanswered = sorted(labels.keys() - scored)
    figures = {
        "scans": len(scored),
        "scans_without_result": len(unanswered),
        "sites_without_result": sum(len(labels[scan]) for scan in unanswered),
        "scans_without_labels": len(done - labels.keys()),
        **_slice_figures(measured),
        **_site_figures(measured, len(scored)),
    }
    return {
        **{name: None if math.isnan(value) else value for name, value in figures.items()},
        "pr_curve": _pr_curve(measured),
        "unanswered_scans": unanswered,
    }


class _ByScan:
    """Some columns of a table as arrays, from which one scan's rows are taken in constant time."""

    def __init__(self, table: pa.Table, names: str) -> None:
        self.columns = {name: _column(table, name) for name in names.split()}
        numbered = pa.table({"scan": table["scan"], "row": np.arange(len(table))})
        groups = numbered.group_by("scan", use_threads=False).aggregate([("row", "list")])
        self.rows_of = dict(zip(groups["scan"].to_pylist(), groups["row_list"].to_numpy(), strict=True))

    def __getitem__(self, scan: str) -> Columns:
        rows = self.rows_of.get(scan, slice(0))
        return {name: column[rows] for name, column in self.columns.items()}


def _column(table: pa.Table, name: str) -> np.ndarray:
    if name in _VECTORS:
        return np.column_stack([table[part].to_numpy() for part in _VECTORS[name]])
    return table[name].to_numpy()


def _regions(crown_slices: pa.Table) -> pa.Table:
    """Make a table with one row for each of IRD's boxes."""
    regions = crown_slices["regions"].combine_chunks()
    owners = crown_slices.select(["scan", "slice"]).take(pc.list_parent_indices(regions))
    boxes = pa.RecordBatch.from_struct_array(pc.list_flatten(regions))
    return pa.table([*owners.columns, *boxes.columns], names=[*owners.column_names, *boxes.column_names])


def _slice_figures(measured: Measurements) -> dict[str, float]:
    scores = measured["score"]
    labelled = measured.targets
    hits = float(measured["hit75"].sum())
    boxes = measured["region_score"]
    return {
        "labelled_points": labelled,
        "predicted_points": len(scores),
        "ap75": average_precision(scores, measured["hit75"], labelled=labelled),
        "ap50": average_precision(scores, measured["hit50"], labelled=labelled),
        "precision": _share(hits, len(scores)),
        "recall": _share(hits, labelled),
        "f1": _share(2 * hits, len(scores) + labelled),
        # With IRD switched off there is nothing to grade, which is not the same as a grade of 0.
        "ird_ap50": average_precision(boxes, measured["region_hit"], labelled=labelled if len(boxes) else 0),
        "within_1mm": _share(float(measured["within_tolerance"].sum()), labelled),
        **_summary(measured, "error_mm"),
    }


def _site_figures(measured: Measurements, scans: int) -> dict[str, float]:
    found = len(measured["site_error_mm"])
    false_sites = len(measured["site_score"]) - found
    return {
        "sites_labelled": measured.sites,
        "sites_found": found,
        "sites_missed": measured.sites - found,
        "sites_without_slices": measured.sites_without_slices,
        "false_sites": false_sites,
        "false_sites_per_scan": _share(false_sites, scans),
        **_summary(measured, "site_error_mm"),
        "axes_compared": len(measured["axis_angle_deg"]),
        **_summary(measured, "axis_angle_deg"),
        **_summary(measured, "root_error_mm"),
    }


def _pr_curve(measured: Measurements) -> list[dict[str, float]]:
    if not measured.targets:
        return []
    at75 = precision_curve(measured["score"], measured["hit75"], labelled=measured.targets)
    at50 = precision_curve(measured["score"], measured["hit50"], labelled=measured.targets)
    return [
        {"recall": recall, "precision75": strict, "precision50": loose}
        for recall, strict, loose in np.column_stack([RECALL_LEVELS.round(2), at75, at50]).tolist()
    ]


def _summary(measured: Measurements, name: str) -> dict[str, float]:
    values = measured[name] if len(measured[name]) else np.array([np.nan])
    return {
        f"mean_{name}": float(values.mean()),
        f"median_{name}": float(np.median(values)),
        f"p95_{name}": float(np.quantile(values, 0.95)),
    }


def _share(count: float, total: int) -> float:
    return count / total if total else math.nan
