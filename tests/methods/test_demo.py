from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import cnnviz as viz
import strangers
from cnnviz.domains.image import mnist
from cnnviz.methods.demo import CLASS_STEPS
from cnnviz.models.loading.checkpoints import read_checkpoint
from nets import SHARED, needs_shared, output_of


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
    for line, cells in zip(out.split(), (50, 100, 10, 10, 10), strict=True):
        # The figure's ground is white, so what is dark is the pictures, and text.
        levels = torch.tensor(np.array(Image.open(line).convert("L")))
        dark = (levels < 128).sum() / (cells * 112**2)
        assert 0.3 < dark < 0.97, "the pictures are neither missing nor empty"


def test_noise_is_called_a_digit_and_l1_leaves_strokes(drawn):
    model = viz.load("digits")
    x = (drawn["unconstrained"] - model.space.mean[0]) / model.space.std[0]
    assert model.module(x).softmax(1).diagonal().min() > 0.99
    assert drawn["l1"].mean() < 0.2 < drawn["unconstrained"].mean()


def test_no_living_unit_is_left_blank():
    result = viz.maximize(viz.load("digits"), viz.Neuron("relu3", range(30)))
    model = viz.load("digits")
    digits = viz.maximize(model, viz.Class(), quality="draft").inputs
    fires = output_of(model.module, "relu3", model.space.encode(digits))[:, :30].amax(0) > 0
    is_alive = torch.tensor([status == "ok" for status in result.status])
    assert fires.sum() > 15 and is_alive[fires].all()
    assert all(x.max() - x.min() > 0.5 for x in result.inputs[fires])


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
    reader.load_state_dict(
        read_checkpoint(SHARED / "checkpoints/hanssen/mnist_cnn.pt", allow_pickle=False)
    )
    read = reader((drawn["default"] - 0.1307) / 0.3081).argmax(1)
    assert (read == torch.arange(10)).sum() >= 9
