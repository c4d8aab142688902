"""Outputs are read as what they are."""

import json
from pathlib import Path

import pytest
import timm
import torch
import torch.nn.functional as F
from torch import nn

import cnnviz as viz
from cnnviz.errors import Notice
from cnnviz.io.pixels import to_picture
from menagerie import CASES, Wrapped
from nets import chain, small_cnn, small_model

SHAPE = (3, 48, 48)


def counter(rows, bias=0.0, *, end=(), is_map=False):
    """Each output weighs the redness and the blueness of the picture by its row."""
    module = chain(conv=nn.Conv2d(3, 2, 1, bias=False), relu=nn.ReLU(), pool=nn.AvgPool2d(4))
    module.conv.weight.data = torch.tensor([[1.0, 0, -1], [-1, 0, 1]]).view(2, 3, 1, 1)
    module.head = nn.Conv2d(2, len(rows), 1)
    module.head.weight.data = torch.tensor(rows).float()[..., None, None]
    module.head.bias.data.fill_(bias)
    return module.extend([*([] if is_map else [nn.AdaptiveAvgPool2d(1), nn.Flatten()]), *end])


def scene(**corners):
    x = torch.full(SHAPE, 128 / 255)
    for name, (top, left, side) in corners.items():
        colour = [0.0, 0, 1] if name == "blue" else [1.0, 0, 0]
        x[:, top : top + side, left : left + side] = torch.tensor(colour).view(3, 1, 1)
    return x


def peak(evidence):
    return (evidence.map > 0.9 * evidence.map.max()).nonzero().float().mean(0).tolist()


BOTH = scene(red=(4, 4, 8), blue=(24, 28, 16))
RED, BLUE = pytest.approx([7.5, 7.5], abs=1), pytest.approx([31.5, 35.5], abs=1)


@pytest.mark.parametrize(
    ("end", "options"),
    [([nn.Sigmoid()], {}), ([], {"task": "binary"}), ([], {"labels": ["blue", "red"]})],
)
def test_one_logit_is_two_classes(end, options):
    model = viz.Model(counter([[30, -30]], end=end), SHAPE, **options)
    (predicted,), (asked,) = (viz.attribute(model, BOTH, n).evidence for n in (None, 1))
    assert (predicted.unit[:7], predicted.score) == ("class 0", pytest.approx(2.5))
    assert (peak(predicted), peak(asked)) == (BLUE, RED)
    chances = [chance for _, chance in viz.activations(model, BOTH).predictions]
    assert chances == pytest.approx(torch.tensor([2.5, -2.5]).sigmoid().tolist())
    drawn = viz.maximize(model, viz.Class(), steps=20).inputs.mean((2, 3))
    assert (drawn[:, 0] > drawn[:, 2]).tolist() == [False, True]
    assert viz.fool(
        model, 1, BOTH + torch.tensor([-0.01, 0, -0.02]).view(3, 1, 1) * BOTH
    ).fooled == [True]


def test_independent_sigmoids_judge_fooling_and_deletion():
    module = counter([[40, 0], [0, 40]], -8, end=[nn.Sigmoid()])
    model = viz.Model(module, SHAPE)
    for epsilon in (0.02, 0.4):
        result = viz.fool(model, 0, scene(red=(0, 0, 4)), epsilon=epsilon, steps=40)
        real = module(result.inputs)[0, 0].item()
        assert result.confidences.item() == pytest.approx(real, rel=1e-4)
        assert result.fooled == [real > 0.99]
    (found,) = viz.attribute(model, scene(blue=(0, 0, 24)), 1).evidence
    assert found.deletion < 0.1


def test_a_regressor_gives_its_values_and_is_sure_of_nothing():
    module = counter([[300, 100]], 30)
    model = viz.Model(module, SHAPE)
    found = viz.activations(model, BOTH)
    assert found.predictions == [("0", pytest.approx(module(BOTH[None]).item()))]
    assert (found.settings["task"], found.settings["measure"]) == ("regression", "value")
    (found,) = viz.attribute(model, BOTH).evidence
    assert 0 < found.deletion < 0.15 * found.score
    with pytest.raises(viz.Error, match=r"plain values.*--task binary"):
        viz.fool(model, 0)


@pytest.mark.parametrize(
    ("after", "task"),
    [
        (lambda z: z, "multiclass"),
        (lambda z: (z.softmax(1) + (2 * z).softmax(1)).log() - 0.693, "multiclass"),
        (lambda z: torch.stack([z.sigmoid(), (2 * z).sigmoid()]).mean(0), "multilabel"),
        (lambda z: z.sigmoid_(), "multilabel"),
        (lambda z: z.softmax(1)[:, 1], "binary"),
        (lambda z: 100 * z.sigmoid(), "regression"),
        (torch.tanh, "regression"),
        (lambda z: z / z.norm(dim=1, keepdim=True), "embedding"),
    ],
)
def test_the_task_is_read_from_the_graph(after, task):
    module = Wrapped(after=after).eval()
    model = viz.Model(module, SHAPE)
    assert model.head.task == task
    if task not in ("multiclass", "embedding"):
        shown = dict(viz.activations(model, BOTH).predictions)
        assert shown["1"] == pytest.approx(
            module(BOTH[None]).flatten()[min(1, len(shown) - 2)].item(), rel=1e-4
        )


@pytest.mark.parametrize("name", ["resnet10t", "test_vit", "test_efficientnet"])
def test_a_backbone_without_its_classifier_is_an_embedding(name):
    assert viz.Model(timm.create_model(name, num_classes=0), (3, 160, 160)).head.task == "embedding"


