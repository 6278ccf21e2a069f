"""The layer that both networks are built from."""

from torch import nn


class ConvNorm(nn.Sequential):
    """A convolution that keeps the map centred, batch norm, and an optional activation."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int = 1,
        *,
        stride: int = 1,
        groups: int = 1,
        activation: type[nn.ReLU | nn.SiLU] | None = None,
    ) -> None:
        super().__init__(
            nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, groups=groups, bias=False),
            nn.BatchNorm2d(outputs),
            *([activation(inplace=True)] if activation else []),
        )
