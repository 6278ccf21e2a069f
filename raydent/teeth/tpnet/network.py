"""TP-Net (Ding et al., 2024): a crown's points and normals to its rotation and origin."""

from itertools import pairwise
from typing import Literal, NamedTuple, Self

import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn

from raydent.teeth.tpnet import graph
from raydent.teeth.tpnet.layers import SLOPE, EdgeConv, PointConv
from raydent.training.job import Section

UNIT_MM = 4.0
"""The networks' unit of length: about a crown's radius, so that positions and normals are of one size."""
MAX_POINTS = 4096
"""As many as a dataset keeps of each crown."""

_IDENTITY_6D = (1, 0, 0, 1, 0, 0)  # the first two columns of the identity, row by row
_OUTPUT_GAIN = 0.2  # so that one step of the optimiser moves an output only a little


class Sizes(Section):
    """The sizes of a TP-Net. The defaults are the paper's."""

    backbone: Literal["edgeconv", "pointnet"] = "edgeconv"
    points: int = Field(3000, ge=8, le=MAX_POINTS)
    neighbours: PositiveInt = 20
    transform_widths: tuple[PositiveInt, ...] = Field((64, 128), min_length=1)
    widths: tuple[PositiveInt, ...] = Field((64, 64, 128, 256), min_length=1)
    code_width: PositiveInt = 1024
    head_widths: tuple[PositiveInt, ...] = (512, 256)
    dropout: float = Field(0.6, ge=0, lt=1)

    @model_validator(mode="after")
    def _enough_points(self) -> Self:
        if self.neighbours > self.points:
            raise ValueError(f"neighbours ({self.neighbours}) cannot exceed points ({self.points})")
        return self


class Prediction(NamedTuple):
    """TP-Net's pose for each crown."""

    rotation: Tensor
    """(crowns, 3, 3), tooth to input frame."""
    origin: Tensor
    """(crowns, 3) millimetres, in the input frame."""


class TPNet(nn.Module):
    """A learned input transform, a backbone that gives one code a crown, and heads for rotation and origin.

    >>> TPNet(Sizes(widths=(8, 8), code_width=16))(torch.randn(2, 50, 6)).rotation.shape
    torch.Size([2, 3, 3])
    """

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.transform = InputTransform(sizes.transform_widths)
        self.backbone = Backbone(sizes)
        self.rotation_head = _head(sizes, _IDENTITY_6D)
        self.origin_head = _head(sizes, (0, 0, 0))

    def forward(self, points: Tensor) -> Prediction:
        """Predict poses from (crowns, points, 6) points: millimetres from the crown's centre, then unit normals."""
        code = self.backbone(self.transform(torch.cat([points[..., :3] / UNIT_MM, points[..., 3:]], 2)))
        # Half precision would round the answer to a quarter of a degree.
        with torch.autocast(points.device.type, enabled=False):
            code = code.to(points.dtype)
            return Prediction(
                rotation=rotation_from_6d(self.rotation_head(code).view(-1, 3, 2)),
                origin=self.origin_head(code) * UNIT_MM,
            )


def rotation_from_6d(columns: Tensor) -> Tensor:
    """Turn (..., 3, 2) approximate first two columns into (..., 3, 3) rotations, by Gram-Schmidt.

    RoMa has this too, but importing it costs each worker 1.5 s.

    >>> rotation_from_6d(torch.tensor([[2.0, 1], [0, 3], [0, 0]])).equal(torch.eye(3))
    True
    """
    x = nn.functional.normalize(columns[..., 0], dim=-1)
    z = nn.functional.normalize(torch.linalg.cross(x, columns[..., 1]), dim=-1)
    return torch.stack([x, torch.linalg.cross(z, x), z], -1)


class InputTransform(nn.Module):
    """PointNet's learned 3x3 matrix, applied to positions and normals. It starts as the identity."""

    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.points = nn.Sequential(*(PointConv(*pair) for pair in pairwise((6, *widths))))
        self.change = nn.Sequential(_CrownNorm(widths[-1]), _Output(widths[-1], (0,) * 9))

    def forward(self, points: Tensor) -> Tensor:
        change = self.change(graph.cloud_max(self.points(points))).view(-1, 3, 3)
        return points + (points.reshape(len(points), -1, 3) @ change).view_as(points)


class Backbone(nn.Module):
    """Turns each crown's points into one code. The PointNet baseline is the same stack with no neighbours."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.neighbours = sizes.neighbours
        block = EdgeConv if sizes.backbone == "edgeconv" else PointConv
        self.blocks = nn.ModuleList(block(*pair) for pair in pairwise((6, *sizes.widths)))
        self.last = PointConv(sum(sizes.widths), sizes.code_width)
        self.project = _dense(2 * sizes.code_width, sizes.code_width)

    def forward(self, features: Tensor) -> Tensor:
        features = graph.by_locality(features)
        outputs = []
        graph_features = features[..., :3]  # the first graph is geometric, and the later ones learned
        for block in self.blocks:
            if isinstance(block, EdgeConv):
                neighbours = graph.nearest(graph_features.to(self.last.linear.weight.dtype), self.neighbours)
                features = block(features, neighbours)
                graph_features = features
            else:
                features = block(features)
            outputs.append(features)
        features = self.last(torch.cat(outputs, 2))
        return self.project(torch.cat([graph.cloud_max(features), features.mean(1)], 1))


class _CrownNorm(nn.BatchNorm1d):
    """Batch norm that uses its running statistics for a batch of one crown, which a worker's share may be."""

    def forward(self, codes: Tensor) -> Tensor:
        uses_batch = self.training and len(codes) > 1
        return nn.functional.batch_norm(
            codes, self.running_mean, self.running_var, self.weight, self.bias, uses_batch
        )


def _dense(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, outputs, bias=False), _CrownNorm(outputs), nn.LeakyReLU(SLOPE))


def _head(sizes: Sizes, start: tuple[float, ...]) -> nn.Sequential:
    widths = (sizes.code_width, *sizes.head_widths)
    hidden = [nn.Sequential(_dense(*pair), nn.Dropout(sizes.dropout)) for pair in pairwise(widths)]
    return nn.Sequential(*hidden, _Output(widths[-1], start))


class _Output(nn.Linear):
    """A last layer whose output is near `start` before training."""

    def __init__(self, inputs: int, start: tuple[float, ...]) -> None:
        super().__init__(inputs, len(start))
        self.bias = nn.Parameter(torch.tensor(start, dtype=self.weight.dtype))

    def forward(self, codes: Tensor) -> Tensor:
        return super().forward(codes * _OUTPUT_GAIN)
