"""The matrix product that the point networks spend most of their time in."""

from torch import Tensor
from torch.nn import functional

# Under this many multiplications, setting up a convolution costs more than it saves.
_WORTH_A_CONVOLUTION = 10_000_000


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `functional.linear` of (..., inputs) rows and an (outputs, inputs) weight, faster on a CPU.

    That function calls MKL, which leaves AVX-512 unused on AMD processors and so takes twice as long.
    A 1x1 convolution goes to oneDNN instead. The dilation changes no result, but stops torch from choosing MKL.

    >>> linear(Tensor([[1, 2]]), Tensor([[3, 4]])).tolist()
    [[11.0]]
    """
    if rows.device.type != "cpu" or rows.numel() * len(weight) < _WORTH_A_CONVOLUTION:
        return functional.linear(rows, weight, bias)
    image = rows.reshape(1, 1, -1, rows.shape[-1]).permute(0, 3, 1, 2)
    product = functional.conv2d(image, weight[..., None, None], bias, dilation=2)
    return product.permute(0, 2, 3, 1).reshape(*rows.shape[:-1], -1)
