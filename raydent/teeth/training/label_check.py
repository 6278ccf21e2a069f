"""Catch labels in another convention before they are trained on.

The labels are compared with the starter model's poses. Those need not be precise: a wrong convention is off by
a right angle or more, on most teeth of a number, and clinics' own habits differ by far less.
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

_WRONG_AXES_DEG = 55.0  # well over any habit, and well under a right angle
_FEWEST_IN_A_GROUP = 3  # so that one bad tooth cannot set a median
_TEETH_COMPARED = 400  # about a dozen of each number
_OR_ACCEPT = "If the labels are right as they are, pass --accept-labels"


def check_labels(origin_gaps_mm: dict[int | None, list[float]], shards: Iterable[pa.Table]) -> None:
    """Raise `UsageError` if the labels' origins or axes seem to follow another convention.

    Args:
        origin_gaps_mm: By FDI number, the distances from labelled origins to their crowns' centres.
        shards: Tables of dataset rows. Only the first few hundred teeth are read.
    """
    if far := _medians_over(origin_gaps_mm, ORIGIN_WITHIN_MM):
        raise UsageError(
            f"The labels' origins are far from their crowns: {_listed(far, ' mm')}. Poses must take the tooth to "
            f"the scan, in millimetres; for the reverse pass --pose-direction scan-to-tooth. {_OR_ACCEPT}"
        )
    if turned := _medians_over(_disagreements_deg(shards), _WRONG_AXES_DEG):
        raise UsageError(
            f"The labels' axes do not fit their crowns: {_listed(turned, '°')}. z must run from root to crown and y "
            "towards the cheek, on both sides of the mouth; name the labels' own axes with --axes, by quadrant "
            f"if they differ between left and right. {_OR_ACCEPT}"
        )


def _disagreements_deg(shards: Iterable[pa.Table]) -> dict[int | None, list[float]]:
    """Return, by FDI number, the angles between the labels and the starter model's poses."""
    estimator = PoseModel(folder.locate(folder.STARTER, network="tpnet")).estimator
    by_number: dict[int | None, list[float]] = defaultdict(list)
    points = dataset_rows.pool_size(estimator.job.model.points)
    for shard in shards:
        for _, crowns in dataset_rows.by_scan(shard[:_TEETH_COMPARED], points=points):
            estimates = estimator(crowns.points, crowns.centres, crowns.fdis)
            for fdi, angle in zip(crowns.fdis, angle_deg(estimates.rotations, crowns.rotations), strict=True):
                by_number[fdi].append(angle)
        if sum(map(len, by_number.values())) >= _TEETH_COMPARED:
            break
    return by_number


def _medians_over(by_number: dict[int | None, list[float]], limit: float) -> dict[str, float]:
    """Return the medians that are over the limit, for each tooth number. Rare numbers are pooled by quadrant."""
    groups: dict[str, list[float]] = defaultdict(list)
    for fdi, values in by_number.items():
        if fdi is None:
            groups["teeth with no number"] += values
        elif len(values) >= _FEWEST_IN_A_GROUP:
            groups[f"tooth {fdi}"] += values
        else:
            groups[f"quadrant {fdi // 10}"] += values
    medians = {
        name: float(np.median(values)) for name, values in groups.items() if len(values) >= _FEWEST_IN_A_GROUP
    }
    return {name: median for name, median in sorted(medians.items()) if median > limit}


def _listed(medians: dict[str, float], unit: str) -> str:
    return "typically " + ", ".join(f"{median:.0f}{unit} for {name}" for name, median in medians.items())