def test_an_embedding_is_explained_by_its_likeness_to_another(cli):
    module = counter([[1, 0], [0, 1]], 0.01)
    model = viz.Model(module, SHAPE, task="embedding")
    for other, place in ((scene(red=(9, 9, 30)), RED), (scene(blue=(9, 9, 30)), BLUE)):
        (found,) = viz.attribute(model, BOTH, viz.Similarity(other)).evidence
        cosine = F.cosine_similarity(module(BOTH[None]), module(other[None])).item()
        assert (found.score, peak(found)) == (pytest.approx(cosine), place)
    to_picture(BOTH).save("a.png")
    assert cli("attribute a.png -m digits --similar-to a.png --layer relu3 -o out")[0] == 0
    (record,) = json.loads(Path("out/results.json").read_text())["results"]
    assert (record["unit"], record["score"]) == ("similarity to a.png", pytest.approx(1))


@pytest.mark.parametrize("method", ["gradcam", "saliency", "occlusion"])
def test_a_segmenters_class_is_explained_over_a_region(method):
    module = counter([[0, 0], [9, -1], [-1, 9]], is_map=True, end=[nn.Upsample(scale_factor=4)])
    model = viz.Model(module, SHAPE, labels=["background", "red", "blue"])
    x, region = scene(red=(4, 4, 8), more=(32, 8, 12), blue=(0, 24, 20)), torch.zeros(48, 48)
    region[4:12, 4:12] = 1
    (whole,), (part,) = (
        viz.attribute(model, x, method=method, region=r).evidence for r in (None, region)
    )
    assert (whole.unit, part.unit) == ("class 2 blue", "class 1 red in the region")
    assert part.score == pytest.approx(9) and part.map[:18, :18].sum() == pytest.approx(
        part.map.sum().item()
    )
    with pytest.raises(viz.Error, match="needs a map for each class"):
        viz.attribute(small_model(), x, 0, region=region)


def test_a_detectors_default_class_is_an_object():
    module = CASES["transformers detr"].module()
    module.class_labels_classifier.bias.data[[2, 4]] += torch.tensor([10.0, 20])
    assert viz.attribute(viz.Model(module, SHAPE), BOTH).evidence[0].unit == "class 2"


@pytest.mark.parametrize(
    "labels",
    [
        {1: "b", 0: "a", 3: "d", 2: "c"},
        {"d": 3, "a": 0, "b": 1, "c": 2},
        "names.json",
        "config.json",
    ],
)
def test_labels_in_a_dict_are_its_names(labels):
    Path("names.json").write_text('["a", "b", "c", "d"]')
    Path("config.json").write_text('{"id2label": {"0": "a", "1": "b", "2": "c", "3": "d"}}')
    assert small_model(labels=labels).labels == list("abcd")


def test_a_number_is_a_name_before_it_is_a_position(cli):
    Path("names.txt").write_text("\n".join(map(str, range(1, 11))))
    line = "maximize -m digits --labels names.txt --steps 1 -o out --class"
    assert cli(line, "1-2,10")[0] == 0
    units = [each["unit"] for each in json.loads(Path("out/results.json").read_text())["results"]]
    assert units == ["class 0 named 1", "class 1 named 2", "class 9 named 10"]
    status, _, err = cli(line, "0")
    assert status == 1 and "No class is named 0" in err


ENDINGS = {
    "both sides of a sigmoid": lambda z: torch.cat([1 - z[:, :1].sigmoid(), z[:, :1].sigmoid()], 1),
    "softmax in double": lambda z: z.softmax(1).double(),
    "softmax by hand": lambda z: z.exp() / z.exp().sum(1, keepdim=True),
    "sigmoid by hand": lambda z: 1 / (1 + (-z).exp()),
    "merged classes": lambda z: z.softmax(1) @ torch.eye(2)[[0, 0, 0, 1]],
    "two softmaxes": lambda z: z.view(-1, 2, 2).softmax(2).flatten(1),
    "a score and a box": lambda z: torch.cat([z[:, :1].sigmoid(), z[:, 1:]], 1),
}


@pytest.mark.parametrize("ending", ENDINGS.values(), ids=ENDINGS)
def test_probabilities_are_never_squashed_again_however_they_are_written(ending):
    class Ended(nn.Sequential):
        def forward(self, x):
            return ending(super().forward(x))

    module, x = Ended(small_cnn()), torch.rand(3, 24, 24)
    found = dict(viz.activations(viz.Model(module, x.shape), x).predictions)
    assert found == pytest.approx({str(n): p for n, p in enumerate(module(x[None])[0].tolist())})


@pytest.mark.parametrize("task", ["segmentation", "detection"])
def test_a_task_that_the_outputs_cannot_have_is_refused(task):
    with pytest.raises(viz.Error, match="this model gives one"):
        viz.activations(viz.Model(small_cnn(), (3, 24, 24), task=task), torch.rand(3, 24, 24))


@pytest.mark.parametrize("text", ["0,red\n1,blue", "{0: 'red',\n 1: 'blue'}", "0\tred\n1\tblue\n"])
def test_numbered_labels(text):
    Path("labels.txt").write_text(text)
    assert viz.Model(small_cnn(3, 2), (3, 24, 24), labels="labels.txt").labels == ["red", "blue"]


def test_all_methods_are_those_that_suit_the_model_and_an_empty_map_says_so():
    module = small_cnn()
    module.relu2 = nn.Softplus()
    module.fc.weight.data[0] = -1
    with pytest.warns(Notice) as notices:
        found = viz.attribute(
            viz.Model(module, (3, 24, 24)), torch.rand(3, 24, 24), 0, method="all"
        )
    assert len(found.evidence) == 5 and "guided" not in found.settings["methods"]
    assert found.evidence[0].is_empty and not found.evidence[1].is_empty
    assert {"empty" in str(each.message) for each in notices} == {True, False}
