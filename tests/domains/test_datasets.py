"""Real data is read as it is, however it is laid out or wrapped."""

import gzip
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
import torch.nn.functional as F
from PIL import Image
from torch.utils.data import DataLoader, TensorDataset

import cnnviz as viz
from cnnviz.domains.datasets.streaming import Stream
from cnnviz.io.folders import files_at
from nets import small_model

X = torch.rand(30, 3, 24, 24, generator=torch.Generator().manual_seed(0))


def pictures(folder, count=3):
    Path(folder).mkdir(parents=True)
    for n in range(count):
        Image.effect_noise((16, 16), 60).save(f"{folder}/{n}.png")


def streamed(data, **options):
    stream = Stream(data, small_model(**options).space)
    batches = list(stream.batches(7))
    names = [item.name for items, _ in batches for item in items]
    return names, torch.cat([x for _, x in batches]), stream.settings()


def counts(trained):
    record = trained.description.training
    return record["examples"], record["held_out"], record.get("held_out_from")


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("Train", "Test"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("train", "dev"),
        ("archive/TrainingSet", "archive/ValidationSet"),
        ("train2017", "val2017"),
    ],
)
def test_split_folders_are_splits(train, test):
    for label in ("cat", "train"):
        pictures(f"d/{train}/{label}", 4)
        pictures(f"d/{test}/{label}", 3)
    trained = viz.train("images", "d", epochs=1, size=16)
    assert trained.labels == ["cat", "train"] and counts(trained) == (8, 6, Path(test).name)


def test_what_only_looks_like_a_split():
    for name in ("v/car", "v/train", "v/test tube", "k/train/a", "k/train/b", "k/test"):
        pictures(name, 5)
    assert viz.train("images", "v", epochs=1, size=16).labels == ["car", "test tube", "train"]
    assert counts(viz.train("images", "k", epochs=1, size=16)) == (8, 2, None)
    pictures("k/val/c")
    with pytest.raises(viz.Error, match="training lacks: c"):
        viz.train("images", "k")


@pytest.mark.parametrize("kind", ["speech", "go", "text"])
def test_every_kind_of_data_may_be_split(kind):
    for part, count in (("train", 6), ("test", 2)):
        for n in range(count):
            Path(f"d/{part}/{n % 2}").mkdir(parents=True, exist_ok=True)
            soundfile.write(f"d/{part}/{n % 2}/{n}.wav", np.ones(800) / 4, 8000)
            Path(f"d/{part}/{n}.sgf").write_text("(;SZ[5];B[aa])")
        Path("t").mkdir(exist_ok=True)
        Path(f"t/{part}.tsv").write_text("".join(f"{part} w{n}\t{n % 2}\n" for n in range(count)))
    trained = viz.train(kind, "t" if kind == "text" else "d", epochs=1, width=2)
    assert counts(trained) == (6, 2, "test.tsv" if kind == "text" else "test")


def test_linked_folders_give_each_file_once():
    pictures("d/a", 1), pictures("d/b", 1), pictures("elsewhere", 2), pictures("d/.store", 1)
    links = {"d/a/to-b": "d/b", "d/b/to-a": "d/a", "d/a/up": "d", "d/c": "elsewhere"}
    links |= {"d/d": "elsewhere", "d/again.png": "d/b/0.png", "d/e.png": "elsewhere/0.png"}
    links |= {"elsewhere/back": "d", "d/kept.png": "d/.store/0.png"}
    for link, target in links.items():
        Path(link).symlink_to(Path(target).resolve())
    names = [name for name, _ in files_at(Path("d"), {".png"})]
    assert names == ["a/0.png", "b/0.png", "c/0.png", "c/1.png", "kept.png"]


@pytest.mark.parametrize(
    "collate",
    [
        None,
        list,
        lambda batch: tuple(zip(*batch, strict=True)),
        lambda batch: [x for x, _ in batch],
        lambda batch: {"pixel_values": torch.stack([x for x, _ in batch])},
        lambda batch: (torch.stack([x for x, _ in batch]),) * 2,
    ],
)
def test_a_loader_gives_what_it_yields(collate):
    dataset, sampler = TensorDataset(X, torch.zeros(30)), [29, 20, 24, 21, 27, 22]
    names, x, record = streamed(DataLoader(dataset, 4, sampler=sampler, collate_fn=collate))
    assert names == list(map(str, range(6) if collate else sampler))
    assert ("named_by" in record) == bool(collate)
    torch.testing.assert_close(x, X[sampler])


