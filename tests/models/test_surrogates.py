import pytest
import timm
import torch
import torch.nn.functional as F
from torch import nn

import cnnviz as viz
from cnnviz.models.backward_rules import BackwardRules
from cnnviz.models.extractor import Extractor
from cnnviz.models.surrogates import surrogate_gradients
from nets import CPU, chain

RELUS = [torch.relu, torch.Tensor.relu_, F.relu, lambda x: F.relu(x, inplace=True)]


def through(relu, x, **kind):
    x = x.clone().requires_grad_()
    with surrogate_gradients(BackwardRules(**kind)):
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


def gradients(function, reference, x, **kind):
    """Of `function` under the rules, and of `reference` under none. Their values must agree."""
    x = x.clone().requires_grad_()
    with surrogate_gradients(BackwardRules(**kind)):
        outputs = [function(x * 1)]
    outputs.append(reference(x))
    assert torch.equal(outputs[0], function(x.detach().clone()))
    weights = torch.randn_like(outputs[0])
    found = [torch.autograd.grad(each, x, weights)[0] for each in outputs]
    torch.testing.assert_close(*found, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize(
    ("kind", "own"), [(nn.SiLU, 0.67), (nn.Hardswish, 1), (nn.Mish, 0.52), (nn.ReLU6, 0)]
)
def test_a_gated_activation_ramps_over_its_own_width_and_its_channels(kind, own, in_place):
    x = 4 * torch.randn(2, 3, 6, 6)
    deviation = (x - x.mean((2, 3), keepdim=True)).abs().mean((2, 3), keepdim=True)
    ramp = (0.5 + x / (6 * ((0.4 * deviation) ** 2 + own**2).sqrt())).clamp(0, 1)
    ramp *= (x < 6) | (kind is not nn.ReLU6)
    gradients(kind(inplace=in_place), lambda x: x * ramp, x, softness=0.4)


def test_gelus_ramp_is_near_its_derivative_in_any_layout():
    x = torch.linspace(-4, 4, 200).view(2, 10, 10).requires_grad_()
    (true,) = torch.autograd.grad(F.gelu(x).sum(), x)
    with surrogate_gradients(BackwardRules(softness=0.4)):
        (ramp,) = torch.autograd.grad(F.gelu(x).sum(), x)
    assert (ramp - true).abs().max() < 0.15 and ramp.flatten().diff().min() >= 0


def partly(x, hold):
    return hold * x.detach() + (1 - hold) * x


@pytest.mark.parametrize("hold", [0.5, 1])
@pytest.mark.parametrize(("shape", "is_affine"), [((6,), True), ((5, 6), False)])
def test_a_layer_norm_holds_its_variance(hold, shape, is_affine):
    norm, axes = nn.LayerNorm(shape, elementwise_affine=is_affine), tuple(range(-len(shape), 0))
    gain = nn.init.normal_(norm.weight) if is_affine else 1

    def reference(x):
        variance = partly(x.var(axes, correction=0, keepdim=True), hold)
        return gain * (x - x.mean(axes, keepdim=True)) / (variance + norm.eps).sqrt()

    gradients(norm, reference, torch.randn(2, 5, 6), hold=hold)


def test_a_squeeze_excite_gate_is_held_and_a_map_of_sigmoids_is_not():
    def excited(x, hold=0):
        return x.sigmoid() * partly(x.mean((2, 3), keepdim=True), hold).sigmoid()

    gradients(excited, lambda x: excited(x, 0.6), torch.randn(2, 3, 4, 4), hold=0.5)


@pytest.mark.parametrize("is_fused", [False, True])
def test_attention_weights_are_held(is_fused):
    def attended(x, hold=0):
        return partly((x @ x.mT / 2).softmax(-1), hold) @ x

    function = (lambda x: F.scaled_dot_product_attention(x, x, x)) if is_fused else attended
    gradients(function, lambda x: attended(x, 0.5), torch.randn(2, 1, 5, 4), hold=0.5)


def gradient_of(module, shape, rules, pick=lambda output: output):
    extractor = Extractor(viz.Model(module, shape), [viz.LOGITS], CPU)
    x = torch.full((1, *shape), 0.5, requires_grad=True)
    return torch.autograd.grad(pick(extractor(x, rules)[viz.LOGITS]).sum(), x)[0].flatten()


def test_centring_takes_off_what_all_classes_share():
    module = chain(flat=nn.Flatten(), fc=nn.Linear(16, 5))
    found = gradient_of(module, (1, 4, 4), BackwardRules(centring=0.75), lambda y: y[:, 2])
    torch.testing.assert_close(found, module.fc.weight[2] - 0.75 * module.fc.weight.mean(0))


def test_clipping_quiets_a_spike_and_leaves_the_rest():
    module = chain(flat=nn.Flatten(), fc=nn.Linear(1024, 1))
    module.fc.weight.data.fill_(1)[0, 528] = 1000
    found = gradient_of(module, (1, 32, 32), BackwardRules(clip=2))
    assert found[528] < 10 and found[0] == pytest.approx((1 + 1 / 4) ** -0.5, rel=0.01)


def test_shortcuts_reach_a_transformers_branches():
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.mix = nn.Linear(4, 4)

        def forward(self, x):
            return (x + self.mix(x)).mean(2)

    block = Block()
    found = gradient_of(block, (3, 4, 4), BackwardRules(shortcuts=0.75))
    torch.testing.assert_close(found[:4], (1 + 0.25 * block.mix.weight.sum(0)) / 4)


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("resnet18", {}, {"centring"}),
        ("resnet18", {"num_classes": 10}, set()),
        ("mobilenetv3_small_050", {}, {"centring", "hold"}),
        ("convnext_atto", {}, {"centring", "hold"}),
        ("vit_tiny_patch16_224", {"depth": 2, "img_size": 64}, {"centring", "hold", "clip"}),
    ],
)
def test_rules_follow_the_graph_and_not_the_name(name, options, expected):
    model = viz.Model(timm.create_model(name, **options), (3, 64, 64), name="mine")
    (*_, last) = viz.maximize(model, viz.Class(0), steps=7).settings["stages"]
    assert last["backward_rules"].keys() & {"centring", "hold", "clip"} == expected


def test_a_whole_cosine_rule_gives_the_gradient_of_a_cosine():
    head = chain(mean=nn.AdaptiveAvgPool2d(1), flat=nn.Flatten(), fc=nn.Linear(4, 2, bias=False))
    module = chain(conv=nn.Conv2d(3, 4, 1), relu=nn.ReLU(), head=head)
    nn.init.uniform_(module.conv.weight)
    extractor = Extractor(viz.Model(module, (3, 4, 4)), ["relu", viz.LOGITS], CPU)
    x = torch.rand(1, 3, 4, 4, requires_grad=True)
    logit = extractor(x, BackwardRules(cosine=1, last_map="relu"))[viz.LOGITS][0, 0]
    features = module[:2](x).mean((2, 3))[0]
    scaled = features @ head.fc.weight[0] / features.norm() * features.norm().detach()
    torch.testing.assert_close(*(torch.autograd.grad(each, x)[0] for each in (logit, scaled)))
