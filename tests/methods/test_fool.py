import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import cnnviz as viz
from nets import template_model


def chances(path):
    model = viz.load("digits")
    x = torch.tensor(np.array(Image.open(path)))[None, None] / 255
    return model.module((x - model.space.mean[0]) / model.space.std[0]).softmax(1)[0]


@pytest.fixture
def seven():
    picture = Image.new("L", (28, 28))
    ImageDraw.Draw(picture).line([(7, 8), (20, 8), (12, 23)], 255, 3)
    picture.save("seven.png")
    assert chances("seven.png")[7] > 0.9
    return "seven.png"


def test_noise_still_fools_once_it_is_read_back(cli):
    assert cli("fool -m digits --class all -o out")[0] == 0
    records = json.loads(Path("out/results.json").read_text())["results"]
    for digit, record in enumerate(records):
        assert record["fooled"] and chances(Path("out", record["file"]))[digit] > 0.99
    assert len(records) == 10


def test_a_picture_is_changed_within_epsilon(cli, seven):
    status, out, err = cli(f"fool {seven} -m digits --class 2 --epsilon 0.3 -o two.png")
    assert (status, out.split()) == (0, ["two.png", "two-figure.png"]) and "Fooled" in err
    change = np.array(Image.open("two.png"), int) - np.array(Image.open(seven))
    assert chances("two.png")[2] > 0.99 and abs(change).max() <= 0.3 * 255


def test_failure_is_said(cli, seven):
    status, _, err = cli(f"fool {seven} -m digits --class 2 --epsilon 1/255 --steps 20")
    assert status == 1 and "Not fooled" in err and chances("fool.png")[7] > 0.9


def test_the_change_is_the_least_that_does_it():
    """Each level adds 1.2 to the logit, and 99% needs 4.6: four levels."""
    signs = torch.tensor([1.0, -1.0]).repeat(32).view(1, 8, 8)
    start = torch.full((1, 8, 8), 128 / 255)
    result = viz.fool(template_model(signs * 1.2 * 255 / 64, task="binary"), 1, start)
    assert result.fooled == [True]
    torch.testing.assert_close(result.confidences, torch.tensor([4.8]).sigmoid())
    torch.testing.assert_close(result.inputs[0], start + signs * 4 / 255)


def test_a_picture_that_needs_no_change_gets_none(seven):
    result = viz.fool(viz.load("digits"), 7, seven, confidence=0.9)
    assert result.fooled == [True] and torch.equal(result.inputs[0], result.before[0])


@pytest.mark.parametrize(("options", "message"), [("-o x.jpg", "loss"), ("--epsilon 8", "8/255")])
def test_mistakes_are_refused(cli, options, message):
    status, _, err = cli(f"fool -m digits --class 1 {options}")
    assert status == 1 and message in err
