import os
import subprocess
import sys

import pytest
import timm
import torch
import torch.nn.functional as F
import torchvision
from torch import nn

import cnnviz as viz
from cnnviz.models import hardware
from cnnviz.models.extractor import Extractor
from nets import CPU, chain, output_of, small_cnn, with_real_statistics

FAMILIES = [
    ("resnet18", ["layer1.0.conv1", "layer3.1"], 64),
    ("vgg11", ["features.3", "features.14"], 64),
    ("inception_v3", ["Mixed_5b", "Mixed_6c"], 96),
    ("densenet121", ["features.denseblock1", "features.transition2"], 64),
    ("mobilenetv3_small_100", ["blocks.1.0", "blocks.3.1"], 64),
    ("efficientnet_b0", ["blocks.1.0.conv_dw", "blocks.4.1"], 64),
    ("tf_efficientnet_lite0", ["blocks.2.1"], 65),
    ("convnext_atto", ["stages.1.blocks.0", "stages.2"], 64),
    ("nf_resnet26", ["stages.1"], 64),
]


def response(outputs, x):
    (gradient,) = torch.autograd.grad(sum(each.float().square().mean() for each in outputs), x)
    return torch.cat([each.detach().float().flatten() for each in outputs]), gradient.flatten()


def error(actual, expected):
    return ((actual - expected).norm() / expected.norm()).item()


def calls(network):
    return [node.name for node in network.backend._graph_for(None).nodes]


@pytest.mark.parametrize(("name", "layers", "side"), FAMILIES)
def test_activations_and_gradients_match_the_plain_model(name, layers, side):
    module = with_real_statistics(timm.create_model(name, num_classes=3))
    for part_name, weights in module.named_parameters():
        if "gamma" in part_name or "gain" in part_name:
            nn.init.constant_(weights, 0.5)  # They start at zero, which turns the blocks off.
    model = viz.Model(module, (3, side, side), mean=0.4, std=0.25)
    x = torch.rand(2, 3, side + 7, side + 16, requires_grad=True)
    expected = response([output_of(module, layer, (x - 0.4) / 0.25) for layer in layers], x)

    network = Extractor(model, layers, CPU, "fp32")
    activations, gradient = response(network(x).values(), x)
    assert network.backend.knows_graph
    assert error(activations, expected[0]) < 1e-4
    assert error(gradient, expected[1]) < 2e-2

    network = Extractor(model, layers, CPU, "bf16")
    activations, gradient = response(network(x).values(), x)
    assert network.precision == "bf16"
    assert error(activations, expected[0]) < 0.05
    assert F.cosine_similarity(gradient, expected[1], dim=0) > 0.8


def test_batch_norm_is_folded_and_the_network_is_cut():
    network = Extractor(viz.Model(small_cnn(), (3, 8, 8)), ["relu1"], CPU)
    assert calls(network)[1:] == ["conv2d", "relu_"]


def test_a_tapped_convolution_keeps_its_own_output():
    module, x = small_cnn(), torch.rand(2, 3, 8, 8)
    network = Extractor(viz.Model(module, (3, 8, 8)), ["conv1", "conv2", "relu2"], CPU)
    assert network.backend.knows_graph
    for reader in (network, network.exact):
        for name, actual in reader(x).items():
            torch.testing.assert_close(actual, output_of(module, name, x))
        assert reader(x)["conv2"].min() < 0


class Tangled(nn.Module):
    """Registered in a misleading order, with one convolution reused and one read twice."""

    def __init__(self):
        super().__init__()
        self.shared, self.second_norm = nn.Conv2d(3, 3, 3, padding=1), nn.BatchNorm2d(3)
        self.forked, self.first_norm = nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3)
        self.last_norm, self.end = nn.BatchNorm2d(3), nn.Identity()

    def forward(self, x):
        x = self.second_norm(self.shared(self.first_norm(self.shared(x)).relu_()))
        fork = self.forked(x)
        x = self.last_norm(fork)
        x += fork
        return self.end(x)


