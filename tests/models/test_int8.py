import random

import pytest
import timm
import torch
import torch.nn.functional as F
from torch import nn

import cnnviz as viz
from cnnviz.models import hardware
from cnnviz.models.backends import int8
from cnnviz.models.backward_rules import BackwardRules
from cnnviz.models.extractor import Extractor
from nets import CPU, chain, with_real_statistics

pytestmark = pytest.mark.skipif(not int8.is_available(), reason="needs oneDNN on x86")


def error(actual, expected):
    return ((actual - expected).norm() / expected.norm()).item()


def both_ways(function, x, gradient):
    x = x.clone().requires_grad_()
    output = function(x)
    return output.detach(), torch.autograd.grad(output, x, gradient)[0]


def calibrated(function, x):
    function(x)
    return function


@pytest.fixture
def without_bf16(monkeypatch):
    monkeypatch.setattr(hardware, "has_bf16", lambda: False)


@pytest.fixture
def wide():
    parts = [nn.Conv2d(3, 64, 3), nn.ReLU()]
    for _ in range(4):
        parts += [nn.Conv2d(64, 64, 3, padding=1), nn.ReLU()]
    return viz.Model(nn.Sequential(*parts), (3, 64, 64))


@pytest.mark.parametrize("seed", range(60))
def test_any_geometry_matches_float32_both_ways(seed):
    draw = random.Random(seed)
    taps, stride, padding = (
        tuple(draw.randint(*ends) for _ in range(2)) for ends in ((1, 7), (1, 4), (0, 3))
    )
    kernel, bias, is_signed = torch.randn(12, 9, *taps), torch.randn(12), bool(seed % 2)
    x = torch.randn(2, 9, *(side + draw.randint(0, 9) for side in taps))
    x = x if is_signed else x.relu()

    def plain(x):
        return F.conv2d(x, kernel, bias, stride, padding)

    gradient = torch.randn_like(plain(x))
    rounded = calibrated(int8.Convolution(kernel, bias, stride, padding, is_signed, 1), x)
    pairs = zip(both_ways(rounded, x, gradient), both_ways(plain, x, gradient), strict=True)
    for actual, expected in pairs:
        torch.testing.assert_close(actual, expected, rtol=0, atol=0.04 * expected.abs().max())


def test_the_largest_levels_do_not_overflow():
    kernel, x = torch.ones(8, 64, 3, 3), torch.ones(1, 64, 5, 5)
    rounded = calibrated(
        int8.Convolution(kernel, None, (1, 1), (0, 0), False, 1), torch.rand_like(x)
    )
    output, gradient = both_ways(rounded, x, torch.ones(1, 8, 3, 3))
    torch.testing.assert_close(output, torch.full_like(output, 576), rtol=1e-3, atol=0)
    assert gradient[0, 0, 2, 2].item() == pytest.approx(72, rel=1e-3)


def test_linear_matches_float32_both_ways():
    weights, bias, x = torch.randn(20, 30), torch.randn(20), torch.randn(2, 4, 5, 30)
    gradient, rounded = torch.randn(2, 4, 5, 20), calibrated(int8.Linear(weights, bias, 1), x)
    expected = both_ways(lambda x: F.linear(x, weights, bias), x, gradient)
    assert max(map(error, both_ways(rounded, x, gradient), expected, strict=True)) < 0.03


def test_a_sample_is_the_same_beside_a_loud_a_blank_and_a_broken_one():
    x, gradient = torch.randn(4, 16, 9, 9), torch.randn(4, 8, 9, 9)
    rounded = int8.Convolution(torch.randn(8, 16, 3, 3), None, (1, 1), (1, 1), True, 1)
    rounded(x)
    sizes = torch.tensor([1e-12, 1e12, 0, torch.nan]).view(-1, 1, 1, 1)
    x, gradient = x * sizes, gradient * sizes
    together, alone = both_ways(rounded, x, gradient), both_ways(rounded, x[:1], gradient[:1])
    for batch, own in zip(together, alone, strict=True):
        assert torch.equal(batch[:1], own)
        assert batch[:3].isfinite().all() and batch[3].isnan().all()


def test_a_faint_filter_keeps_its_gradient():
    kernel, x = torch.randn(8, 16, 3, 3), torch.rand(1, 16, 9, 9)
    kernel[3] *= 1e-5
    gradient = torch.zeros(1, 8, 7, 7)
    gradient[:, 3] = 1
    rounded = calibrated(int8.Convolution(kernel, None, (1, 1), (0, 0), False, 1), x)
    expected = both_ways(lambda x: F.conv2d(x, kernel), x, gradient)
    assert error(both_ways(rounded, x, gradient)[1], expected[1]) < 0.03


def test_a_layer_that_rounding_would_drown_stays_exact():
    kernel, x = torch.randn(8, 16, 1, 1), torch.rand(1, 16, 9, 9)
    x[:, 0] = 1000
    rounded = calibrated(int8.Convolution(kernel, None, (1, 1), (0, 0), False, 0.08), x)
    assert torch.equal(rounded(x), F.conv2d(x, kernel))


