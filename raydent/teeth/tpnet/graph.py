"""Neighbour graphs and reductions over them, none of which builds a (points, k, channels) tensor.

Features are (clouds, points, channels); `neighbours` are (clouds, points, k) int32 indices within a cloud.
A CPU runs the Numba kernels, and any other device the same algebra in torch.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from raydent.teeth.tpnet import kernels

# Distances held at once: about a CPU core's cache, and a small share of a GPU's memory.
_CPU_BLOCK = 1 << 19
_GPU_BLOCK = 1 << 26


def _has_kernels(tensor: Tensor) -> bool:
    return tensor.device.type == "cpu"


@torch.no_grad()
def nearest(features: Tensor, k: int) -> Tensor:
    """Each point's k nearest points, itself included, in no order."""
    clouds, points, _ = features.shape
    block = _CPU_BLOCK if _has_kernels(features) else _GPU_BLOCK
    rows_at_once = min(points, max(1, block // points))
    clouds_at_once = min(clouds, max(1, block // (points * points)))
    # One product gives |b|^2 / 2 - a.b, which ranks the points b as their distance from a does.
    queries = functional.pad(-features, (0, 1), value=0.5)
    keys = torch.cat([features, features.square().sum(2, keepdim=True)], 2).mT.contiguous()

    neighbours = torch.empty(clouds, points, k, dtype=torch.int32, device=features.device)
    buffer = features.new_empty(clouds_at_once * rows_at_once * points)
    for cloud in range(0, clouds, clouds_at_once):
        some = slice(cloud, cloud + clouds_at_once)
        for row in range(0, points, rows_at_once):
            query, chosen = (
                queries[some, row : row + rows_at_once],
                neighbours[some, row : row + rows_at_once],
            )
            scores = buffer[: query.shape[0] * query.shape[1] * points].view(*query.shape[:2], points)
            torch.bmm(query, keys[some], out=scores)
            if _has_kernels(features):
                kernels.select_smallest(scores.view(-1, points).numpy(), chosen.view(-1, k).numpy())
            else:
                chosen.copy_(scores.topk(k, largest=False, sorted=False).indices)
    return neighbours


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
