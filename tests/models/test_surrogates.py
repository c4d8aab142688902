import pytest
import torch
import torch.nn.functional as F

from cnnviz.models.surrogates import surrogate_gradients

RELUS = [torch.relu, torch.Tensor.relu_, F.relu, lambda x: F.relu(x, inplace=True)]


def through(relu, x, **kind):
    x = x.clone().requires_grad_()
    with surrogate_gradients(**{"softness": 0, "leak": 0} | kind):
        y = relu(x * 1)
    assert torch.equal(y, x.relu())
    return torch.autograd.grad(y.sum(), x)[0]


@pytest.mark.parametrize("relu", RELUS)
def test_a_soft_slope_ramps_across_each_channels_own_deviation(relu):
    x = torch.randn(2, 3, 6, 6) * torch.tensor([1e-3, 1, 1e3]).view(3, 1, 1)
    deviation = (x - x.mean((2, 3), keepdim=True)).abs().mean((2, 3), keepdim=True)
    expected = (0.5 + x / (6 * 0.4 * deviation)).clamp(0, 1)
    torch.testing.assert_close(through(relu, x, softness=0.4), expected)


@pytest.mark.parametrize("relu", RELUS)
def test_a_leak_passes_its_share_through_a_shut_gate(relu):
    assert through(relu, torch.tensor([[-9.0, 2]]), leak=0.25).tolist() == [[0.25, 1]]