@pytest.mark.parametrize(
    ("name", "layer"),
    [("resnet18", "layer3.1"), ("inception_v3", "Mixed_6b"), ("convnext_nano", "stages.2")],
)
def test_a_network_is_close_to_float32_at_another_size(name, layer):
    module = with_real_statistics(timm.create_model(name, num_classes=3))
    for part, weights in module.named_parameters():
        if "gamma" in part:
            nn.init.constant_(weights, 0.5)
    model = viz.Model(module, (3, 128, 128))
    x, found = model.normalized_clouds(2, (139, 150)).flip(3).requires_grad_(), []
    for precision in ("int8", "fp32"):
        network = Extractor(model, [layer], CPU, precision)
        assert network.precision == precision
        output = network(x, BackwardRules(softness=0.4))[layer]
        found.append((output.detach(), torch.autograd.grad(output[:, 1].mean(), x)[0]))
    assert 0 < error(found[0][0], found[1][0]) < 0.25
    assert F.cosine_similarity(found[0][1].flatten(), found[1][1].flatten(), 0) > 0.9


@pytest.mark.usefixtures("without_bf16")
def test_it_is_the_default_for_drawing_and_the_score_is_float32s(wide):
    unit = viz.Filter("8", 1)
    rounded, plain = (viz.maximize(wide, unit, steps=24, precision=p) for p in ("auto", "fp32"))
    assert rounded.settings["precision"] == "int8"
    torch.testing.assert_close(rounded.scores, wide.module[:9](rounded.inputs)[:, 1].mean((1, 2)))
    start = wide.module[:9](torch.full((1, 3, 64, 64), 0.5))[:, 1].mean()
    assert rounded.scores - start > 0.9 * (plain.scores - start)


@pytest.mark.usefixtures("without_bf16")
def test_exact_work_is_not_rounded(wide):
    unit, x = viz.Filter("8", 1), torch.rand(3, 64, 64)
    results = [
        viz.maximize(wide, unit, steps=1, surrogate=False),
        viz.maximize(wide, lambda seen: seen["8"].mean((1, 2, 3)), steps=1),
        viz.invert(wide, x, "8", steps=1),
        viz.scan(wide, x[None], unit),
    ]
    assert {each.settings["precision"] for each in results} == {"fp32"}


@pytest.mark.usefixtures("without_bf16")
@pytest.mark.parametrize("precision", ["auto", "int8"])
def test_it_steps_aside_on_a_torch_without_the_ops(wide, precision, monkeypatch):
    monkeypatch.setattr(torch.ops, "onednn", object())
    assert Extractor(wide, ["8"], CPU, precision, may_round=True).precision == "fp32"


def test_it_steps_aside_if_the_ops_take_other_arguments(wide, monkeypatch):
    monkeypatch.setattr(torch.ops.onednn, "qconv_prepack", torch.ops.aten.relu)
    assert Extractor(wide, ["8"], CPU, "int8").precision == "fp32"


@pytest.mark.usefixtures("without_bf16")
def test_it_is_not_chosen_where_it_is_slower():
    logits = viz.Model(timm.create_model("mobilenetv3_large_100"), (3, 160, 160)).layer(viz.LOGITS)
    assert (
        hardware.pick_precision("auto", CPU, logits.footprint, logits.products, may_round=True)
        == "fp32"
    )
    tiny = viz.Model(chain(conv=nn.Conv2d(3, 4, 3)), (3, 8, 8))
    assert Extractor(tiny, ["conv"], CPU, "int8").precision == "fp32"


def test_a_model_that_reads_its_shape_is_calibrated_once(wide, monkeypatch):
    class Reading(nn.Sequential):
        def forward(self, x):
            return super().forward(x * (x.shape[2] / 64))

    module, x = Reading(*wide.module), torch.rand(3, 3, 40, 50)
    network = Extractor(viz.Model(module, (3, 64, 64)), ["8"], CPU, "int8")
    monkeypatch.delattr(int8, "_spread")
    assert 1e-4 < error(network(x)["8"], network.exact(x)["8"]) < 0.1


def test_no_gradient_stays_none_however_large_the_filters():
    x = torch.rand(1, 16, 9, 9)
    kernel = 1000 * torch.randn(8, 16, 3, 3)
    rounded = calibrated(int8.Convolution(kernel, None, (1, 1), (1, 1), False, 1), x)
    assert not both_ways(rounded, x, torch.zeros(1, 8, 9, 9))[1].any()


def test_coordinates_beside_a_relu_count_as_signed():
    class Located(nn.Conv2d):
        def forward(self, x):
            ramp = torch.linspace(-1, 1, 64).expand(len(x), 1, 64, 64)
            return super().forward(torch.cat([x.relu(), ramp], 1))

    model = viz.Model(chain(a=nn.Conv2d(3, 31, 1), b=Located(32, 32, 3)), (3, 64, 64))
    graph = Extractor(model, ["b"], CPU, "int8").backend._graph_for(torch.Size([1, 3, 64, 64]))
    assert graph.nodes[-1].op.is_signed
