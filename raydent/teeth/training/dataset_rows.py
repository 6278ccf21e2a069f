"""A labelled crown as a row of a dataset."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from raydent.teeth.crowns.crown import Crown

POINTS = 4096
"""The number of points kept for each crown, so that one dataset serves a network of any size."""
_POOL_PER_POINT = 4  # enough choice for an even sample; farthest-point sampling takes longer with more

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
    """(crowns, n, 6), each a `Crown.points`."""
    centres: np.ndarray
    """(crowns, 3) millimetres in the scan."""
    rotations: np.ndarray
    """(crowns, 3, 3) labelled rotations, tooth to scan."""
    origins: np.ndarray
    """(crowns, 3) labelled origins, in millimetres in the scan."""


def pool_size(network_points: int) -> int:
    """Return how many of a crown's points to read, for farthest-point sampling to choose a network's from.

    >>> pool_size(96), pool_size(3000)
    (384, 4096)
    """
    return min(_POOL_PER_POINT * network_points, POINTS)


def training_row(crown: Crown, tooth_to_scan: np.ndarray) -> dict[str, Any]:
    """Return a row of `SCHEMA` for a crown and its labelled 4x4 pose."""
    return {
        "fdi": crown.fdi,
        "points": crown.points.astype("<f2").tobytes(),
        "centre": crown.centre,
        "tooth_to_scan": tooth_to_scan.ravel(),
    }


def by_scan(rows: pa.Table, *, points: int) -> Iterator[tuple[pa.Table, Samples]]:
    """Yield each scan's consecutive rows, both as a table and decoded."""
    start = 0
    for _, run in groupby(rows["scan"].to_pylist()):
        of_scan = rows.slice(start, len(list(run)))
        start += len(of_scan)
        yield of_scan, decode(of_scan, points=points)


def decode(rows: pa.Table, *, points: int) -> Samples:
    """Convert rows of `SCHEMA` to arrays, with the first `points` points of each crown."""
    clouds = [np.frombuffer(cell.as_buffer(), "<f2", points * 6) for cell in rows["points"]]
    poses = np.array(rows["tooth_to_scan"].to_pylist()).reshape(-1, 4, 4)
    return Samples(
        fdis=rows["fdi"].to_pylist(),
        points=np.array(clouds, np.float32).reshape(-1, points, 6),
        centres=np.array(rows["centre"].to_pylist()),
        rotations=poses[:, :3, :3],
        origins=poses[:, :3, 3],
    )
