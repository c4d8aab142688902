import pytest
import torch
from torch import nn

import cnnviz as viz
from cnnviz.models.backward_rules import BackwardRules
from cnnviz.models.extractor import Extractor
from cnnviz.objectives.priors import Balance, Distributions, Statistics, _Moments
from cnnviz.optim.fade import Fade
from cnnviz.optim.parameterizations import EDGE
from cnnviz.tensors.rng import SampleRNG
from cnnviz.tensors.transforms import Affine
from nets import CPU, chain, output_of, small_cnn, small_model, template_model


class Residual(nn.Module):
    def __init__(self, join):
        super().__init__()
        self.join, self.a, self.b = join, nn.Conv2d(3, 3, 1), nn.Conv2d(3, 3, 1)

    def forward(self, x):
        return self.join(x, self.a(x), self.b(self.a(x)))


def gradient(network, x, steering):
    x = x.clone().requires_grad_()
    *_, output = network(x, steering).values()
    return output.detach(), torch.autograd.grad(output.sum(), x)[0]


@pytest.mark.parametrize(
    ("join", "weights"),
    [(lambda x, _, far: x + far, (1, 0, 0.25)), (lambda *each: torch.cat(each, 1), (1, 0.5, 0.25))],
)
def test_shortcuts_damp_each_branch_by_its_depth_and_leave_the_output(join, weights):
    block, x = Residual(join), torch.rand(1, 3, 4, 4)
    network = Extractor(viz.Model(chain(block=block), (3, 4, 4)), ["block"], CPU)
    output, actual = gradient(network, x, BackwardRules(shortcuts=0.75))
    torch.testing.assert_close(output, block(x))
    a, b = (conv.weight[..., 0, 0] for conv in (block.a, block.b))
    expected = weights[0] + weights[1] * a.sum(0) + weights[2] * (b @ a).sum(0)
    torch.testing.assert_close(actual[0, :, 1, 1], expected)


def test_focus_weighs_a_maps_positions_by_a_gaussian():
    model = viz.Model(chain(conv=nn.Conv2d(1, 1, 1), mean=nn.AdaptiveAvgPool2d(1)), (1, 5, 5))
    network, x = Extractor(model, ["conv", "mean"], CPU), torch.rand(1, 1, 5, 5)
    _, plain = gradient(network, x, BackwardRules())
    _, focused = gradient(network, x, BackwardRules(focus=2, last_map="conv"))
    torch.testing.assert_close(focused.sum(), plain.sum())
    assert focused[0, 0, 2, 0] / focused[0, 0, 2, 2] == pytest.approx(torch.e ** (-2 * 0.8**2))


def test_stored_statistics_are_those_of_the_training_data():
    module = chain(conv=nn.Conv2d(3, 4, 3), norm=nn.BatchNorm2d(4, momentum=1), relu=nn.ReLU())
    module.norm.weight.data, module.norm.bias.data = torch.randn(2, 4)
    data = torch.rand(64, 3, 12, 12)
    module(data)
    mean, spread = Extractor(viz.Model(module, (3, 12, 12)), ["norm"], CPU).stored["norm"]
    seen = output_of(module.eval(), "norm", data)
    torch.testing.assert_close(mean, seen.mean((0, 2, 3)), atol=1e-4, rtol=0)
    torch.testing.assert_close(spread, seen.std((0, 2, 3)), atol=1e-3, rtol=0)


def test_moments_have_the_gradient_of_mean_and_variance():
    x, weights = torch.randn(2, 3, 5, 4, requires_grad=True), torch.randn(2, 2, 3)
    ours = torch.stack(_Moments.apply(x))
    torchs = torch.stack([x.mean((2, 3)), x.var((2, 3), correction=0)])
    torch.testing.assert_close(ours, torchs)
    torch.testing.assert_close(*(torch.autograd.grad(each, x, weights) for each in (ours, torchs)))


@pytest.mark.parametrize("scale", [1e-6, 1, 1e4])
def test_a_prior_keeps_its_share_of_the_gradient_at_any_scale(scale):
    x = torch.rand(2, 3, 6, 6, requires_grad=True)
    balance = Balance([(0.5, Statistics({"x": (torch.zeros(3), torch.ones(3))}))])
    for _ in range(2):  # The first step measures, and the second reuses the measure.
        total = balance.gradient(scale * x.sum((1, 2, 3)), viz.Activations({"x": x}, x), x)
        pull = (total / scale - 1).square().mean((1, 2, 3)).sqrt()
        torch.testing.assert_close(pull, torch.full((2,), 0.5))


def test_distributions_ignore_where_values_lie():
    x = torch.rand(1, 2, 4, 4)
    prior = Distributions({"x": x[0].flatten(1).sort().values})
    costs = [prior.score(viz.Activations({"x": y}, y)) for y in (x.flip(2), 2 * x)]
    assert torch.cat(costs).tolist() == pytest.approx([0, 1], abs=1e-6)


