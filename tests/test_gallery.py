"""The gallery's scripts run, at a small size, and make the pictures that its pages show."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from PIL import Image

import cnnviz as viz
from cnnviz.io.pixels import to_picture

GALLERY = Path(__file__).parents[1] / "gallery"
SHOWN = {
    name
    for page in GALLERY.glob("*.md")
    for name in re.findall(r"!\[.*?\]\((.*?)\)", page.read_text())
}


def assert_is_a_picture(path):
    """More than captions on white: a good part of it is not ground, and that has some range."""
    levels = np.asarray(Image.open(path).convert("RGB"), float).mean(2)
    drawn = levels[levels < 245]
    assert drawn.size > 0.02 * levels.size and drawn.std() > 10, path


@pytest.mark.parametrize("name", sorted(SHOWN))
def test_each_picture_that_a_page_shows_is_one(name):
    assert_is_a_picture(GALLERY / name)


@pytest.fixture
def run(monkeypatch):
    def run(script, *arguments):
        monkeypatch.syspath_prepend(GALLERY)
        monkeypatch.setattr(sys, "argv", [script, *arguments])
        runpy.run_path(str(GALLERY / script), run_name="__main__")
        made = [path for path in Path("out").rglob("*") if path.suffix in (".png", ".jpg", ".webp")]
        for path in made:
            shown = GALLERY / path.relative_to("out")
            assert_is_a_picture(path)
            assert not shown.exists() or Image.open(path).format == Image.open(shown).format
        return {path.relative_to("out").as_posix() for path in made}

    return run


@pytest.mark.parametrize(
    ("script", "inputs"), [("units.py", "pp"), ("inside.py", "ppf"), ("photos.py", "pppppp")]
)
def test_picture_scripts(run, script, inputs):
    to_picture(torch.rand(3, 100, 100)).save("p.png")
    paths = [{"p": "p.png", "f": "."}[letter] for letter in inputs]
    promised = set(re.findall(r'gallery / "(.*?)"', (GALLERY / script).read_text()))
    assert set() < promised <= run(script, *paths, "--small", "-o", "out") <= SHOWN


def test_the_textbook_case(run):
    assert set() < run("textbook.py", "-o", "out/textbook") <= SHOWN
    textbook = runpy.run_path(str(GALLERY / "textbook.py"))
    maps = textbook["feature_map"](textbook["IMAGE"])
    assert (maps == 3).nonzero().tolist() == [[0, 0], [3, 0]] and maps.max() == 3


@pytest.mark.parametrize("kind", ["go", "speech", "text"])
def test_domains(run, kind):
    Path("data").mkdir()
    for take in range(4):
        Path(f"data/{take}.sgf").write_text("(;SZ[5];B[aa];W[bb];B[cc])")
        Path(f"data/{take}.tsv").write_text(f"good {take}\t1\nbad {take}\t0\n")
        soundfile.write(f"data/{take % 2}_me_{take}.wav", np.ones(800) / 4, 8000)
    viz.train(kind, "data", epochs=1, width=4).save(f"{kind}.safetensors")
    example = {"go": "data/0.sgf", "speech": "data/0_me_0.wav", "text": "good"}[kind]
    assert (
        set()
        < run("domains.py", f"{kind}.safetensors", "data", example, "--small", "-o", "out")
        <= SHOWN
    )


def test_the_gallery_is_under_15_megabytes():
    assert sum(path.stat().st_size for path in GALLERY.rglob("*")) < 15e6
