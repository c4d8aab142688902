"""Every command on a pretend CUDA card and a pretend Mac."""

import json
import os
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import soundfile
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn

import cnnviz as viz
from cnnviz.errors import Notice
from cnnviz.models import hardware
from cnnviz.tensors.resampling import resized
from nets import chain, small_model
from pretend import accelerator

NET = """
from torch import nn

def net():
    return nn.Sequential(
        nn.Conv2d(3, 6, 3, padding=1), nn.BatchNorm2d(6), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(6, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(),
        nn.AdaptiveAvgPool2d(3), nn.Flatten(), nn.Linear(72, 4),
    )

def signal():
    return nn.Sequential(nn.Conv1d(2, 4, 5), nn.ReLU())
"""
OWN = "-m {data}/net.py:net --input-shape 3x64x64"
PHOTO, OTHER, FOLDER = "{data}/pets/cat/0.png", "{data}/pets/dog/0.png", "{data}/pets"
TEXT, GO, SPEECH = (f"-m {{data}}/{kind}.safetensors" for kind in ("text", "go", "speech"))

CLIMBS = [
    f"maximize {OWN} --layer 6 --filter 0-1 --trust --transparent --data {FOLDER}",
    f"maximize {OWN} --layer 6 --neuron 1 --diverse 2 --mask {OTHER} --start {PHOTO}",
    f"maximize {OWN} --class 0,1 --interpolate 3 --like {FOLDER} --canvas phase",
    f"maximize {OWN} --class 2 --accentuate {PHOTO} --clip 0.1 --blur 1 --epsilon 0.2 --grey",
    f"maximize {OWN} --similar-to {PHOTO} --layer 6 --minimize",
    "maximize -m digits --class 3",
    "maximize -m {data}/net.py:signal --input-shape 2x64 --layer 1 --filter 0",
    f"maximize {SPEECH} --class 0",
    f"maximize {TEXT} --class 0 --diverse 2",
    f"invert {PHOTO} {OWN} --layer 2",
    f"fool {PHOTO} {OWN} --class 1 --confidence 0.9999999 --epsilon 2/255",
    f"dream {PHOTO} {OWN} --guide {OTHER} --mask {OTHER} --keep-colours --tile 32",
    f"dream {PHOTO} {OWN} --layer 6 --filter 1,2",
    f"style {PHOTO} {OWN} --style {OTHER} --style-mask {OTHER} --style {PHOTO} --tile 32",
    f"style {OWN} --style {OTHER} --size 48",
    f"exemplars {FOLDER} {OWN} --layer 6 --filter 0",
    f"atlas {OWN} --filter 0,1 --data {FOLDER}",
]
OTHERS = [
    f"layers {OWN} --layer 6 --image {PHOTO}",
    f"kernels {OWN}",
    f"style {OWN} --style {OTHER} --size 48 --loss wasserstein --steps 2",
    f"activations {PHOTO} {OWN}",
    f"attribute {PHOTO} {OWN} --method all",
    f"attribute good {TEXT} --method all",
    f"attribute {{data}}/go/0.sgf#1 {GO} --method all",
    f"maximize {GO} --class C3 --steps 8",
    f"atlas {TEXT} --filter 0 --steps 4 --data {{data}}/text.tsv",
    f"invert {PHOTO} {OWN} --layer 2 --steps 3 --frames a.gif --plot b.png",
    f"maximize {OWN} --class 1 --steps 3 --frames a.gif --precision fp16",
    f"dream {PHOTO} {OWN} --steps 2 --zoom 2 --frames a.gif",
]
TRAINING = {"images": "pets", "text": "text.tsv", "go": "go", "speech": "speech"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, noise = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    (folder / "net.py").write_text(NET)
    (folder / "text.tsv").write_text("".join(f"good w{n}\t1\nbad w{n}\t0\n" for n in range(6)))
    for name in ("pets/cat", "pets/dog", "go", "speech"):
        (folder / name).mkdir(parents=True)
    for n in range(4):
        for pet in ("cat", "dog"):
            pixels = noise.integers(0, 256, (60, 72, 3), np.uint8)
            Image.fromarray(pixels).save(folder / f"pets/{pet}/{n}.png")
        (folder / f"go/{n}.sgf").write_text("(;SZ[5];B[aa];W[bb];B[cc])")
        soundfile.write(folder / f"speech/{n % 2}_me_{n}.wav", noise.normal(0, 0.1, 2000), 8000)
    for kind in ("text", "go", "speech"):
        trained = viz.train(kind, folder / TRAINING[kind], epochs=1, width=4)
        trained.save(folder / f"{kind}.safetensors")
    return folder


def traffic_of(cli, line, kind, **options):
    with accelerator(kind, **options) as traffic:
        status, _, said = cli(line)
    assert status == 0 or "Not fooled" in said, said
    return traffic


@pytest.mark.parametrize("kind", ["cuda", "mps"])
@pytest.mark.parametrize("line", CLIMBS)
def test_a_climb_waits_and_copies_no_more_as_it_grows_longer(cli, data, kind, line):
    short, long = (
        traffic_of(cli, f"{line.format(data=data)} --steps {steps} -o out{steps}", kind)
        for steps in (8, 24)
    )
    assert short
    assert not {place: more for place, more in (long - short).items() if more > 7}


@pytest.mark.parametrize("kind", ["cuda", "mps"])
@pytest.mark.parametrize("line", OTHERS)
def test_no_command_mixes_devices(cli, data, kind, line):
    traffic = traffic_of(cli, f"{line.format(data=data)} -o out", kind)
    assert traffic or line.startswith("kernels")


@pytest.mark.parametrize("device", ["cuda", "mps"])
@pytest.mark.parametrize("kind", TRAINING)
def test_training(cli, data, device, kind):
    line = f"train {kind} {data / TRAINING[kind]} --epochs 1 -o out.safetensors"
    assert traffic_of(cli, line + " --size 16" * (kind == "images"), device)
    assert viz.load("out.safetensors").layers


@pytest.mark.parametrize("kind", ["cuda", "mps"])
def test_scores_and_fooling_are_the_cpus(kind):
    def results():
        model, options = small_model(), {"steps": 40, "precision": "fp32"}
        fooled = viz.fool(viz.load("digits"), 3, confidence=0.6, precision="fp32")
        drawn = viz.maximize(model, viz.Filter("relu2", 1), **options)
        return fooled.settings["device"], fooled.inputs, drawn.scores

    _, *expected = results()
    with accelerator(kind):
        device, *found = results()
    assert device == kind
    torch.testing.assert_close(found, expected)


def test_an_old_mac_differentiates_its_resamplings_on_the_cpu():
    class Resizing(nn.Conv2d):
        def forward(self, x):
            return super().forward(F.interpolate(x, (20, 20), mode="bicubic"))

    model = viz.Model(chain(conv=Resizing(3, 2, 3), relu=nn.ReLU()), (3, 16, 16))
    expected = viz.maximize(model, viz.Filter("relu", 0), steps=5)
    with accelerator("mps", old=True):
        found = viz.maximize(model, viz.Filter("relu", 0), steps=5)
    assert found.settings["device"] == "mps"
    torch.testing.assert_close(found.scores, expected.scores)


@pytest.mark.parametrize("pool", [F.adaptive_avg_pool2d, F.adaptive_max_pool2d])
@pytest.mark.parametrize("size", [(3, 7), (9, 4), (1, 1), (13, 12)])
def test_a_mac_pools_by_any_factor(pool, size):
    x = torch.rand(2, 3, 8, 11)
    with accelerator("mps"), hardware.isolated(torch.device("mps")):
        found = pool(x.to("mps"), size).cpu()
    torch.testing.assert_close(found, pool(x, size))


def test_cuda_reduces_by_any_factor():
    x = torch.rand(1, 1, 20, 2000)
    with accelerator("cuda"):
        found = resized(x.to("cuda"), (4, 16)).cpu()
    assert torch.equal(found, resized(x, (4, 16)))


def test_a_card_without_kernels_gives_way_to_the_cpu(cli):
    real = F.conv2d

    def no_kernel(x, *args):
        if x.is_cuda:
            raise RuntimeError("CUDA error: no kernel image is available for execution")
        return real(x, *args)

    with accelerator("cuda"), mock.patch.object(F, "conv2d", no_kernel):
        status, _, said = cli("maximize -m digits --class 1 --steps 2 -o out")
        assert "try cpu" in cli("maximize -m digits --class 1 --device cuda")[2]
        with pytest.warns(Notice, match="no kernel image"):
            hardware.pick_device(None)
    assert status == 0 and said.count("so the CPU is used") == 1
    assert json.loads(Path("out/results.json").read_text())["settings"]["device"] == "cpu"


@pytest.mark.parametrize("matmul", ["highest", "medium"])
def test_float32_is_float32_within_a_job_and_the_users_switches_come_back(matmul):
    def switches():
        backends = torch.backends
        newer = backends.cudnn.conv.fp32_precision, backends.cuda.matmul.fp32_precision
        return backends.cudnn.allow_tf32, torch.get_float32_matmul_precision(), *newer

    seen = []

    def objective(activations):
        seen.append(switches())
        return activations["relu1"].mean((1, 2, 3))

    torch.set_float32_matmul_precision(matmul)
    try:
        before = switches()
        viz.maximize(small_model(), objective, steps=1)
        assert switches() == before and before[0]
    finally:
        torch.set_float32_matmul_precision("highest")
    assert seen[-1] == (False, "highest", "ieee", "ieee")


def test_world_size_alone_is_not_torchrun(cli):
    with mock.patch.dict(os.environ, WORLD_SIZE="4"):
        assert (
            "Drawing 4 of the 4"
            in cli("atlas -m digits --layer relu1 --filter 0-3 --steps 1 -o a")[2]
        )
