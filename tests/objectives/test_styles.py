import pytest
import torch

from cnnviz.objectives.style import Moments, gram_loss, moment_sums, wasserstein_loss
from cnnviz.optim.lbfgs import LBFGS
from cnnviz.optim.optimizers import Evaluation


def at(value, gradient):
    return Evaluation(value, value, gradient)


def moments(features, weights=None):
    return Moments.of(moment_sums(features, weights))


def test_moments_and_their_gradient_match_the_plain_formula():
    features, weights = torch.randn(5000, 4, requires_grad=True), torch.rand(5000)
    actual, pull = moments(features, weights), torch.randn(4, 4)
    expected = torch.einsum("p,pi,pj->ij", weights, features, features) / weights.sum()
    torch.testing.assert_close(actual.gram, expected)
    torch.testing.assert_close(actual.mean, weights @ features / weights.sum())
    gradients = (torch.autograd.grad(gram, features, pull)[0] for gram in (actual.gram, expected))
    torch.testing.assert_close(*gradients)


def test_wasserstein_has_its_closed_form_for_independent_channels():
    def gaussian(mean, spread):
        mean = torch.tensor(mean)
        return Moments(mean, torch.tensor(spread).square().diag() + torch.outer(mean, mean))

    loss = wasserstein_loss(gaussian([1.0, 0], [1.0, 2]), gaussian([0, 2.0], [3.0, 1]), False)
    assert loss.item() == pytest.approx((1 + 4 + 4 + 1) / 2, rel=1e-3)


@pytest.mark.parametrize("loss", [gram_loss, wasserstein_loss])
def test_normalized_losses_ignore_the_scale_of_the_network(loss):
    a, b = torch.randn(500, 6).relu(), torch.rand(500, 6)
    values = [loss(moments(a * k), moments(b * k), True).item() for k in (1e-6, 1, 1e3)]
    assert values == pytest.approx([values[1]] * 3, rel=1e-3)
    assert loss(moments(b), moments(b), True).abs() < 1e-4 < values[1]


def test_lbfgs_solves_an_ill_conditioned_quadratic():
    curvature, best = torch.logspace(0, 3, 20)[None], torch.rand(1, 20)
    x, step = torch.zeros(1, 20), LBFGS().updates(120, None, None)
    for _ in range(120):
        x = x + step(at(-(curvature * (best - x) ** 2).sum(1), curvature * (best - x)))
    torch.testing.assert_close(x, best, atol=1e-3, rtol=0)


def test_lbfgs_takes_back_a_step_over_a_cliff():
    def score(x):
        return -(1 - x).square().sum(1) - 1e4 * (x - 0.15).relu().square().sum(1)

    for steps in range(2, 12):
        x, step = torch.zeros(1, 1, requires_grad=True), LBFGS().updates(steps, None, None)
        for _ in range(steps):
            x = x + step(at(score(x).detach(), torch.autograd.grad(score(x), x)[0]))
        assert score(x) > -1.1
