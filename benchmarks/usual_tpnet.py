"""TP-Net in the usual dense form, with its (clouds, 2C, points, k) tensor of edges.

It is the tests' oracle and the benchmark's baseline, and shares only the heads with the package.
"""

import copy

import torch
from torch import Tensor, nn

from raydent.teeth.tpnet.layers import EdgeConv, PointConv
from raydent.teeth.tpnet.network import Backbone, InputTransform, TPNet


def usual_nearest(features: Tensor, k: int) -> Tensor:
    """Return (clouds, points, k) indices of the nearest points, from (clouds, channels, points) features."""
    squared = features.square().sum(1, keepdim=True)
    return (2 * features.mT @ features - squared - squared.mT).topk(k).indices


def _layer(fast: EdgeConv | PointConv, convolution: type[nn.Module], norm: type[nn.Module]) -> nn.Sequential:
    """Return a convolution, batch norm and LeakyReLU with the fast layer's weights."""
    outputs, inputs = fast.linear.weight.shape
    layer = nn.Sequential(convolution(inputs, outputs, 1, bias=False), norm(outputs), nn.LeakyReLU(0.2))
    layer.to(fast.linear.weight)
    layer[0].load_state_dict({"weight": fast.linear.weight.view_as(layer[0].weight)})
    layer[1].load_state_dict(fast.norm.state_dict())
    return layer


class UsualEdgeConv(nn.Module):
    """EdgeConv as DGCNN's own code computes it, on (clouds, channels, points) features."""

    def __init__(self, fast: EdgeConv) -> None:
        super().__init__()
        self.layer = _layer(fast, nn.Conv2d, nn.BatchNorm2d)

    def forward(self, features: Tensor, neighbours: Tensor) -> Tensor:
        points = features.mT.contiguous()
        others = points[torch.arange(len(points), device=points.device)[:, None, None], neighbours]
        centres = points[:, :, None].expand_as(others)
        edges = torch.cat([others - centres, centres], 3).permute(0, 3, 1, 2).contiguous()
        return self.layer(edges).max(3).values


class GeometricEdgeConv(nn.Module):
    """PyTorch Geometric's layer. Its own neighbour search is a compiled add-on, so it is given the dense one's."""

    def __init__(self, fast: EdgeConv) -> None:
        from torch_geometric.nn import EdgeConv as TheirEdgeConv

        super().__init__()
        self.layer = TheirEdgeConv(nn.Identity())  # it would reset the weights of any layers given to it
        self.layer.nn = nn.Sequential(copy.deepcopy(fast.linear), copy.deepcopy(fast.norm), nn.LeakyReLU(0.2))
        weight = self.layer.nn[0].weight
        # It has the centre first, then the difference.
        weight.data = weight.data.roll(weight.shape[1] // 2, 1)

    def forward(self, features: Tensor, neighbours: Tensor) -> Tensor:
        clouds, points, k = neighbours.shape
        centres = torch.arange(clouds * points, device=features.device).repeat_interleave(k)
        edges = torch.stack([neighbours.flatten() + centres // points * points, centres])
        return self.layer(features.mT.flatten(0, 1), edges).unflatten(0, (clouds, points)).mT


class UsualBackbone(nn.Module):
    def __init__(self, fast: Backbone, edge_conv: type[nn.Module]) -> None:
        super().__init__()
        self.k = fast.neighbours
        self.blocks = nn.ModuleList(edge_conv(block) for block in fast.blocks)
        self.last = _layer(fast.last, nn.Conv1d, nn.BatchNorm1d)
        self.project = fast.project

    def forward(self, points: Tensor) -> Tensor:
        features = points.mT
        outputs = []
        for block in self.blocks:
            with torch.no_grad():
                neighbours = usual_nearest(features if outputs else features[:, :3], self.k)
            features = block(features, neighbours)
            outputs.append(features)
        features = self.last(torch.cat(outputs, 1))
        return self.project(torch.cat([features.max(2).values, features.mean(2)], 1))


class UsualTransform(nn.Module):
    def __init__(self, fast: InputTransform) -> None:
        super().__init__()
        self.points = nn.Sequential(*(_layer(layer, nn.Conv1d, nn.BatchNorm1d) for layer in fast.points))
        self.change = fast.change

    def forward(self, points: Tensor) -> Tensor:
        change = self.change(self.points(points.mT).max(2).values).view(-1, 3, 3)
        matrix = change + torch.eye(3).to(change)
        return torch.cat([points[..., :3] @ matrix, points[..., 3:] @ matrix], 2)


def usual_form(fast: TPNet, edge_conv: type[nn.Module] = UsualEdgeConv) -> TPNet:
    """Return a copy of the network, with the same weights, that computes the usual way."""
    usual = copy.deepcopy(fast)
    usual.transform = UsualTransform(usual.transform)
    usual.backbone = UsualBackbone(usual.backbone, edge_conv)
    return usual.train(fast.training)
