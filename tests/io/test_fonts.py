import itertools

import numpy as np
import pytest
import torch
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from PIL import Image

from cnnviz.domains.text.words import written
from cnnviz.drawing import fonts
from cnnviz.drawing.plots import rendered, score_plot
from cnnviz.drawing.sheets import Group, Sheet, grid
from cnnviz.errors import Notice

BLANK = Image.new("RGB", (112, 112), "white")


FIGURES = [
    lambda label: grid([BLANK], [f"class 0 {label}"]),
    lambda label: Sheet([Group([(BLANK, "")])], label).page().picture(),
    lambda label: written(["a", label]),
    lambda label: rendered(Sheet([Group([(BLANK, label)])]).page().figure()),
    lambda label: rendered(score_plot(torch.ones(2, 1), [label])),
    lambda label: Sheet([Group(bars=[(label, 1.0)])]).page().picture(),
]


@pytest.fixture
def install(monkeypatch):
    def these(files):
        monkeypatch.setattr(fonts, "_installed", lambda: files)
        fonts._font_for.cache_clear()

    yield these
    fonts._font_for.cache_clear()


@pytest.fixture(scope="module")
def bars(tmp_path_factory):
    """A font in which a cat is a narrow bar, and a dog a wide one."""

    def bar(width):
        pen = TTGlyphPen(None)
        pen.moveTo((0, 0))
        for corner in ((0, 800), (width, 800), (width, 0)):
            pen.lineTo(corner)
        pen.closePath()
        return pen.glyph()

    glyphs, builder = {".notdef": bar(10), "cat": bar(300), "dog": bar(900)}, FontBuilder(1000)
    builder.setupGlyphOrder(list(glyphs))
    builder.setupCharacterMap({ord("猫"): "cat", ord("狗"): "dog"})
    builder.setupGlyf(glyphs)
    builder.setupHorizontalMetrics(dict.fromkeys(glyphs, (1000, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": "Bars", "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(file := tmp_path_factory.mktemp("fonts") / "bars.ttf")
    return str(file)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("figure", FIGURES)
def test_an_installed_font_draws_what_the_usual_one_lacks(install, bars, figure):
    install([bars])
    cat, dog = ((255 - np.asarray(figure(label), float)).sum() for label in "猫狗")
    assert dog - cat > 3 * 200 * 30


@pytest.mark.parametrize("figure", FIGURES)
def test_without_one_the_label_is_spelt_out(install, figure):
    install([])
    with pytest.warns(Notice, match="Noto"):
        drawn = [figure(label).tobytes() for label in ("猫", "狗", "बिल्ली", "பூனை")]
    assert drawn[0] == figure("Mao").tobytes()
    assert all(one != other for one, other in itertools.combinations(drawn, 2))
