"""Rows of captioned pictures as a matplotlib figure.

All share one set of axes, measured in inches, since making axes for each takes seconds.
"""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from PIL.Image import Image as Picture

from cnnviz.drawing.fonts import for_matplotlib
from cnnviz.drawing.heat import AMOUNTS, SIGNS
from cnnviz.drawing.lettering import FAINT_INK, INK, has_text
from cnnviz.io.reading import opaque

DPI = 110
MARGIN, GAP, LINE, HEADING, KEY = 0.2, 0.09, 0.16, 0.28, 0.6
LETTERS_PER_INCH = 15
NARROWEST = 5.5

Cell = tuple[Picture, str]


@dataclass(frozen=True)
class Row:
    cells: Sequence[Cell]
    heading: str = ""


@dataclass(frozen=True)
class Key:
    """What the colours stand for."""

    label: str
    low: float = 0.0
    high: float = 1.0


def sheet(
    title: str,
    rows: Sequence[Row],
    *,
    inches: float = 1.5,
    key: Key | None = None,
    below: float = 0,
) -> Figure:
    """Each picture is `inches` across or down. `below` leaves room for `chart_below`."""
    cells = [cell for row in rows for cell in row.cells]
    # Writing, such as a sentence, is only legible at about its own size.
    across = max([inches, *(p.width / DPI for p, _ in cells if has_text(p))])
    heights = [max(_fitted(p, across)[1] for p, _ in row.cells) for row in rows]
    lines = [max(len(caption.splitlines()) for _, caption in row.cells) for row in rows]
    steps = [
        height + LINE * count + HEADING * bool(row.heading) + GAP * (1.5 if count else 1)
        for row, height, count in zip(rows, heights, lines, strict=True)
    ]
    columns = max((len(row.cells) for row in rows), default=0)
    width = max(NARROWEST, 2 * MARGIN + columns * (across + GAP) - GAP)
    top = MARGIN + 0.22 * len(title.splitlines()) + GAP
    height = top + sum(steps) + below + KEY * bool(key) + MARGIN / 2

    figure = Figure(figsize=(width, height), dpi=DPI)
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    _write(axes, MARGIN, MARGIN, title, width * 0.75, size=11, leading=0.22)
    for row, tallest, step in zip(rows, heights, steps, strict=True):
        _write(axes, MARGIN, top + 0.06, row.heading, width * 0.8, size=9.5)
        y, top = top + HEADING * bool(row.heading), top + step
        for column, (picture, caption) in enumerate(row.cells):
            x, (wide, tall) = MARGIN + column * (across + GAP), _fitted(picture, across)
            # Enlarged by whole cells, so that nothing is invented between a map's values.
            smoothing = "nearest" if picture.width * 1.5 < wide * DPI else "lanczos"
            pixels = np.asarray(opaque(picture))
            axes.imshow(pixels, extent=(x, x + wide, y + tall, y), interpolation=smoothing)
            _write(axes, x, y + tallest + 0.04, caption, across, size=8)
    axes.set(xlim=(0, width), ylim=(height, 0), aspect="auto")
    if key:
        bar = figure.add_axes((MARGIN / width, 0.42 / height, 2.2 / width, 0.1 / height))
        scale = ScalarMappable(Normalize(key.low, key.high), SIGNS if key.low < 0 else AMOUNTS)
        figure.colorbar(scale, bar, orientation="horizontal").ax.tick_params(labelsize=7.5)
        _write(axes, MARGIN + 2.35, height - 0.54, key.label, width - 2.6, size=8)
    return figure


def chart_below(
    figure: Figure, inches: float, names: Sequence[str], values: Sequence[float], label: str
) -> None:
    """Bars across the room that `sheet` left below its pictures, above a key."""
    width, height = figure.get_size_inches()
    left, bottom = 2.0, 0.45 + KEY * (len(figure.axes) > 1)
    box = (left / width, bottom / height, min(4.5, width - 2.8) / width, (inches - 0.45) / height)
    axes, labels = figure.add_axes(box), [for_matplotlib(shortened(name, 28)) for name in names]
    bars = axes.barh(range(len(names)), values, color="#b5367a")
    axes.bar_label(bars, fmt="%.3g", padding=3, fontsize=8)
    axes.set_yticks(range(len(names)), [shown for shown, _ in labels], fontsize=8)
    for tick, (_, lettering) in zip(axes.get_yticklabels(), labels, strict=True):
        tick.set(**lettering)
    axes.set_xlabel(label, fontsize=8, parse_math=False)
    axes.tick_params(labelsize=8)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)


def with_remarks(figure: Figure, text: str) -> Figure:
    """In the margin at the top, which `sheet` leaves clear."""
    width, height = figure.get_size_inches()
    style: dict[str, Any] = {"color": FAINT_INK, "fontsize": 7.5, "parse_math": False}
    if text:
        figure.text(MARGIN / width, 1 - 0.05 / height, text, va="top", **style)
    return figure


def in_rows(cells: Sequence[Cell], columns: int) -> list[Row]:
    return [Row(cells[first : first + columns]) for first in range(0, len(cells), columns)]


def shortened(text: str, letters: int) -> str:
    is_wide = [unicodedata.east_asian_width(letter) in "WF" for letter in text]
    letters = letters * len(text) // (len(text) + sum(is_wide) or 1)
    half = max(1, (letters - 1) // 2)
    return text if len(text) <= letters else f"{text[:half]}…{text[-half:]}"


def _fitted(picture: Picture, across: float) -> tuple[float, float]:
    factor = min(across / picture.width, across / picture.height)
    factor = min(factor, 1 / DPI) if has_text(picture) else factor
    return picture.width * factor, picture.height * factor


def _write(
    axes: Axes, x: float, y: float, text: str, room: float, size: float, leading: float = LINE
) -> None:
    """Lines after the first are fainter."""
    for row, line in enumerate(text.splitlines()):
        style: dict[str, Any] = {"color": FAINT_INK if row else INK, "fontsize": size - bool(row)}
        letters = round(room * LETTERS_PER_INCH * (1.1 if row else 1))
        shown, lettering = for_matplotlib(shortened(line, letters))
        axes.text(x, y + row * leading, shown, va="top", **lettering, **style)
