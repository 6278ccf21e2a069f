"""Catch labels in another convention before they are trained on.

The starter model is the yardstick. It is not needed to be precise: a wrong convention is off by a right
angle or more, on most teeth of a number, and no clinic's own habits come near that.
"""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from raydent.errors import UsageError
from raydent.teeth.poses.frames import angle_deg
from raydent.teeth.poses.model import PoseModel
from raydent.teeth.review.labels import ORIGIN_WITHIN_MM
from raydent.teeth.training import dataset_rows
from raydent.training import folder

_GROSS_DEG = 55.0
_FEWEST_OF_A_NUMBER = 3
_TEETH_COMPARED = 400
_OR_ACCEPT = "If the labels are right as they are, pass --accept-labels"


def check_labels(origin_gaps_mm: dict[int | None, list[float]], shards: Iterable[pa.Table]) -> None:
    if far := _gross(origin_gaps_mm, ORIGIN_WITHIN_MM):
        raise UsageError(
            f"The labels' origins are far from their crowns: {_listed(far, ' mm')}. Poses must take the tooth to "
            f"the scan, in millimetres; for the reverse pass --pose-direction scan-to-tooth. {_OR_ACCEPT}"
        )
    if turned := _gross(_disagreements_deg(shards), _GROSS_DEG):
        raise UsageError(
            f"The labels' axes do not fit their crowns: {_listed(turned, '°')}. z must run from root to crown and y "
            "towards the cheek, on both sides of the mouth; name the labels' own axes with --axes, by quadrant "
            f"if they differ between left and right. {_OR_ACCEPT}"
        )


def _disagreements_deg(shards: Iterable[pa.Table]) -> dict[int | None, list[float]]:
    estimator = PoseModel(folder.locate(folder.STARTER, network="tpnet")).estimator
    by_number: dict[int | None, list[float]] = defaultdict(list)
    for shard in shards:
        for rows, crowns in dataset_rows.by_scan(
            shard[:_TEETH_COMPARED], points=dataset_rows.pool_size(estimator.job.model.points)
        ):
            angles = angle_deg(
                estimator(crowns.points, crowns.centres, crowns.fdis).rotations, crowns.rotations
            )
            for fdi, angle in zip(rows["fdi"].to_pylist(), angles, strict=True):
                by_number[fdi].append(angle)
        if sum(map(len, by_number.values())) >= _TEETH_COMPARED:
            break
    return by_number


def _gross(by_number: dict[int | None, list[float]], limit: float) -> dict[str, float]:
    """The median of each tooth number that is over the limit; quadrants stand in where numbers have too few."""
    groups: dict[str, list[float]] = defaultdict(list)
    for fdi, values in by_number.items():
        if fdi is None:
            groups["teeth with no number"] += values
        else:
            groups[f"tooth {fdi}" if len(values) >= _FEWEST_OF_A_NUMBER else f"quadrant {fdi // 10}"] += (
                values
            )
    medians = {
        name: float(np.median(values))
        for name, values in groups.items()
        if len(values) >= _FEWEST_OF_A_NUMBER
    }
    return {name: median for name, median in sorted(medians.items()) if median > limit}


def _listed(medians: dict[str, float], unit: str) -> str:
    return "typically " + ", ".join(f"{median:.0f}{unit} for {name}" for name, median in medians.items())
