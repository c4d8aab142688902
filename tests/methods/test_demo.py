from pathlib import Path

import pytest
import torch
from PIL import Image

import cnnviz as viz
import strangers
from cnnviz.domains.image import mnist
from cnnviz.methods.demo import CLASS_STEPS
from nets import SHARED, needs_shared


@pytest.fixture(scope="module")
def drawn():
    model = viz.load("digits")
    return {
        step: viz.maximize(model, viz.Class(), seed=7, **options).inputs
        for step, options in CLASS_STEPS.items()
    }


def test_the_demo_says_where_its_five_figures_are(cli):
    status, out, _ = cli("demo -o figures")
    assert status == 0 and [Path(line).name[0] for line in out.split()] == list("12345")
    assert all(Image.open(line).width > 500 for line in out.split())


def test_noise_is_called_a_digit_and_l1_leaves_strokes(drawn):
    model = viz.load("digits")
    x = (drawn["unconstrained"] - model.space.mean[0]) / model.space.std[0]
    assert model.module(x).softmax(1).diagonal().min() > 0.99
    assert drawn["l1"].mean() < 0.2 < drawn["unconstrained"].mean()


def test_no_living_unit_is_left_blank():
    result = viz.maximize(viz.load("digits"), viz.Neuron("relu3", range(30)))
    for x, status in zip(result.inputs, result.status, strict=True):
        assert status == "dead" or x.max() - x.min() > 0.5


@needs_shared
def test_the_defaults_draw_digits_that_another_network_reads(drawn):
    real = mnist.read_digits(SHARED / "mnist").training

    def likeness(pictures):
        def nearest(digit):
            rows = torch.cat(
                [pictures[digit][None], real.inputs[real.targets == digit][:400] / 255]
            )
            return torch.corrcoef(rows.flatten(1))[0, 1:].max()

        return sum(map(nearest, range(10))) / 10

    raw, l1, default = map(likeness, drawn.values())
    assert raw < l1 < default and default > 0.6
    reader = strangers.Mnist()
    reader.load_state_dict(torch.load(SHARED / "checkpoints/hanssen/mnist_cnn.pt"))
    read = reader((drawn["default"] - 0.1307) / 0.3081).argmax(1)
    assert (read == torch.arange(10)).sum() >= 9
