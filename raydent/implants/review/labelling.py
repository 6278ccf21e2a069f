"""Implant labels as `prepare` and `evaluate` use them."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from raydent.archive.sources import Source
from raydent.archive.tables import Table
from raydent.implants.modality import CBCT, VOLUME
from raydent.implants.review.labels import SITE_WITHIN_MM, read_implant_labels
from raydent.implants.review.metrics import evaluate_implants
from raydent.implants.slices.crown_slices import CrownSlices, crown_slices
from raydent.implants.training import dataset_rows
from raydent.implants.volume import Axis, CbctScan
from raydent.stages.labelling import Comparison, Convention, Labelling, LeftOut, Samples


class _Preprocessed(NamedTuple):
    slices: CrownSlices
    mask_axes: list[Axis] | None


class SiteLabelling(Labelling):
    name = "implants"
    title = "Implant sites"
    expects = "implant sites (site x y z)"
    word = "masks"
    takes = VOLUME
    samples = "slices"
    schema = dataset_rows.SCHEMA

    def holds(self, table: Table) -> bool:
        return table.has("site")

    def read(self, table: Table, convention: Convention) -> tuple[dict[str, Any], LeftOut]:
        return read_implant_labels(table), {}

    def may_hold_labels(self, source: Source) -> bool:
        return source.format in CBCT.formats and source.labels is not None

    def preprocessor(self, *, labels_in_archive: bool) -> Callable[[Any], Any]:
        return partial(_preprocess, with_mask=labels_in_archive)

    def to_samples(
        self, scan: str, preprocessed: _Preprocessed, labels: list[Axis] | None, *, accept_labels: bool
    ) -> Samples:
        slices = preprocessed.slices
        axes = (preprocessed.mask_axes or []) if labels is None else labels
        middle = slices.to_patient(len(slices.images) // 2, slices.arch_centre_px)
        if not accept_labels and any(np.linalg.norm(axis.point - middle) > SITE_WITHIN_MM for axis in axes):
            return Samples(
                left_out={"scans with a site far from the arch (points must be LPS millimetres)": [scan]}
            )
        return Samples(dataset_rows.training_rows(slices, axes))

    def evaluate(self, comparison: Comparison) -> tuple[dict[str, Any] | None, LeftOut]:
        done = comparison.tables["scans"].filter(pc.field("status") == "done")["scan"].to_pylist()
        absent = sorted(comparison.labels.keys() - set(done))
        figures = evaluate_implants(dict(comparison.tables), dict(comparison.labels))
        return figures, {"labelled CBCT scans with no result": absent} if absent else {}


def _preprocess(scan: CbctScan, *, with_mask: bool) -> _Preprocessed:
    from raydent.implants.reading import read_volume_file
    from raydent.implants.review.masks import axes_from_mask

    axes = None
    if with_mask and scan.mask:
        axes = axes_from_mask(read_volume_file(scan.mask, spacing_mm=scan.spacing_mm))
    return _Preprocessed(crown_slices(scan.volume), axes)
