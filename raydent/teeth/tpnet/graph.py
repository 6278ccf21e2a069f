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
_TILE = 248


def _has_kernels(tensor: Tensor) -> bool:
    return tensor.device.type == "cpu"


@torch.no_grad()
def nearest(features: Tensor, k: int) -> Tensor:
    """Each point's k nearest points, itself included, in no order. `by_locality` first makes it faster."""
    squares = features.square().sum(2, keepdim=True)
    ones = torch.ones_like(squares)
    # One product of these two gives the squared distances.
    queries, keys = torch.cat([-2 * features, squares, ones], 2), torch.cat([features, ones, squares], 2)
    neighbours = torch.empty(*features.shape[:2], k, dtype=torch.int32, device=features.device)
    on_cpu = _by_tiles if features.shape[1] >= 2 * max(_TILE, k) else _at_once
    (on_cpu if _has_kernels(features) else _by_strips)(queries, keys, neighbours)
    return neighbours


def _at_once(queries: Tensor, keys: Tensor, neighbours: Tensor) -> None:
    """For clouds so small that all of their distances fit in the cache."""
    clouds = max(1, _CPU_BLOCK // neighbours.shape[1] ** 2)
    for query, key, chosen in zip(*(each.split(clouds) for each in (queries, keys, neighbours)), strict=True):
        kernels.select_smallest((query @ key.mT).flatten(0, 1).numpy(), chosen.flatten(0, 1).numpy())


def _by_tiles(queries: Tensor, keys: Tensor, neighbours: Tensor) -> None:
    """Tiles on the diagonal give a first choice. Distances are symmetric, so those below it are all the rest."""
    _, points, k = neighbours.shape
    count = points // max(_TILE, k)
    spans = list(pairwise(points * part // count for part in range(count + 1)))
    for query, key, chosen in zip(queries, keys, neighbours.numpy(), strict=True):
        kept = np.empty(chosen.shape, query.numpy().dtype)
        for start, end in spans:
            distances = (query[start:end] @ key[start:end].T).numpy()
            kernels.select_smallest(distances, chosen[start:end])
            kept[start:end] = np.take_along_axis(distances, chosen[start:end], 1)
            chosen[start:end] += start
        for start, end in spans[:-1]:
            kernels.offer(linear(query[end:], key[start:end]).numpy(), end, start, chosen, kept)


def _by_strips(queries: Tensor, keys: Tensor, neighbours: Tensor) -> None:
    clouds, points, k = neighbours.shape
    rows = max(1, _GPU_BLOCK // (clouds * points))
    for query, chosen in zip(queries.split(rows, 1), neighbours.split(rows, 1), strict=True):
        chosen.copy_((query @ keys.mT).topk(k, largest=False, sorted=False).indices)


def by_locality(features: Tensor) -> Tensor:
    """The same points along a Z-order curve of their first three channels, so that neighbours share a tile."""
    if not _has_kernels(features) or features.shape[1] < 2 * _TILE:
        return features
    with torch.no_grad():
        low, high = features[..., :3].aminmax(dim=1, keepdim=True)
        cells = (31 * (features[..., :3] - low) / (high - low).amax(2, keepdim=True)).long()
        bits = torch.arange(5)
        codes = ((cells[..., None] >> bits & 1) << (3 * bits + torch.arange(3)[:, None])).sum((2, 3))
    return features.take_along_dim(codes.argsort(dim=1, stable=True)[..., None], 1)


def in_degrees(neighbours: Tensor, dtype: torch.dtype) -> Tensor:
    """(clouds, points): how many points have each point as a neighbour."""
    edges = neighbours.flatten(1).long()
    degrees = torch.zeros(neighbours.shape[:2], dtype=dtype, device=neighbours.device)
    return degrees.scatter_add_(1, edges, degrees.new_ones(()).expand(edges.shape))


def neighbour_max(values: Tensor, neighbours: Tensor) -> Tensor:
    return _Max.apply(values, neighbours) if _has_kernels(values) else _bag(values, neighbours, "max")


def neighbour_sum(values: Tensor, neighbours: Tensor) -> Tensor:
    return _Sum.apply(values, neighbours) if _has_kernels(values) else _bag(values, neighbours, "sum")


def cloud_max(values: Tensor) -> Tensor:
    """(clouds, channels): the maximum over all points, which is several times slower in torch on a CPU."""
    if not _has_kernels(values):
        return values.amax(1)
    everyone = torch.arange(values.shape[1], dtype=torch.int32).repeat(len(values), 1, 1)
    return neighbour_max(values, everyone).squeeze(1)


def _bag(values: Tensor, neighbours: Tensor, mode: str) -> Tensor:
    clouds, points, _ = values.shape
    firsts = torch.arange(0, clouds * points, points, dtype=torch.int32, device=values.device)
    bags = (neighbours + firsts[:, None, None]).flatten(0, 1)
    return functional.embedding_bag(bags, values.flatten(0, 1), mode=mode).view_as(values)


class _Max(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, neighbours: Tensor) -> Tensor:
        maxima = values.new_empty(*neighbours.shape[:2], values.shape[2])
        context.shape = values.shape
        context.winners = (
            torch.zeros_like(maxima, dtype=torch.int32).numpy() if values.requires_grad else None
        )
        kernels.gather_max(
            values.detach().contiguous().numpy(), neighbours.numpy(), maxima.numpy(), context.winners
        )
        return maxima

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        total = gradient.new_zeros(context.shape)
        kernels.scatter_to_winners(gradient.contiguous().numpy(), context.winners, total.numpy())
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
