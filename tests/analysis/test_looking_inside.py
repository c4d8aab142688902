import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import cnnviz as viz
from cnnviz.io.pixels import to_picture
from cnnviz.models import hardware
from cnnviz.models.placement import box_around, over_input
from nets import chain, output_of, small_cnn, small_model

PHOTO = torch.randint(256, (3, 24, 24), generator=torch.Generator().manual_seed(0)) / 255


def test_the_effective_field_is_the_middle_of_the_theoretical_one():
    module = nn.Sequential(*(nn.Conv2d(1, 1, 3, padding=1, bias=False) for _ in range(8)))
    for conv in module:
        conv.weight.data.fill_(1 / 9)
    field = viz.receptive_field(viz.Model(module, (1, 32, 40)), viz.Neuron("7", 0, at=(10, 25)))
    assert field.theoretical == (slice(2, 19), slice(17, 34))
    # Eight boxes of three make nearly a Gaussian of variance 16 / 3, with 90% within 3.8.
    assert field.effective == (slice(6, 15), slice(21, 30))
    assert field.influence.sum() == pytest.approx(field.influence[field.theoretical].sum()) == 1


def test_a_map_without_its_rim_lies_where_its_neurons_look():
    layer = viz.Model(chain(conv=nn.Conv2d(1, 1, 5, stride=2)), (1, 21, 21)).layer("conv")
    values = torch.zeros(layer.size)
    values[1, 6] = 1
    assert divmod(over_input(values, layer, (21, 21)).argmax().item(), 21) == (4, 14)
    assert box_around(layer, 1 * 9 + 6, (21, 21)) == (slice(2, 7), slice(12, 17))


def test_kernels_are_the_weights_as_applied():
    module = small_cnn()
    nn.utils.parametrizations.weight_norm(module.conv2).parametrizations.weight.original0.data *= 3
    model = viz.Model(module, (3, 24, 24))
    first, deep = viz.kernels(model), viz.kernels(model, "conv2", [5, 1])
    assert first.in_colour and torch.equal(first.weights, module.conv1.weight)
    torch.testing.assert_close(deep.weights, module.conv2.weight[[5, 1]])
    weights = module.conv1.weight[0]
    expected = to_picture(0.5 + weights / weights.abs().max() / 2)
    assert next(first.entries()).picture.tobytes() == expected.tobytes()
    with pytest.raises(viz.Error, match="nearest that has is conv2"):
        viz.kernels(model, "relu2")


def test_a_dense_layers_weights_are_shaped_like_what_it_reads():
    assert viz.kernels(viz.load("digits"), "fc1", 0).weights.shape == (1, 50, 5, 5)


def test_feature_maps_are_the_layers_own_strongest_first():
    module = small_cnn()
    found = viz.activations(viz.Model(module, (3, 24, 24)), PHOTO, "conv2", count=5)
    expected = output_of(module, "conv2", PHOTO[None])[0]
    torch.testing.assert_close(found.maps["conv2"], expected)
    order = expected.mean((1, 2)).argsort(descending=True)[:5].tolist()
    assert [entry.details["filter"] for entry in found.entries()] == order


def test_without_a_layer_the_way_ends_in_the_predictions():
    module = small_cnn()
    found = viz.activations(viz.Model(module, (3, 24, 24), labels=list("abcd")), PHOTO)
    chances = module(PHOTO[None]).softmax(1)[0]
    assert list(found.maps) == ["relu1", "relu2"]
    assert found.predictions[0] == ("abcd"[chances.argmax()], pytest.approx(chances.max().item()))


def test_labels_stay_text_in_figures():
    model = small_model(labels=[r"$\nonsense{$", "$x$", "猫", "_"])
    for found in (viz.activations(model, PHOTO), viz.attribute(model, PHOTO, range(4))):
        assert Image.open(found.save("figure.png")).width > 300


@pytest.mark.parametrize("shape", [(2, 64), (24, 12, 12), (3, 6, 8, 8)])
def test_every_analysis_takes_what_is_not_a_picture(shape):
    conv = (nn.Conv1d, nn.Conv2d, nn.Conv3d)[len(shape) - 2](shape[0], 4, 3)
    features = conv(torch.zeros(1, *shape)).numel()
    module = chain(conv=conv, relu=nn.ReLU(), flat=nn.Flatten(), fc=nn.Linear(features, 3))
    model, data = viz.Model(module, shape), torch.rand(5, *shape)
    findings = [
        viz.kernels(model),
        viz.activations(model, data[0]),
        viz.activations(model, data[0], "fc"),
        viz.attribute(model, data[0], method=["gradcam", "occlusion", "integrated"]),
        viz.exemplars(model, data, viz.Filter("relu", 1), steps=2),
        viz.receptive_field(model, viz.Neuron("conv", 0)),
    ]
    for number, found in enumerate(findings):
        index = json.loads((found.save(str(number)) / "results.json").read_text())
        assert all(Path(str(number), each["file"]).exists() for each in index["results"])


@pytest.mark.parametrize(
    ("line", "shape"),
    [
        ("kernels --layer conv2 --filter 3", (25, 3, 3)),
        ("activations in.png --layer relu2", (11, 11)),
        ("attribute in.png --class 7 --method saliency,gradcam", (1, 28, 28)),
        ("layers --layer conv2 --image in.png --at 1,1", (28, 28)),
    ],
)
def test_commands_write_their_numbers(cli, line, shape):
    to_picture(PHOTO).save("in.png")
    assert cli(f"{line} -m digits -o out")[:2] == (0, "out\n")
    first = json.loads(Path("out/results.json").read_text())["results"][0]
    assert np.load(Path("out", first["data"])).shape == shape and Path("out/grid.png").exists()


@pytest.mark.parametrize("call", [viz.activations, viz.invert])
def test_a_job_that_cannot_fit_is_refused_before_the_picture_is_enlarged(call, monkeypatch):
    model = small_model()
    monkeypatch.setattr(type(model.space.reader), "read", None)
    monkeypatch.setattr(hardware, "free_bytes", lambda _: 10**9)
    with pytest.raises(viz.Error, match=r"GB free.*--size"):
        call(model, PHOTO, "conv2", size=14000)
