"""Figures as a paper needs them."""

import base64
import io
import json
import re
import zlib
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch
from PIL import Image

import cnnviz as viz
from nets import small_model

PHOTO = torch.rand(3, 24, 24)
CALLS = {
    "maximize": lambda m: viz.maximize(m, viz.Class([0, 1]), steps=3),
    "one": lambda m: viz.maximize(m, viz.Class(0), steps=3),
    "invert": lambda m: viz.invert(m, PHOTO, "conv1", steps=3),
    "dream": lambda m: viz.dream(m, PHOTO, steps=2),
    "style": lambda m: viz.style(m, PHOTO, PHOTO**2, steps=2),
    "fool": lambda m: viz.fool(m, 1, steps=3),
    "kernels": viz.kernels,
    "activations": lambda m: viz.activations(m, PHOTO),
    "attribute": lambda m: viz.attribute(m, PHOTO, method="saliency"),
    "field": lambda m: viz.receptive_field(m, viz.Neuron("conv2")),
    "exemplars": lambda m: viz.exemplars(m, [PHOTO, 1 - PHOTO], viz.Class(0), steps=2),
    "scan": lambda m: viz.scan(m, [PHOTO, 1 - PHOTO], viz.Class(0)),
}
SVG = "{http://www.w3.org/2000/svg}"


def texts_in(path):
    return [each.text for each in ElementTree.parse(path).iter(f"{SVG}text")]


def pictures_in(path):
    links = (
        each.get("{http://www.w3.org/1999/xlink}href")
        for each in ElementTree.parse(path).iter(f"{SVG}image")
    )
    return [Image.open(io.BytesIO(base64.b64decode(link.partition(",")[2]))) for link in links]


@pytest.fixture
def result():
    found = viz.maximize(small_model(labels=["$a<b$ & c", *"xyz"]), viz.Class(), steps=5)
    del found.settings["untrained"]
    return found


@pytest.mark.parametrize("call", CALLS)
def test_every_result_makes_every_kind_of_figure(call):
    found = CALLS[call](small_model())
    assert found.figure(width=3.3).get_figwidth() == pytest.approx(3.3)
    assert "mine" in texts_in(found.save("a.svg", captions=["mine"]))
    assert found.save("a.pdf").read_bytes().startswith(b"%PDF")
    saved = Image.open(found.save("a.png", title="A title", width=4, dpi=200))
    assert saved.width == 800 and saved.info["dpi"] == pytest.approx((200, 200), abs=0.1)
    found.save("folder")
    assert "folder" in texts_in(viz.join([found, "folder"]).save("joined.svg"))


def test_an_svg_holds_the_text_as_text_and_the_pictures_exactly(result):
    assert "class 0 $a<b$ & c" in " ".join(texts_in(result.save("a.svg")))
    held = [each.convert("RGB").tobytes() for each in pictures_in("a.svg")]
    assert held == [each.tobytes() for each in result.pictures()]
    assert result.save("b.svg").read_bytes() == Path("a.svg").read_bytes()
    result.figure().savefig("c.svg")
    assert texts_in("c.svg") == texts_in("a.svg")
    assert "step" in texts_in(result.save_plot("plot.svg"))


def test_a_pdf_holds_truetype_text_and_the_pictures_exactly(result):
    content = result.save("a.pdf").read_bytes()
    assert b"/FontFile2" in content and b"/Type3" not in content and b"DCTDecode" not in content
    streams = re.findall(rb"/Subtype /Image.*?stream\n(.*?)\nendstream", content, re.DOTALL)

    def decoded(stream):
        """The stream is a PNG's own data, from the bottom row up."""
        chunks = [
            (b"IHDR", (24).to_bytes(4) * 2 + bytes([8, 2, 0, 0, 0])),
            (b"IDAT", stream),
            (b"IEND", b""),
        ]
        parts = (len(d).to_bytes(4) + k + d + zlib.crc32(k + d).to_bytes(4) for k, d in chunks)
        return (
            Image.open(io.BytesIO(b"\x89PNG\r\n\x1a\n" + b"".join(parts)))
            .transpose(Image.Transpose.FLIP_TOP_BOTTOM)
            .tobytes()
        )

    assert list(map(decoded, streams)) == [each.tobytes() for each in result.pictures()]


def test_columns_and_captions_are_as_asked(result):
    def corners(**layout):
        return [each.get_extent() for each in result.figure(**layout).axes[0].images]

    assert len({top for *_, top in corners(columns=2)}) == 2
    assert len({left for left, *_ in corners(columns=1)}) == 1
    assert max(right for _, right, *_ in corners(width=3)) <= 330
    assert not texts_in(result.save("a.svg", captions=False))
    assert texts_in(result.save("a.svg", captions=list("abcd"), title="T")) == list("Tabcd")


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif"])
def test_a_print_carries_its_dpi_and_keeps_its_pixels(suffix):
    dream = viz.dream(small_model(), torch.rand(3, 40, 60), steps=2)
    for options, dpi in (({}, 300), ({"dpi": 150}, 150), ({"width": 2}, 30)):
        with Image.open(dream.save(f"a.{suffix}", **options)) as saved:
            assert saved.size == (60, 40) and round(float(saved.info["dpi"][0])) == dpi


def test_joined_results_lie_in_labelled_rows(result):
    other = viz.maximize(small_model(), viz.Class(), steps=5, seed=1)
    joined = viz.join({"epoch 1": result, "epoch 9": other})
    assert [t for t in texts_in(joined.save("a.svg")) if "epoch" in t] == ["epoch 1", "epoch 9"]
    assert len({each.get_extent()[3] for each in joined.figure().axes[0].images}) == 2
    index = json.loads((joined.save("both") / "results.json").read_text())
    assert [(r["label"], r["settings"]["seed"]) for r in index["results"]][3:5] == [
        ("epoch 1", 0),
        ("epoch 9", 1),
    ]


def test_the_command_line_lays_out_and_joins(cli):
    for seed in "01":
        assert cli(f"maximize -m digits --class 0-3 --steps 3 --seed {seed} -o {seed}")[0] == 0
    assert cli("join 0 1 --label a --label b --no-captions --figure-width 3 -o j.svg")[0] == 0
    assert texts_in("j.svg") == ["a", "b"] and len(pictures_in("j.svg")) == 8
    assert cli("kernels -m digits --title T --caption first --columns 5 -o k.svg")[0] == 0
    assert texts_in("k.svg")[:3] == ["T", "first", "1"]
    assert "columns must be" in cli("maximize -m digits --class 1 --columns 0")[2]
    assert "not a folder of results" in cli("join 0 k.svg")[2]


@pytest.mark.parametrize("suffix", ["svg", "pdf"])
def test_a_rerun_may_replace_the_file_beside_a_vector_figure(suffix):
    model = viz.Model(torch.nn.Sequential(torch.nn.Conv1d(2, 2, 3)), (2, 16))
    for seed in (0, 1):
        viz.maximize(model, viz.Filter("0"), steps=2, seed=seed).save(f"a.{suffix}")
    assert Path("a.npy").exists()
