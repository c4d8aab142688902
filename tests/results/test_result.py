import io
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import cnnviz as viz
from nets import small_model

LABELS = ["../../up", "$\\broken{$", "猫 café", "x" * 500]


@pytest.fixture
def result():
    return viz.maximize(
        small_model(labels=LABELS), viz.Class([2, 0, 1, 3, 0]), steps=6, frames=True
    )


def test_a_folder_holds_each_input_exactly_and_in_order(result):
    Path("out").mkdir()
    Path("out/notes.txt").write_text("mine")
    result.save("out")
    index = json.loads(Path("out/results.json").read_text(encoding="utf-8"))
    assert index["format"] == 1 and index["settings"]["steps"] == 6
    assert [record["unit"] for record in index["results"]] == result.units
    for record, x, score in zip(index["results"], result.inputs, result.scores, strict=True):
        saved = Image.open(Path("out", record["file"]))
        assert torch.equal(torch.tensor(np.array(saved)).permute(2, 0, 1) / 255, x)
        assert json.loads(saved.text["cnnviz"])["seed"] == 0
        assert (record["score"], record["status"]) == (pytest.approx(score), "ok")
    assert len(list(Path("out").iterdir())) == 5 + 3
    assert Path("out/notes.txt").read_text() == "mine"
    assert [path.name for path in Path().iterdir()] == ["out"]


def test_one_picture_is_saved_bare_and_several_as_a_grid(result):
    viz.maximize(small_model(), viz.Class(0), steps=2).save("one.JPG")
    assert Image.open("one.JPG").size == (24, 24)
    assert Image.open(result.save("several.png")).size == result.grid().size


def test_the_climb_is_an_animation_and_a_plot(result):
    assert Image.open(result.save_frames("climb.gif")).n_frames == 7
    assert Image.open(result.save_plot("plot.png")).width > 500
    np.testing.assert_array_equal(result.plot().axes[0].lines[1].get_ydata(), result.history[:, 1])


def test_it_shows_itself_in_a_notebook(result):
    assert Image.open(io.BytesIO(result._repr_png_())).size == result.grid().size


def test_a_failed_write_leaves_the_old_file(result, monkeypatch):
    def disk_full(_picture, file, *_, **__):
        if _picture.size != (8, 8):
            file.write(b"half")
            raise OSError(28, "No space left on device")

    Path("a.png").write_text("old")
    monkeypatch.setattr(Image.Image, "save", disk_full)
    with pytest.raises(viz.Error, match="No space left"):
        result.save("a.png")
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("a.png", "old")]
