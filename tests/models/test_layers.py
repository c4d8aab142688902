import random

import pytest
import timm
import torch
from torch import nn

import cnnviz as viz
from nets import chain, small_model


def test_the_table_is_in_execution_order():
    rows = [layer.summary() for layer in viz.layers(small_model())]
    assert [row["name"] for row in rows][:4] == ["conv1", "norm1", "relu1", "pool"]
    assert rows[4] == {
        "name": "conv2",
        "kind": "Conv2d",
        "shape": (12, 12, 12),
        "parameters": 12 * 8 * 9 + 12,
        "receptive_field": (8, 8),
        **{"kernel": (3, 3), "stride": (1, 1), "padding": (1, 1), "dilation": (1, 1)},
        "dense_parameters": sum(p.numel() for p in nn.Linear(8 * 144, 12 * 144).parameters()),
    }
    assert rows[-1]["receptive_field"] == "global"


def test_geometry_is_each_layers_own():
    module = chain(
        dilated=nn.Conv2d(1, 2, (3, 5), (2, 1), (0, 4), (3, 2), bias=False),
        mirrored=nn.Conv2d(2, 2, 3, padding=1, padding_mode="reflect"),
        block=chain(pool=nn.MaxPool2d(3, 2, 1)),
    )
    dilated, mirrored, pool, block = viz.Model(module, (1, 21, 20)).layers
    assert (dilated.kernel, dilated.stride) == ((3, 5), (2, 1))
    assert (dilated.padding, dilated.dilation) == ((0, 4), (3, 2))
    assert dilated.dense_parameters == 21 * 20 * 2 * 8 * 20
    assert (mirrored.padding, mirrored.dense_parameters) == ((1, 1), 321 * 320)
    assert (pool.kernel, pool.stride, pool.dense_parameters) == ((3, 3), (2, 2), None)
    assert block.kernel == ()


def test_vgg16_has_its_known_receptive_fields():
    model = viz.Model(timm.create_model("vgg16").features, (3, 32, 32))
    assert [model.layer(str(i)).receptive_field[0] for i in (7, 14, 21, 28)] == [14, 40, 92, 196]


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.narrow = nn.Conv2d(1, 1, 1)
        self.wide = nn.Conv2d(1, 1, (5, 3), padding="same")

    def forward(self, x):
        return self.narrow(x) + self.wide(x)


def random_part(draw):
    kernel = (draw.randint(1, 3), draw.randint(1, 3))
    return draw.choice(
        [
            nn.Conv2d(1, 1, kernel, draw.randint(1, 2), draw.randint(0, 2), draw.randint(1, 2)),
            nn.AvgPool2d(draw.randint(2, 3), draw.randint(1, 2), draw.randint(0, 1)),
            nn.ZeroPad2d((0, 1, 2, 0)),
            Branches(),
        ]
    )


@pytest.mark.parametrize("seed", range(12))
def test_fields_are_the_support_of_the_gradient(seed):
    draw = random.Random(seed)
    module = nn.Sequential(*(random_part(draw) for _ in range(4)))
    x = torch.rand(1, 1, 96, 80, requires_grad=True)
    output = module(x)[0, 0]
    position = [extent // 2 for extent in output.shape]
    support = torch.autograd.grad(output[*position], x)[0][0, 0].nonzero()
    spans = viz.Model(module, (1, 96, 80)).layer("3").spans
    for axis, span in enumerate(spans):
        assert span.at(position[axis]) == range(support[:, axis].min(), support[:, axis].max() + 1)
    assert len(spans) == 2


def test_global_mixing_is_called_global():
    module = chain(conv=nn.Conv2d(3, 4, 3), norm=nn.GroupNorm(2, 4), after=nn.Conv2d(4, 4, 3))
    assert viz.Model(module, (3, 16, 16)).layer("after").receptive_field == "global"
    squeeze_excite = viz.Model(timm.create_model("efficientnet_b0"), (3, 64, 64))
    assert squeeze_excite.layer("blocks.0.0.conv_dw").receptive_field == (7, 7)
    assert squeeze_excite.layer("blocks.0.0").receptive_field == "global"


def test_channels_last_outputs_are_listed_channels_first():
    model = viz.Model(timm.create_model("convnext_tiny"), (3, 64, 96))
    layer = model.layer("stages.0.blocks.0.mlp.fc1")
    assert (layer.shape, layer.receptive_field) == ((384, 16, 24), (28, 28))


def test_a_misspelt_layer_gets_the_nearest_names():
    with pytest.raises(viz.Error, match=r"Nearest: conv2"):
        small_model().layer("cnv2")
