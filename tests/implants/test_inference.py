import pytest
import torch

from raydent.implants.networks.folding import Winograd


@pytest.mark.parametrize("shape", [(1, 4, 4), (3, 5, 11), (2, 1, 1), (1, 70, 64)])
@torch.no_grad()
def test_winograd_is_the_convolution(shape):
    torch.manual_seed(0)
    convolution, maps = torch.nn.Conv2d(24, 10, 3, padding=1), torch.randn(shape[0], 24, *shape[1:])
    torch.testing.assert_close(Winograd(convolution)(maps), convolution(maps), atol=1e-4, rtol=0)
