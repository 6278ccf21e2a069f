"""Neighbour graphs and reductions over them, none of which builds a (points, k, channels) tensor.

Features are (clouds, points, channels); `neighbours` are (clouds, points, k) int32 indices within a cloud.
A CPU runs the Numba kernels, and any other device the same algebra in torch.
"""

from itertools import combinations, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from raydent.teeth.tpnet import kernels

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
    queries, keys = torch.cat([-2 * features, squares, ones], 2), torch.cat([features, ones, squares], 2).mT
    neighbours = torch.empty(*features.shape[:2], k, dtype=torch.int32, device=features.device)
    (_by_tiles if _has_kernels(features) else _by_strips)(queries, keys, neighbours)
    return neighbours


def _by_tiles(queries: Tensor, keys: Tensor, neighbours: Tensor) -> None:
    """Distances are symmetric, so half of the tiles are enough. Those on the diagonal give a first choice."""
    clouds, points, k = neighbours.shape
    count = max(1, points // max(_TILE, k))
    spans = list(pairwise(points * part // count for part in range(count + 1)))
    tile = -(-points // count)
    at_once = max(1, _CPU_BLOCK // tile**2) if count == 1 else 1
    buffer = queries.new_empty(min(clouds, at_once) * tile**2)
    for cloud in range(0, clouds, at_once):
        some = slice(cloud, cloud + at_once)
        chosen = neighbours[some].numpy()
        kept = np.empty(chosen.shape[1:], buffer.numpy().dtype)
        for (top, bottom), (left, right) in [*zip(spans, spans, strict=True), *combinations(spans, 2)]:
            distances = buffer[: len(chosen) * (bottom - top) * (right - left)].view(
                len(chosen), bottom - top, -1
            )
            torch.bmm(queries[some, top:bottom], keys[some, :, left:right], out=distances)
            rows = distances.flatten(0, 1).numpy()
            if top != left:
                kernels.offer(rows, top, left, chosen[0], kept)
                continue
            own = chosen[:, top:bottom].reshape(-1, k)
            kernels.select_smallest(rows, own)
            if count > 1:
                kept[top:bottom] = np.take_along_axis(rows, own, 1)
                own += top


def _by_strips(queries: Tensor, keys: Tensor, neighbours: Tensor) -> None:
    clouds, points, k = neighbours.shape
    rows = max(1, _GPU_BLOCK // (clouds * points))
    for query, chosen in zip(queries.split(rows, 1), neighbours.split(rows, 1), strict=True):
        chosen.copy_((query @ keys).topk(k, largest=False, sorted=False).indices)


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
