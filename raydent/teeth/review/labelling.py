"""Pose labels as `prepare` and `evaluate` use them."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from raydent.archive.tables import Table
from raydent.stages.labelling import Comparison, Convention, Labelling, LeftOut, Samples
from raydent.teeth.crowns.crown import Crown
from raydent.teeth.crowns.cutting import Crowns, cut_crowns
from raydent.teeth.modality import SEGMENTED
from raydent.teeth.review import evaluation
from raydent.teeth.review.labels import ORIGIN_WITHIN_MM, ToothLabel, holds_poses, match, read_pose_labels
from raydent.teeth.training import dataset_rows

# A crown's centre lies about this far down its long axis, and its neighbour's is at least 5 mm from there.
_CENTRE_IN_TOOTH_MM = np.array([0, 0, -3.0, 1])
_CENTRE_WITHIN_MM = 4.0


class PoseLabelling(Labelling):
    name = "teeth"
    title = "Tooth poses"
    expects = "tooth poses (columns qw qx qy qz x y z, or m00 to m23)"
    takes = SEGMENTED
    samples = "teeth"
    schema = dataset_rows.SCHEMA

    def holds(self, table: Table) -> bool:
        return holds_poses(table)

    def read(self, table: Table, convention: Convention) -> tuple[dict[str, Any], LeftOut]:
        labels = read_pose_labels(table, direction=convention.direction, axes=convention.axes)
        return dict(labels.by_scan), dict(labels.left_out)

    def preprocessor(self, *, labels_in_archive: bool) -> Callable[[Any], Any]:
        return partial(cut_crowns, points=dataset_rows.POINTS)

    def to_samples(
        self, scan: str, preprocessed: Crowns, labels: list[ToothLabel], *, accept_labels: bool
    ) -> Samples:
        """Each measurement is a tooth's FDI number, and how far its label's origin is from its crown's centre."""
        samples, crowns = Samples(), preprocessed.crowns
        if preprocessed.is_from_segmenter:
            indices = [_crown_at(label, crowns) for label in labels]
        else:
            indices = match(labels, [(crown.fdi, crown.label) for crown in crowns])
        for label, index in zip(labels, indices, strict=True):
            if index is None:
                samples.left_out["labelled teeth that are not in their scan"].append(f"{scan}, {label}")
                continue
            crown = crowns[index]
            gap_mm = float(np.linalg.norm(label.tooth_to_scan[:3, 3] - crown.centre))
            samples.measurements.append((crown.fdi or label.fdi, gap_mm))
            if gap_mm > ORIGIN_WITHIN_MM and not accept_labels:
                samples.left_out["labels whose origin is far from the tooth"].append(f"{scan}, {label}")
            else:
                row = dataset_rows.training_row(crown, label.tooth_to_scan)
                samples.rows.append(row | {"fdi": label.fdi or crown.fdi})
        return samples

    def check(self, measurements: list[Any], shards: Iterable[pa.Table]) -> None:
        from raydent.teeth.training.label_check import check_labels

        origin_gaps_mm = defaultdict(list)
        for fdi, gap_mm in measurements:
            origin_gaps_mm[fdi].append(gap_mm)
        check_labels(origin_gaps_mm, shards)

    def evaluate(self, comparison: Comparison) -> tuple[dict[str, Any] | None, LeftOut]:
        return evaluation.evaluate_poses(comparison)

    def printed(self, figures: dict[str, Any]) -> list[str]:
        return evaluation.printed(figures)


def _crown_at(label: ToothLabel, crowns: list[Crown]) -> int | None:
    """Find a label's crown by place. By number, a misnumbered tooth would be taught its neighbour's pose."""
    centre = (label.tooth_to_scan @ _CENTRE_IN_TOOTH_MM)[:3]
    gaps_mm = [np.linalg.norm(crown.centre - centre) for crown in crowns]
    return int(np.argmin(gaps_mm)) if min(gaps_mm) < _CENTRE_WITHIN_MM else None
