from types import SimpleNamespace

import pytest
import torch

from cnnviz.objectives import neighbours
from cnnviz.objectives.neighbours import Bank, grids_for
from cnnviz.objectives.style import (
    Moments,
    content_loss,
    content_sums,
    gram_loss,
    moment_sums,
    wasserstein_loss,
)
from cnnviz.objectives.tiles import Patch
from cnnviz.optim.lbfgs import LBFGS
from cnnviz.optim.optimizers import Evaluation
from cnnviz.optim.parameterizations import PixelCanvas
from nets import small_model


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


def test_the_content_loss_is_a_power_of_one_less_the_correlation():
    def loss(a, b):
        return content_loss(content_sums(a, b), True)

    a, noise = torch.rand(2, 500, 3).double()
    b = a + 3 * noise
    distance = 1 - torch.cosine_similarity(*((x - x.mean(0)).flatten() for x in (a, b)), 0)
    torch.testing.assert_close(loss(a, b), (distance / 0.54) ** 8 / 8)
    torch.testing.assert_close(loss(1e-6 * a, 5 * b + torch.arange(3)), loss(a, b))


def maps_as_patch(fine, coarse):
    return Patch({"relu1": fine, "relu2": coarse}, fine, [range(n) for n in fine.shape[2:]])


def test_each_place_is_matched_by_the_cosine_of_its_centred_hypercolumn():
    layers = [small_model().layer(name) for name in ("relu1", "relu2")]
    assert grids_for(layers) == {layers[1]: layers}
    painting, photo = ((torch.rand(1, 5, 16, 20), 9 * torch.rand(1, 7, 8, 10)) for _ in range(2))
    bank = Bank.sampled(maps_as_patch(*painting), layers, layers[1], 16 * 20)

    def columns(fine, coarse):
        return [each[0].flatten(1).T for each in (torch.nn.functional.avg_pool2d(fine, 2), coarse)]

    def hypercolumns(maps):
        pairs = zip(columns(*maps), columns(*painting), strict=True)
        return torch.cat([(a - b.mean(0)) / b.var(0).sum().sqrt() for a, b in pairs], 1)

    cosines = torch.cosine_similarity(hypercolumns(photo)[:, None], hypercolumns(painting), 2)
    assert torch.equal(bank.nearest(maps_as_patch(*photo), layers[1]), cosines.argmax(1))
    assert bank.nearest(maps_as_patch(*painting), layers[1]).tolist() == list(range(80))


def test_a_large_paintings_bank_is_an_even_sample_of_bounded_size():
    layer, ramp = small_model().layer("relu1"), torch.arange(512.0).expand(1, 1, 512, 512)
    places = maps_as_patch(torch.cat([ramp, ramp.mT], 1), None)
    rows = Bank.sampled(places, [layer], layer, 512**2).features[layer]
    assert len(rows) == neighbours.MOST_PLACES
    counts = torch.histogramdd(rows, 4).hist
    assert counts.min() > 0.9 * counts.max()


def raised_by_lbfgs(score, x, steps):
    def evaluate(_):
        leaf = problem.x.clone().requires_grad_()
        value = score(leaf)
        return Evaluation(value.detach(), value.detach(), torch.autograd.grad(value, leaf)[0])

    problem = SimpleNamespace(x=x, parameterization=PixelCanvas(), steps=steps, evaluate=evaluate)
    step = LBFGS().start(problem)
    for _ in range(steps):
        step()
    return problem.x


def test_lbfgs_solves_an_ill_conditioned_quadratic():
    curvature, best = torch.logspace(0, 3, 20)[None], 0.2 + 0.6 * torch.rand(1, 20)
    half = torch.full((1, 20), 0.5)
    x = raised_by_lbfgs(lambda x: -(curvature * (best - x) ** 2).sum(1), half, 120)
    torch.testing.assert_close(x, best, atol=1e-3, rtol=0)


def test_lbfgs_takes_back_a_step_over_a_cliff():
    def score(x):
        return -(1 - x).square().sum(1) - 1e4 * (x - 0.15).relu().square().sum(1)

    for steps in range(2, 12):
        assert score(raised_by_lbfgs(score, torch.zeros(1, 1), steps)) > -1.1


def test_lbfgs_takes_back_exactly_a_step_that_was_clipped():
    def score(x):
        return x[:, 0] + x[:, 1] - 1e8 * (x[:, 1] - 0.001).relu().square()

    # The first step would take one value past white, and the other over a cliff.
    start = torch.tensor([[1.0, 0.0]])
    torch.testing.assert_close(raised_by_lbfgs(score, start, 2)[0, 0], start[0, 0])
    assert score(raised_by_lbfgs(score, start, 200)) > 0.9
