"""Neighbour graphs and reductions over them, none of which builds a (points, k, channels) tensor.

Features are (clouds, points, channels); `neighbours` are (clouds, points, k) int32 indices within a cloud.
A CPU runs the Numba kernels, and any other device the same algebra in torch.
"""

from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from raydent.teeth.tpnet import kernels
from raydent.teeth.tpnet.products import linear

# Distances held at once: about a CPU core's cache, and a small share of a GPU's memory.
_CPU_BLOCK = 1 << 17
_GPU_BLOCK = 1 << 26
_TILE = 248  # the least side of a square of distances; two such squares fit in `_CPU_BLOCK`
_Z_ORDER_BITS = 5  # for each axis: far more cells than there are tiles


def _has_kernels(tensor: Tensor) -> bool:
    return tensor.device.type == "cpu"


@torch.no_grad()
def nearest(features: Tensor, k: int) -> Tensor:
    """Find each point's k nearest points, itself included, in no order. It is faster after `by_locality`.

    >>> nearest(torch.tensor([[[0.0], [1.0], [5.0]]]), 2).sort().values.tolist()
    [[[0, 1], [0, 1], [1, 2]]]
    """
    # Half precision would choose many wrong neighbours.
    with torch.autocast(features.device.type, enabled=False):
        return _nearest(_in_full_precision(features), k)


