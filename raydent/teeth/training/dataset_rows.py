"""A labelled crown as a row of a dataset."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from raydent.teeth.crowns.crown import Crown

POINTS = 4096
"""Kept for each crown, so that one dataset serves a network of any size."""

SCHEMA = pa.schema(
    [
        ("fdi", pa.int32()),
        ("points", pa.binary()),  # (POINTS, 6) float16, from the crown's centre
        ("centre", pa.list_(pa.float64(), 3)),
        ("tooth_to_scan", pa.list_(pa.float64(), 16)),
    ]
)


@dataclass(frozen=True)
class Samples:
    """A batch of rows, as arrays."""

    fdis: list[int | None]
    points: np.ndarray
    centres: np.ndarray
    rotations: np.ndarray
    origins: np.ndarray


def pool_size(network_points: int) -> int:
    """How many of a crown's points a network's own are spread out from."""
    return min(4 * network_points, POINTS)


def training_row(crown: Crown, tooth_to_scan: np.ndarray) -> dict[str, Any]:
    return {
        "fdi": crown.fdi,
        "points": crown.points.astype("<f2").tobytes(),
        "centre": crown.centre,
        "tooth_to_scan": tooth_to_scan.ravel(),
    }


def by_scan(rows: pa.Table, *, points: int) -> Iterator[tuple[pa.Table, Samples]]:
    start = 0
    for _, run in groupby(rows["scan"].to_pylist()):
        own = rows.slice(start, len(list(run)))
        start += len(own)
        yield own, decode(own, points=points)


def decode(rows: pa.Table, *, points: int) -> Samples:
    clouds = [np.frombuffer(cell.as_buffer(), "<f2", points * 6) for cell in rows["points"]]
    poses = np.array(rows["tooth_to_scan"].to_pylist()).reshape(-1, 4, 4)
    return Samples(
        fdis=rows["fdi"].to_pylist(),
        points=np.array(clouds, np.float32).reshape(-1, points, 6),
        centres=np.array(rows["centre"].to_pylist()),
        rotations=poses[:, :3, :3],
        origins=poses[:, :3, 3],
    )