class WritesThroughAView(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.end = nn.Conv2d(3, 4, 3), nn.Identity()

    def forward(self, x):
        x = self.conv(x)
        x[:, :2].mul_(-3)
        return self.end(x)


@pytest.mark.parametrize(("kind", "simplified"), [(Tangled, True), (WritesThroughAView, False)])
def test_data_flow_decides_what_is_simplified(kind, simplified):
    module, x = with_real_statistics(kind()), torch.rand(3, 3, 8, 8)
    network = Extractor(viz.Model(module, (3, 8, 8)), ["end"], CPU)
    assert network.backend.knows_graph == simplified
    torch.testing.assert_close(network(x)["end"], module(x))


def test_a_custom_backward_pass_is_honoured():
    class Sign(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.sign()

        @staticmethod
        def backward(ctx, gradient):
            return gradient

    class Binarize(nn.Module):
        def forward(self, x):
            return Sign.apply(x)

    module = chain(a=nn.Conv2d(3, 4, 3), sign=Binarize(), b=nn.Conv2d(4, 4, 3))
    x = torch.rand(1, 3, 8, 8, requires_grad=True)
    actual = response(Extractor(viz.Model(module, (3, 8, 8)), ["b"], CPU)(x).values(), x)
    torch.testing.assert_close(actual, response([module(x)], x))


def test_half_precision_gives_way_where_it_overflows():
    module = chain(conv=nn.Conv2d(3, 4, 3))
    module.conv.weight.data *= 1e7
    assert Extractor(viz.Model(module, (3, 8, 8)), ["conv"], CPU, "fp16").precision == "fp32"


def test_each_call_of_a_module_has_its_own_name():
    module = with_real_statistics(torchvision.models.resnet50())
    model, x, seen = viz.Model(module, (3, 32, 32)), torch.rand(1, 3, 32, 32), []
    with pytest.raises(viz.Error, match=r"layer1\.0\.relu#1, layer1\.0\.relu#2, layer1\.0\.relu#3"):
        model.layer("layer1.0.relu")
    actual = Extractor(model, ["layer1.0.relu#2"], CPU, "fp32")(x)["layer1.0.relu#2"]
    module.layer1[0].relu.register_forward_hook(lambda *io: seen.append(io[2].clone()))
    module(x)
    torch.testing.assert_close(actual, seen[1], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "expected"), [("mobilenetv3_large_100", "fp32"), ("resnet18", "bf16")]
)
def test_a_cpu_takes_bf16_only_where_it_pays(name, expected, monkeypatch):
    monkeypatch.setattr(hardware, "has_bf16", lambda: True)
    logits = viz.Model(timm.create_model(name), (3, 96, 96)).layer(viz.LOGITS)
    assert hardware.pick_precision("auto", CPU, logits.footprint, logits.products) == expected


def test_a_cpu_that_is_held_to_avx2_has_no_bf16():
    asking = "from cnnviz.models.hardware import has_bf16; print(has_bf16())"
    held = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    assert subprocess.check_output([sys.executable, "-c", asking], env=held).strip() == b"False"


def test_graphs_for_other_shapes_share_their_weights():
    class Reading(nn.Conv2d):
        def forward(self, x):
            return super().forward(x / x.shape[2])

    network = Extractor(viz.Model(chain(conv=Reading(3, 4, 3)), (3, 8, 8)), ["conv"], CPU)
    graphs = [network.backend._graph_for(torch.Size([1, 3, side, side])) for side in (8, 9, 10)]
    assert len(set(graphs)) == 3
    assert len({graph.nodes[-1].args[1].data_ptr() for graph in graphs}) == 1


def test_a_kernel_that_spans_an_axis_gives_the_same_maps():
    conv = nn.Conv2d(2, 3, (4, 20), stride=(2, 1))
    network = Extractor(viz.Model(nn.Sequential(conv), (2, 11, 20)), ["0"], CPU)
    for x in (torch.rand(2, 2, 11, 20), torch.rand(1, 2, 9, 23)):
        torch.testing.assert_close(network(x)["0"], conv(x))
    assert network.backend.knows_graph
