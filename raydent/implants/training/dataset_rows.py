"""Store crown slices as rows of a training set, and read them back."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from raydent.implants.slices.crown_slices import CrownSlices
from raydent.implants.training.targets import CrownPlanes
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


@dataclass(frozen=True)
class Sample:
    """One 8-bit crown slice. Points are (column, row) in its pixels."""

    image: np.ndarray
    arch_centre_px: np.ndarray
    sites_px: np.ndarray
    """(site, 2)"""


def training_rows(slices: CrownSlices, axes: list[Axis]) -> list[dict[str, Any]]:
    """Make one row of `SCHEMA` for each slice. An axis is a target in its own jaw only.

    An empty list of axes means that the scan has no site.
    """
    planes = CrownPlanes(slices.origins, slices.normal, slices.bite)
    sites_px: list[list[float]] = [[] for _ in slices.images]
    for axis in axes:
        for index, point in zip(*planes.targets(axis), strict=True):
            sites_px[index] += slices.to_pixels(index, point).tolist()
    return [
        {
            "image": image.tobytes(),
            "width_px": image.shape[1],
            "arch_centre_px": slices.arch_centre_px.tolist(),
            "sites_px": sites,
        }
        for image, sites in zip(slices.images, sites_px, strict=True)
    ]


def read_samples(rows: pa.Table) -> list[Sample]:
    """Turn rows of `SCHEMA` back into images and points."""
    return [
        Sample(
            np.frombuffer(row["image"], np.uint8).reshape(-1, row["width_px"]),
            np.array(row["arch_centre_px"]),
            np.reshape(row["sites_px"], (-1, 2)),
        )
        for row in rows.select(SCHEMA.names).to_pylist()
    ]