def _in_full_precision(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _nearest(features: Tensor, k: int) -> Tensor:
    squares = features.square().sum(2, keepdim=True)
    ones = torch.ones_like(squares)
    # One product of these two gives the squared distances.
    queries = torch.cat([-2 * features, squares, ones], 2)
    keys = torch.cat([features, ones, squares], 2)
    neighbours = torch.empty(*features.shape[:2], k, dtype=torch.int32, device=features.device)
    if not _has_kernels(features):
        _by_strips(queries, keys, neighbours)
    elif features.shape[1] >= 2 * max(_TILE, k):
        _by_tiles(queries, keys, neighbours)
    else:
        _at_once(queries, keys, neighbours)
    return neighbours


def _at_once(queries: Tensor, keys: Tensor, neighbours: Tensor) -> None:
    """Fill `neighbours` for clouds so small that all of their distances fit in the cache."""
    clouds = max(1, _CPU_BLOCK // neighbours.shape[1] ** 2)
    for query, key, chosen in zip(*(each.split(clouds) for each in (queries, keys, neighbours)), strict=True):
        kernels.select_smallest((query @ key.mT).flatten(0, 1).numpy(), chosen.flatten(0, 1).numpy())


def _by_tiles(queries: Tensor, keys: Tensor, neighbours: Tensor) -> None:
    """Fill `neighbours` from tiles of the distance matrix.

    The tiles on the diagonal give a first choice. The matrix is symmetric, so those below it give all the rest.
    """
    _, points, k = neighbours.shape
    count = points // max(_TILE, k)
    spans = list(pairwise(points * part // count for part in range(count + 1)))
    for query, key, chosen in zip(queries, keys, neighbours.numpy(), strict=True):
        chosen_distances = np.empty(chosen.shape, query.numpy().dtype)
        for start, end in spans:
            distances = (query[start:end] @ key[start:end].T).numpy()
            kernels.select_smallest(distances, chosen[start:end])
            chosen_distances[start:end] = np.take_along_axis(distances, chosen[start:end], 1)
            chosen[start:end] += start
        for start, end in spans[:-1]:
            below = linear(query[end:], key[start:end]).numpy()
            kernels.merge_tile(below, end, start, chosen, chosen_distances)


def _by_strips(queries: Tensor, keys: Tensor, neighbours: Tensor) -> None:
    """Fill `neighbours` with torch alone, from a few rows of the distance matrix at a time."""
    clouds, points, k = neighbours.shape
    rows = max(1, _GPU_BLOCK // (clouds * points))
    for query, chosen in zip(queries.split(rows, 1), neighbours.split(rows, 1), strict=True):
        chosen.copy_((query @ keys.mT).topk(k, largest=False, sorted=False).indices)


def by_locality(features: Tensor) -> Tensor:
    """Sort the points along a Z-order curve of their first three channels, so that neighbours share a tile."""
    if not _has_kernels(features) or features.shape[1] < 2 * _TILE:
        return features
    with torch.no_grad():
        low, high = features[..., :3].aminmax(dim=1, keepdim=True)
        cells = (
            (2**_Z_ORDER_BITS - 1) * (features[..., :3] - low) / (high - low).amax(2, keepdim=True)
        ).long()
        bits = torch.arange(_Z_ORDER_BITS)
        codes = (((cells[..., None] >> bits) & 1) << (3 * bits + torch.arange(3)[:, None])).sum((2, 3))
    return features.take_along_dim(codes.argsort(dim=1, stable=True)[..., None], 1)


def in_degrees(neighbours: Tensor, dtype: torch.dtype) -> Tensor:
    """Return (clouds, points) counts of the points that have each point as a neighbour."""
    edges = neighbours.flatten(1).long()
    degrees = torch.zeros(neighbours.shape[:2], dtype=dtype, device=neighbours.device)
    return degrees.scatter_add_(1, edges, degrees.new_ones(()).expand(edges.shape))


def neighbour_max(values: Tensor, neighbours: Tensor) -> Tensor:
    """Return each channel's maximum over each point's neighbours, in the shape of `values`.

    >>> neighbours = torch.tensor([[[0, 1], [0, 1], [1, 2]]], dtype=torch.int32)
    >>> neighbour_max(torch.tensor([[[7.0], [1.0], [5.0]]]), neighbours).tolist()
    [[[7.0], [7.0], [5.0]]]
    """
    return (
        _Max.apply(values, neighbours)
        if _has_kernels(values)
        else _reduce_in_torch(values, neighbours, "max")
    )


def neighbour_sum(values: Tensor, neighbours: Tensor) -> Tensor:
    """Return each channel's sum over each point's neighbours, in the shape of `values`."""
    return (
        _Sum.apply(values, neighbours)
        if _has_kernels(values)
        else _reduce_in_torch(values, neighbours, "sum")
    )


def cloud_max(values: Tensor) -> Tensor:
    """Return (clouds, channels) maxima over all points. On a CPU, torch's own is several times slower."""
    if not _has_kernels(values):
        return values.amax(1)
    all_points = torch.arange(values.shape[1], dtype=torch.int32).repeat(len(values), 1, 1)
    return neighbour_max(values, all_points).squeeze(1)


def _reduce_in_torch(values: Tensor, neighbours: Tensor, mode: str) -> Tensor:
    clouds, points, _ = values.shape
    firsts = torch.arange(0, clouds * points, points, dtype=torch.int32, device=values.device)
    bags = (neighbours + firsts[:, None, None]).flatten(0, 1)
    # CUDA has no backward pass for this in bfloat16.
    table = _in_full_precision(values).flatten(0, 1)
    return functional.embedding_bag(bags, table, mode=mode).view_as(values).to(values.dtype)


class _Max(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, neighbours: Tensor) -> Tensor:
        maxima = values.new_empty(*neighbours.shape[:2], values.shape[2])
        context.shape = values.shape
        context.argmax = None
        if values.requires_grad:
            context.argmax = torch.zeros_like(maxima, dtype=torch.int32).numpy()
        kernels.gather_max(
            values.detach().contiguous().numpy(), neighbours.numpy(), maxima.numpy(), context.argmax
        )
        return maxima

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        total = gradient.new_zeros(context.shape)
        kernels.scatter_to_argmax(gradient.contiguous().numpy(), context.argmax, total.numpy())
        return total, None


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, neighbours: Tensor) -> Tensor:
        context.neighbours = neighbours
        return _add_along_edges(values, neighbours, backwards=False)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _add_along_edges(gradient, context.neighbours, backwards=True), None


def _add_along_edges(values: Tensor, neighbours: Tensor, *, backwards: bool) -> Tensor:
    total = values.new_zeros(values.shape)
    kernels.add_along_edges(
        values.detach().contiguous().numpy(), neighbours.numpy(), total.numpy(), backwards
    )
    return total
