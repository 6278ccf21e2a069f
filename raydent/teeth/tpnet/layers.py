"""The two per-point layers. Each is a 1x1 convolution, batch norm and LeakyReLU, with the norm folded in."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from raydent.teeth.tpnet import graph
from raydent.teeth.tpnet.products import linear

SLOPE = 0.2
"""LeakyReLU's slope for negative inputs, as in DGCNN."""


class _Normed(nn.Module):
    """A linear layer and the batch norm that follows it."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs, bias=False)
        self.norm = nn.BatchNorm1d(outputs)

    def _folded(self, weight: Tensor, moments: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, Tensor]:
        """Return a weight and bias that include the norm, by a batch's mean and variance or the running ones."""
        if moments is None:
            moments = self.norm.get_buffer("running_mean"), self.norm.get_buffer("running_var")
        mean, variance = moments
        scale = self.norm.weight * torch.rsqrt(variance + self.norm.eps)
        return weight * scale[:, None], self.norm.bias - mean * scale


class PointConv(_Normed):
    """PointNet's layer: the same transform of each point, from (clouds, points, inputs) to (..., outputs).

    >>> PointConv(6, 16)(torch.randn(2, 50, 6)).shape
    torch.Size([2, 50, 16])
    """

    def forward(self, features: Tensor) -> Tensor:
        rows = features.flatten(0, 1)
        if self.training:
            normed = self.norm(linear(rows, self.linear.weight))
        else:
            normed = linear(rows, *self._folded(self.linear.weight))
        return functional.leaky_relu_(normed, SLOPE).unflatten(0, features.shape[:2])


class EdgeConv(_Normed):
    """DGCNN's layer, max over j of act(norm(W [x_j - x_i, x_i])), without the tensor of edges.

    W is linear, so edge (i, j) is A[j] + B[i], from two products per point. With the norm's scale
    folded into both, whatever its sign, the maximum commutes with all that follows it.

    >>> features = torch.randn(2, 50, 6)
    >>> EdgeConv(6, 16)(features, graph.nearest(features, 8)).shape
    torch.Size([2, 50, 16])
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(2 * inputs, outputs)

    def forward(self, features: Tensor, neighbours: Tensor) -> Tensor:
        on_difference, on_centre = self.linear.weight.chunk(2, dim=1)
        weight = torch.cat([on_difference, on_centre - on_difference], dim=1)  # acts on [x_j, x_i]
        moments = self._edge_moments(features, neighbours, weight) if self.training else None
        weight, bias = self._folded(weight, moments)
        of_neighbour, of_centre = weight.chunk(2, dim=1)
        best = graph.neighbour_max(linear(features, of_neighbour), neighbours)
        return functional.leaky_relu_(best + linear(features, of_centre, bias), SLOPE)

    def _edge_moments(self, features: Tensor, neighbours: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        """Return the exact mean and variance of each channel over all edges, from the covariance of [x_j, x_i]."""
        edges = neighbours.numel()
        k = neighbours.shape[2]
        with torch.autocast(features.device.type, enabled=False):
            features = features.to(weight.dtype)
            centre_mean = features.mean((0, 1))
            centred = features - centre_mean
            rows = centred.flatten(0, 1)
            by_degree = rows * graph.in_degrees(neighbours, rows.dtype).view(-1, 1)
            shift = by_degree.sum(0) / edges

            among_neighbours = by_degree.T @ rows / edges - shift.outer(shift)
            among_centres = rows.T @ rows * (k / edges)
            across = graph.neighbour_sum(centred, neighbours).flatten(0, 1).T @ rows / edges
            covariance = torch.cat(
                [torch.cat([among_neighbours, across], 1), torch.cat([across.T, among_centres], 1)]
            )
            mean = weight @ torch.cat([centre_mean + shift, centre_mean])
            variance = (weight @ covariance * weight).sum(1).clamp_min(0)
        self._update_running_moments(mean.detach(), variance.detach() * edges / (edges - 1))
        return mean, variance

    def _update_running_moments(self, mean: Tensor, variance: Tensor) -> None:
        for name, value in (("running_mean", mean), ("running_var", variance)):
            self.norm.get_buffer(name).lerp_(value, self.norm.momentum or 0.0)
        self.norm.get_buffer("num_batches_tracked").add_(1)
