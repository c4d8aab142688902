"""An input reaches a model as that model expects it, and what was done to it is said."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers as hf
from PIL import Image, ImageFilter, ImageOps
from torch import nn

import cnnviz as viz
from cnnviz.io.pixels import to_picture, to_pixels
from menagerie import BLOCKS, STAGES
from nets import SHARED, needs_shared, small_model


def photo(size):
    picture = to_picture(torch.rand(3, 40, 40)).resize(size, Image.Resampling.NEAREST)
    picture.save("photo.jpg")
    return Image.open("photo.jpg")


def from_timm(name):
    module = timm.create_model(name).eval()
    torch.save(module.state_dict(), "w.pt")
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=module))
    return viz.load(name, weights="w.pt"), lambda picture: module(transform(picture)[None])


def from_torchvision(name):
    module = torchvision.models.get_model(name).eval()
    torch.save(module.state_dict(), "w.pt")
    transform = torchvision.models.get_model_weights(name).DEFAULT.transforms()
    model = viz.load(f"torchvision:{name}", weights="w.pt")
    return model, lambda picture: module(transform(picture)[None])


def from_transformers(processor, is_vit=False):
    names = {"id2label": dict(enumerate(["cat", "dog, hound", "eel"]))}
    module = hf.ResNetForImageClassification(hf.ResNetConfig(**STAGES, **names))
    if is_vit:
        module = hf.ViTForImageClassification(hf.ViTConfig(**BLOCKS, intermediate_size=8, **names))
    module.eval().save_pretrained("saved")
    processor.save_pretrained("saved")
    model = viz.load("saved")
    assert model.class_name(1) == "dog"
    return model, lambda picture: module(**processor(picture, return_tensors="pt")).logits


PUBLISHED = {
    "timm": lambda: from_timm("test_resnet"),
    "timm, squashed": lambda: from_timm("convnext_atto.d2_in1k"),
    "torchvision": lambda: from_torchvision("squeezenet1_1"),
    "transformers": lambda: from_transformers(
        hf.ConvNextImageProcessor(size={"shortest_edge": 64})
    ),
    "transformers, squashed": lambda: from_transformers(
        hf.ViTImageProcessor(size={"height": 96, "width": 96}), is_vit=True
    ),
    "transformers, BGR": lambda: from_transformers(hf.MobileViTImageProcessor()),
}


@pytest.mark.parametrize("library", PUBLISHED)
def test_a_photo_gets_its_librarys_own_preprocessing(library):
    model, theirs = PUBLISHED[library]()
    for size in ((1501, 1000), (37, 90), model.space.size):
        expected = theirs(photo(size))[0]
        found = viz.activations(model, "photo.jpg", viz.LOGITS).maps[viz.LOGITS]
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    assert "untrained" not in viz.kernels(model).settings


def test_a_result_goes_back_in_as_it_is():
    model, _ = PUBLISHED["timm"]()
    drawn = viz.maximize(model, viz.Class(3), steps=2)
    for given in (drawn.save("drawn.png"), drawn.pictures()[0], drawn.inputs[0]):
        found = viz.activations(model, given)
        assert torch.equal(found.input, drawn.inputs[0]) and "prepared" not in found.settings


@pytest.mark.parametrize(
    ("fit", "said", "bands"),
    [
        (None, "cropped to the middle 33%", [1, 1, 1]),
        ("squash", "squashed", [0, 1, 2]),
        ("pad", "padded", [0, 1, 2]),
    ],
)
def test_a_wide_picture_is_fitted_as_asked(fit, said, bands):
    wide = torch.eye(3).repeat_interleave(48, 1)[:, None].expand(3, 48, 144)
    found = viz.attribute(small_model(fit=fit), wide)
    (x,) = (each.input for each in found.evidence)
    assert x[:, 12, [3, 12, 20]].argmax(0).tolist() == bands and found.settings["prepared"] == [
        said
    ]
    assert x[:, :8].any() == (fit != "pad")


def test_inverting_is_said_and_recorded(cli):
    x = torch.randint(256, (3, 24, 24)) / 255
    torch.testing.assert_close(viz.activations(small_model(invert=True), x).input, 1 - x)
    ImageOps.invert(viz.maximize(viz.load("digits"), viz.Class(3)).pictures()[0]).save("paper.jpg")
    status, _, err = cli("activations paper.jpg -m digits -o out")
    assert status == 0 and "Input: inverted." in err and "Likeliest: 3 " in err
    assert json.loads(Path("out/results.json").read_text())["settings"]["prepared"] == ["inverted"]
    assert "inverted" not in cli("activations paper.jpg -m digits --no-invert")[2]


def photographed(digit, draw):
    """Thin blue ink, off centre, on unevenly lit grey paper."""
    side, ink = draw.integers(150, 400), Image.new("L", (640, 480))
    strokes = digit.resize((side, side)).filter(ImageFilter.MinFilter(side // 30 | 1))
    ink.paste(strokes, (draw.integers(640 - side), draw.integers(480 - side)))
    light = np.linspace(*draw.uniform(0.5, 0.9, 2), 640) + draw.normal(0, 0.015, (480, 640))
    kept = 1 - to_pixels(ink) * torch.tensor([0.8, 0.75, 0.4]).view(3, 1, 1)
    return to_picture(kept * torch.from_numpy(light))


def accuracy_on_photos(digits, labels):
    model, draw = viz.load("digits"), np.random.default_rng(0)
    read = [viz.activations(model, photographed(each, draw)).predictions[0][0] for each in digits]
    return np.mean([name == str(label) for name, label in zip(read, labels, strict=True)])


def test_the_digit_network_reads_a_photographed_digit():
    assert (
        accuracy_on_photos(viz.maximize(viz.load("digits"), viz.Class()).pictures(), range(10))
        >= 0.8
    )


@needs_shared
def test_it_reads_photographs_of_real_digits():
    pictures, labels = (gzip.decompress(f.read_bytes()) for f in sorted(SHARED.glob("mnist/*.gz")))
    digits = np.frombuffer(pictures, np.uint8, offset=16).reshape(-1, 28, 28)[-50:]
    assert accuracy_on_photos(map(Image.fromarray, digits), labels[-50:]) >= 0.92


@pytest.mark.parametrize("given", [(24, 32, 12), (48, 64, 24), (12, 32, 24)])
def test_a_volume_with_its_axes_in_another_order_is_refused(given):
    model = viz.Model(nn.Sequential(nn.Conv3d(1, 2, 3)), (1, 12, 24, 32))
    with pytest.raises(viz.Error, match="axes in another order"):
        viz.activations(model, torch.rand(given), "0")
    found = viz.activations(model, torch.rand(20, 48, 64), "0")
    assert found.settings["prepared"] == ["resampled to 12x24x32"]