def test_a_loaders_own_work_counts():
    def inverted(batch):
        return 1 - torch.stack(batch)

    loader = DataLoader(
        X, 8, drop_last=True, collate_fn=inverted, num_workers=1, multiprocessing_context="fork"
    )
    torch.testing.assert_close(streamed(loader)[1], 1 - X[:24])
    torch.testing.assert_close(streamed(DataLoader(X, batch_size=None))[1], X)
    few = DataLoader(X, batch_sampler=[[3, 5], [9]])
    assert [each.image for each in viz.attribute(small_model(), few).evidence] == ["3", "5", "9"]


def test_overshoot_and_normalization_are_told_apart_and_recorded():
    options = {"mean": 0.4, "std": 0.2}
    rung = F.interpolate((X[:, :, :6, :6] > 0.7) * 0.9, (24, 24), mode="bicubic").clamp(-0.2, 1.2)
    _, x, record = streamed(rung, **options)
    torch.testing.assert_close(x, rung.clamp(0, 1))
    assert record == {"prepared": ["30 clipped"], "normalized": False}
    _, x, record = streamed((X - 0.4) / 0.2, **options)
    torch.testing.assert_close(x, X)
    assert record == {"prepared": ["30 normalized already"], "normalized": True}


def test_where_that_is_unclear_a_message_asks():
    options, faint = {"mean": 0.4, "std": 0.2}, torch.cat([0.45 + X[:1] / 10, X[1:]])
    for data, given in (((faint - 0.4) / 0.2, options), (X * 255, options), (X * 4 - 2, {})):
        with pytest.raises(viz.Error, match=r"viz\.Normalized"):
            streamed(data, **given)
    torch.testing.assert_close(streamed(viz.Normalized((faint - 0.4) / 0.2), **options)[1], faint)
    torch.testing.assert_close(streamed(X * 255, levels=(0, 255))[1], X)


def test_idx_files_serve_wherever_data_does(cli):
    digits = (torch.rand(12, 28, 28) ** 8 * 255).byte()
    content = np.array([0x803, 12, 28, 28], ">u4").tobytes() + digits.numpy().tobytes()
    Path("mnist").mkdir()
    Path("mnist/t10k-images-idx3-ubyte").write_bytes(content)
    Path("mnist/t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(content))
    labels = np.array([0x801, 12], ">u4").tobytes() + bytes([0, 1] * 6)
    Path("mnist/t10k-labels-idx1-ubyte").write_bytes(labels)
    model, file = viz.load("digits"), "mnist/t10k-images-idx3-ubyte.gz"
    found = viz.exemplars(model, "mnist", viz.Class(3), synthetic=False)
    best = int(model.module(model.space.encode(digits[:, None] / 255))[:, 3].argmax())
    assert found.settings["examples"] == 12
    assert found.most[0][0].name == f"t10k-images-idx3-ubyte#{best}"
    assert len(viz.attribute(model, file).evidence) == 12
    assert torch.equal(viz.activations(model, f"{file}#5").input[0], digits[5] / 255)
    assert cli(f"maximize -m digits --class 1 --steps 2 --data {file} --like mnist")[0] == 0
    assert cli("train images mnist --epochs 1")[0] == 0


def test_a_doubtful_split_is_asked_about_and_a_test_table_needs_the_same_labels():
    for name in ("a/train/x", "a/train/y", "a/extra", "b/val/x", "b/test/x"):
        pictures(name)
    for data, message in (("a", "may be a class or a part"), ("b", "no part to train on")):
        with pytest.raises(viz.Error, match=message):
            viz.train("images", data)
    Path("t").mkdir()
    for part, heading in (("train", "mood"), ("test", "batch")):
        rows = "".join(f"{part} w{n},{n % 2}\n" for n in range(10))
        Path(f"t/{part}.csv").write_text(f"text,{heading}\n{rows}")
    assert counts(viz.train("text", "t", epochs=1)) == (8, 2, None)
