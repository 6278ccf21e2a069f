"""The matrix product that the point networks spend most of their time in."""

from torch import Tensor
from torch.nn import functional

# Multiplications. Under this, setting a convolution up costs more than it saves.
_WORTH_A_CONVOLUTION = 10_000_000


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `functional.linear`. That calls MKL, which leaves AVX-512 unused on AMD processors and so takes twice as long.

    Convolutions go to oneDNN instead. A dilation means nothing to a 1x1 kernel, but stops torch handing it to MKL.
    """
    if rows.device.type != "cpu" or rows.numel() * len(weight) < _WORTH_A_CONVOLUTION:
        return functional.linear(rows, weight, bias)
    image = rows.reshape(1, 1, -1, rows.shape[-1]).permute(0, 3, 1, 2)
    product = functional.conv2d(image, weight[..., None, None], bias, dilation=2)
    return product.permute(0, 2, 3, 1).reshape(*rows.shape[:-1], -1)
