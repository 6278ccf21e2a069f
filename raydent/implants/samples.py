"""Crown slices as rows of a training set."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from raydent.implants.slices import CrownSlices
from raydent.implants.volume import Axis

SCHEMA = pa.schema(
    [
        ("image", pa.large_binary()),
        ("width_px", pa.int32()),
        ("arch_centre_px", pa.list_(pa.float32())),
        # Column and row of each site in turn.
        ("sites_px", pa.list_(pa.float32())),
    ]
)

# An axis flatter than this is no implant's, and would cross the slices far from its point.
_LEAST_STEEPNESS = 0.3
# In a tilted head a jaw's slice may pass over one of its gaps, which then does not show.
_SHOWS_FROM_MM = 0.5
# A point this far clear of the only jaw found belongs to the other one.
_BEYOND_JAW_MM = 3.0


@dataclass(frozen=True)
class Sample:
    image: np.ndarray
    arch_centre_px: np.ndarray
    sites_px: np.ndarray
    """(site, 2)"""


def training_rows(slices: CrownSlices, axes: list[Axis]) -> list[dict[str, Any]]:
    """One row a slice. No axes means that the scan was checked and has no site."""
    return [
        {
            "image": image.tobytes(),
            "width_px": image.shape[1],
            "arch_centre_px": slices.arch_centre_px.tolist(),
            "sites_px": [float(value) for axis in axes for value in _target_px(slices, index, axis)],
        }
        for index, image in enumerate(slices.images)
    ]


def read_samples(rows: pa.Table) -> list[Sample]:
    return [
        Sample(
            np.frombuffer(row["image"], np.uint8).reshape(-1, row["width_px"]),
            np.array(row["arch_centre_px"]),
            np.reshape(row["sites_px"], (-1, 2)),
        )
        for row in rows.select(SCHEMA.names).to_pylist()
    ]


def _target_px(slices: CrownSlices, image: int, axis: Axis) -> list[float]:
    """Where an axis crosses a slice, or nothing if the slice is not among its own jaw's crowns there."""
    direction = axis.direction
    if direction is None or abs(direction @ slices.normal) < _LEAST_STEEPNESS:
        direction = slices.normal
    crossing_px = slices.crossing_px(image, axis.point, direction)
    if slices.bite is not None:
        jaw = slices.bite.jaw_at(axis.point)
        deep_enough = slices.bite.depth_mm(slices.to_patient(image, crossing_px), jaw) >= _SHOWS_FROM_MM
        if not deep_enough or slices.bite.depth_mm(axis.point, jaw) < -_BEYOND_JAW_MM:
            return []
    return crossing_px.tolist()
