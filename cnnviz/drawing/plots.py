"""matplotlib figures. They use `Figure` directly, so no window opens."""

import io
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image
from torch import Tensor

from cnnviz.drawing.fonts import font, for_matplotlib
from cnnviz.drawing.lettering import shortened
from cnnviz.drawing.pages import PIXELS_PER_INCH, Bar, Page, Text
from cnnviz.io.reading import opaque

LONGEST_LEGEND = 16


class PaperFigure(Figure):
    """Its text stays text in SVG and PDF files, and saving it twice gives the same bytes."""

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        keep_text: Any = {"svg.fonttype": "none", "pdf.fonttype": 42, "svg.hashsalt": "cnnviz"}
        with matplotlib.rc_context(keep_text):
            super().savefig(*args, **kwargs)


def figure_of(page: Page) -> Figure:
    """All marks share one set of axes, since making axes for each picture takes seconds."""
    inches = page.width / PIXELS_PER_INCH, page.height / PIXELS_PER_INCH
    figure = PaperFigure(figsize=inches, dpi=PIXELS_PER_INCH)
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    for mark in page.marks:
        if isinstance(mark, Text):
            shown, lettering = for_matplotlib(mark.text)
            baseline, points = mark.y + font(mark.size).getmetrics()[0], mark.size * 72
            lettering |= {"color": mark.colour, "fontsize": points / PIXELS_PER_INCH}
            axes.text(mark.x, baseline, shown, **lettering)
        elif isinstance(mark, Bar):
            axes.add_patch(Rectangle((mark.x, mark.y), mark.width, mark.height, fc=mark.colour))
        else:
            # Without interpolation, a vector file holds the picture's own pixels.
            extent = mark.x, mark.x + mark.width, mark.y + mark.height, mark.y
            axes.imshow(np.asarray(opaque(mark.picture)), extent=extent, interpolation="none")
    axes.set(xlim=(0, page.width), ylim=(page.height, 0), aspect="auto")
    return figure


def score_plot(history: Tensor, labels: Sequence[str]) -> Figure:
    """One line for each column of `history`, which is (steps, samples)."""
    figure = PaperFigure(figsize=(8, 4.2), dpi=120, layout="constrained")
    axes = figure.subplots()
    lines = axes.plot(range(1, len(history) + 1), history.numpy(), linewidth=1.2)
    for line in lines[10:]:
        line.set_linestyle("--")  # The colours start again after ten.
    axes.set(xlabel="step", ylabel="score")
    axes.spines[["top", "right"]].set_visible(False)
    if len(labels) <= LONGEST_LEGEND:
        names = [for_matplotlib(shortened(label, 280, 12)) for label in labels]
        style: dict[str, Any] = {"loc": "outside right upper", "frameon": False, "fontsize": 8}
        legend = figure.legend(lines, [shown for shown, _ in names], **style)
        for text, (_, lettering) in zip(legend.get_texts(), names, strict=True):
            text.set(**lettering)
    return figure


def rendered(figure: Figure) -> Image.Image:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", pil_kwargs={"compress_level": 0})
    return Image.open(buffer).convert("RGB")
