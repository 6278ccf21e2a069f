"""What both networks are built from."""

from torch import nn
from torch.nn.utils import fuse_conv_bn_eval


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


def fold_norms(network: nn.Module) -> nn.Module:
    """Merge each batch norm into its convolution, in place. The network can no longer be trained."""
    for module in network.eval().modules():
        if isinstance(module, ConvNorm):
            convolution, norm = module[0], module[1]
            if isinstance(convolution, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                module[0], module[1] = fuse_conv_bn_eval(convolution, norm), nn.Identity()
    return network