def test_like_takes_on_the_colour_of_real_pictures():
    red = [torch.tensor([0.8, 0.2, 0.2]).view(3, 1, 1) + 0.1 * torch.rand(3, 24, 24)] * 2
    plain, like = (
        viz.maximize(small_model(), viz.Class(0), steps=60, **options).inputs[0]
        for options in ({}, {"like": red, "statistics": 3})
    )
    assert (like[0] - like[1:]).mean() > (plain[0] - plain[1:]).mean() + 0.1


def test_a_phase_canvas_keeps_the_magnitudes_of_the_examples():
    example = (torch.randn(1, 16, 16) * 0.5).sigmoid()
    model = template_model(torch.randn(1, 16, 16))
    example = model.space.valid(example)
    result = viz.maximize(model, viz.Class(0), canvas="phase", like=[example], raw=True, steps=40)
    wanted, got = (torch.fft.rfft2(x.logit(EDGE)).abs() for x in (example, result.inputs[0]))
    assert (got - wanted).norm() < 0.05 * wanted.norm() and result.scores > result.scores_before


def test_a_crop_magnifies_and_stays_inside():
    ramp = torch.linspace(0.2, 1, 32).expand(1, 1, 32, 32)
    warps = Affine(crop=0.5).draws((1, 32, 32), SampleRNG(0, ["a"], CPU), 30)
    views = torch.cat([warp(ramp) for warp in warps]).flatten(1)
    spans = (views.amax(1) - views.amin(1)) / 0.8
    assert views.min() >= 0.2 - 1e-5 and 0.5 <= spans.min() < 0.6 and spans.max() > 0.9


def test_defaults_follow_the_layer_and_the_model():
    def settings(objective, **options):
        model = viz.Model(small_cnn(), (3, 112, 112))
        return viz.maximize(model, objective, steps=4, **options).settings

    whole = settings(viz.Class(0))
    assert all(whole[name] for name in ("coarse", "shortcuts", "focus", "statistics", "crop"))
    assert not whole["flip"], "nothing says that this model was trained on mirror images"
    for plain in (settings(viz.Filter("conv2", 0)), settings(viz.Class(0), raw=True)):
        assert not any(plain[name] for name in ("coarse", "shortcuts", "focus", "statistics"))


def test_ones_own_functions_always_see_the_size_asked_for():
    sizes = set()

    def regularizer(x):
        sizes.add(x.shape[2:])
        return x.mean((1, 2, 3))

    viz.maximize(
        viz.Model(small_cnn(), (3, 112, 112)), viz.Class(0), steps=8, regularizers=[regularizer]
    )
    assert sizes == {(112, 112)}


def test_a_model_of_one_size_goes_from_coarse_to_fine_too():
    template = torch.zeros(3, 96, 96)
    template[:, :, :48] = 1
    result = viz.maximize(template_model(template - 0.5), viz.Class(0), steps=40, frames=True)
    assert result.settings["coarse"] and len({each.size for each in result.outcomes[0].frames}) == 1
    assert result.inputs[..., :40].mean() > 0.55 > 0.45 > result.inputs[..., 56:].mean()


def test_fade_takes_only_added_detail_and_only_where_the_gradient_is_weak():
    start, gradient = 0.3 + 0.4 * torch.rand(2, 3, 112, 112), torch.ones(2, 3, 112, 112)
    gradient[0, ..., 56:] *= 0.1
    gradient[1] *= 1e-9  # Weak everywhere, and so weak nowhere.
    checks = 0.1 * (-1.0) ** torch.arange(112)
    fade = Fade(0.25)
    fade.observe(gradient)
    left = fade(start + 0.05 + checks, start) - start - 0.05
    torch.testing.assert_close(left[0, ..., :32], checks[:32].expand(3, 112, 32))
    torch.testing.assert_close(left[0, ..., 80:], 0.75 * checks[80:].expand(3, 112, 32))
    torch.testing.assert_close(left[1], checks.expand(3, 112, 112))


def test_the_ground_is_plain_where_a_class_hardly_looks():
    module = chain(flat=nn.Flatten(), fc=nn.Linear(3 * 96 * 96, 2))
    weights = torch.randn(2, 3, 96, 96).cumsum(2).cumsum(3).sin()
    weights[..., 48:] *= 0.15
    module.fc.weight.data = weights.flatten(1)

    def roughness(**options):
        still = {"jitter": 0, "scale": 0, "rotate": 0, "crop": 0, "tv": 0, "coarse": 0}
        x = viz.maximize(viz.Model(module, (3, 96, 96)), viz.Class(0), steps=60, **still, **options)
        return [part.diff().abs().mean() for part in (x.inputs[..., :36], x.inputs[..., 60:])]

    (figure, ground), (figure_before, ground_before) = roughness(), roughness(fade=0)
    assert ground < 0.5 * ground_before and figure > 0.9 * figure_before
