"""What 0.2.0 stored still opens, whole. It made the samples from noise and the bundled network."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import cnnviz as viz

RELEASED = Path(__file__).with_name("released")
ATLAS = {"layers": "relu2", "steps": 6}


@pytest.mark.parametrize(
    ("kind", "example", "answer"),
    [
        ("text", "दिल good 很好吃", ("1", 0.600645)),
        ("go", viz.spaces.Position(np.eye(5, dtype=int)), ("C3", 0.066391)),
        ("speech", torch.linspace(0, 900, 7936).cos() / 4, ("1", 0.521871)),
    ],
)
def test_a_trained_model_answers_as_it_did(kind, example, answer):
    name, chance = viz.activations(viz.load(RELEASED / f"{kind}.safetensors"), example).predictions[
        0
    ]
    assert (name, chance) == (answer[0], pytest.approx(answer[1], abs=1e-5))


def test_a_folder_of_results_takes_a_rerun():
    shutil.copytree(RELEASED / "results", "out")
    viz.maximize(viz.load("digits"), viz.Class(3), steps=1).save("out")
    assert json.loads(Path("out/results.json").read_text())["format"] == 1
    assert Path("out/earlier/class-4.png").exists() and not Path("out/class-3-2.png").exists()


def test_an_atlas_extends_and_keeps_what_it_had():
    shutil.copytree(RELEASED / "atlas", "site")
    Path("real").mkdir()
    for n in range(4):
        Image.new("L", (28, 28), n * 60).save(f"real/{n}.png")
    assert viz.atlas(viz.load("digits"), "site", filters=range(3), data="real", **ATLAS).drawn == 1
    for old in RELEASED.glob("atlas/units/relu2/[01][-.][fnj]*"):
        assert Path("site/units/relu2", old.name).read_bytes() == old.read_bytes()
    assert '"drawn":3' in Path("site/pages/model.js").read_text()
    assert len(list(Path("site/units/relu2").glob("*-real.json"))) == 3


def test_an_atlas_without_a_fingerprint_still_refuses_other_code():
    shutil.copytree(RELEASED / "atlas", "site")
    model = viz.load("digits")
    model.module.relu1 = nn.Tanh()
    with pytest.raises(viz.Error, match="other model code"):
        viz.atlas(model, "site", **ATLAS)
