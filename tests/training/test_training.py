import gzip
import json
import struct
from pathlib import Path

import pytest
import safetensors.torch
import torch
from PIL import Image

import cnnviz as viz
from cnnviz.domains.image import mnist
from cnnviz.training import stored
from nets import SHARED, needs_shared


def bars(count):
    """Class 0 is a level bar and class 1 an upright one."""
    pictures, labels = (
        torch.randint(40, (count, 28, 28), dtype=torch.uint8),
        torch.arange(count) % 2,
    )
    for picture, label in zip(pictures, labels, strict=True):
        at = int(torch.randint(6, 20, ()))
        (picture.T if label else picture)[at : at + 3] = 255
    return pictures, labels.byte()


def write_idx(path, values):
    data = struct.pack(f">{1 + values.ndim}I", 0x800 + values.ndim, *values.shape)
    data += values.numpy().tobytes()
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes(gzip.compress(data) if path.endswith(".gz") else data)


@pytest.fixture
def idx():
    pictures, labels = bars(100)
    write_idx("idx/t10k-images-idx3-ubyte.gz", pictures)
    write_idx("idx/t10k-labels.idx1-ubyte", labels)
    return "idx"


@pytest.fixture
def folder():
    for number, (picture, label) in enumerate(zip(*bars(60), strict=True)):
        path = Path("bars", ["level", "upright é"][label], f"{number}.PNG")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture.numpy()).save(path)
    for stray in (".DS_Store", "level/notes.txt", "level/._0.PNG"):
        Path("bars", stray).write_text("not a picture")
    return "bars"


@pytest.mark.parametrize(("pooling", "flat"), [("max", 1250), ("mean", 1250), ("none", 28800)])
def test_digits_learn_and_the_file_describes_itself(idx, pooling, flat):
    trained = viz.train("digits", idx, epochs=4, pooling=pooling)
    assert trained.accuracy >= 0.9 and trained.description.training["held_out"] == 20
    again, x = viz.load(trained.save("net.safetensors")), torch.rand(2, 1, 28, 28)
    assert torch.equal(again.module(x), trained.module(x))
    assert (again.space.mean, again.labels) == (trained.space.mean, ["0", "1"])
    assert again.layer("flatten").shape == (flat,)


def test_the_seed_decides_the_weights(idx):
    state = torch.get_rng_state()
    a, b, c = (viz.train("digits", idx, epochs=1, seed=n).module.fc2.weight for n in (1, 1, 2))
    assert torch.equal(a, b) and not torch.equal(a, c)
    assert torch.equal(torch.get_rng_state(), state)


def test_the_test_set_is_held_out_when_there_is_a_training_set(idx):
    for part, values in zip(("images-idx3", "labels-idx1"), bars(30), strict=True):
        write_idx(f"idx/train-{part}-ubyte", values)
    examples = mnist.read_digits(Path(idx))
    assert (len(examples.training), len(examples.held_out)) == (30, 100)
    assert examples.space.std[0] == pytest.approx(
        (examples.training.inputs / 255).std().item(), abs=1e-3
    )


def test_a_truncated_idx_file_is_named(idx):
    path = Path("idx/t10k-images-idx3-ubyte.gz")
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(viz.Error, match=r"t10k-images.*not a whole idx"):
        viz.train("digits", idx)


def test_a_folder_trains_and_its_broken_picture_is_named(folder, cli):
    Path("bars/level/broken.jpg").write_bytes(b"")
    status, out, err = cli("train images bars --size 28 --epochs 6 -o bars.safetensors")
    assert (status, out) == (1, "bars.safetensors\n")
    assert "broken.jpg: it is empty" in err and "notes" not in err and "._0" not in err
    assert "Held-out accuracy: 100.00% of 12" in err
    model = viz.load("bars.safetensors")
    assert (model.labels, model.space.shape) == (["level", "upright é"], (1, 28, 28))
    assert cli("maximize -m bars.safetensors --steps 3 --class level")[0] == 0


def test_a_newer_format_is_refused_by_name():
    metadata = {"cnnviz": json.dumps({"format": 2})}
    safetensors.torch.save_file({"w": torch.ones(1)}, "new.safetensors", metadata)
    with pytest.raises(viz.Error, match=r"newer cnnviz \(format 2\)"):
        viz.load("new.safetensors")


def test_the_bundled_network_is_the_textbook_one():
    shapes = {layer.name: layer.shape for layer in viz.load("digits").layers}
    assert [shapes[name] for name in ("conv1", "conv2", "flatten", "fc1", "fc2")] == [
        *((25, 26, 26), (50, 11, 11), (1250,), (100,), (10,))
    ]
    assert stored.BUNDLED["digits"].stat().st_size < 10**6


@needs_shared
def test_the_bundled_network_reads_held_out_digits():
    model, held_out = viz.load("digits"), mnist.read_digits(SHARED / "mnist").held_out
    x = (held_out.inputs / 255 - model.space.mean[0]) / model.space.std[0]
    assert len(x) == 2000 and (model.module(x).argmax(1) == held_out.targets).float().mean() >= 0.98
