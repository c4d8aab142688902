"""Charts. They use `Figure` directly, so no window opens and pyplot's state is left alone."""

import io
from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor

from cnnviz.drawing.figures import shortened
from cnnviz.drawing.fonts import for_matplotlib

LONGEST_LEGEND = 16


def score_plot(history: Tensor, labels: Sequence[str]) -> Figure:
    """One line for each column of `history`, which is (steps, samples)."""
    figure = Figure(figsize=(8, 4.2), dpi=120, layout="constrained")
    axes = figure.subplots()
    lines = axes.plot(range(1, len(history) + 1), history.numpy(), linewidth=1.2)
    for line in lines[10:]:
        line.set_linestyle("--")  # The colours start again after ten.
    axes.set(xlabel="step", ylabel="score")
    axes.spines[["top", "right"]].set_visible(False)
    if len(labels) <= LONGEST_LEGEND:
        names = [for_matplotlib(shortened(label, 40)) for label in labels]
        style: dict[str, Any] = {"loc": "outside right upper", "frameon": False, "fontsize": 8}
        legend = figure.legend(lines, [shown for shown, _ in names], **style)
        for text, (_, lettering) in zip(legend.get_texts(), names, strict=True):
            text.set(**lettering)
    return figure


def rendered(figure: Figure) -> Image.Image:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", pil_kwargs={"compress_level": 0})
    return Image.open(buffer).convert("RGB")
