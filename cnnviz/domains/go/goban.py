"""Draws a Go board."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from cnnviz.drawing.fonts import font
from cnnviz.drawing.heat import coloured
from cnnviz.drawing.lettering import with_text

COLUMNS = "ABCDEFGHJKLMNOPQRSTUVWXYZ"
SIDE, RIM, OVERSAMPLING = 300, 17, 3
WOOD, LINES, ASKED = "#e3bb72", "#5b4520", "#d3212d"


def goban(
    stones: np.ndarray[Any, Any],
    last_move: tuple[int, int] | None,
    *,
    asked: tuple[int, int] | None = None,
    box: Sequence[slice] = (),
    heat: Tensor | None = None,
) -> Image.Image:
    """The last move has a ring, and the `asked` point a red square. Outside a `box` is pale."""
    side, full, rim = len(stones), SIDE * OVERSAMPLING, RIM * OVERSAMPLING
    cell = (full - rim * 1.2) / side
    picture = Image.new("RGB", (full, full), WOOD)
    pen = ImageDraw.Draw(picture)

    def around(row: float, column: float, radius: float) -> tuple[float, float, float, float]:
        x, y = rim + (column + 0.5) * cell, rim + (row + 0.5) * cell
        return x - radius * cell, y - radius * cell, x + radius * cell, y + radius * cell

    if heat is not None:
        colours = (
            torch.tensor(0.72)
            .lerp(coloured(heat), heat.sqrt())
            .movedim(0, -1)
            .mul(255)
            .int()
            .tolist()
        )
        for row, column in np.ndindex(side, side):
            pen.rectangle(around(row, column, 0.5), tuple(colours[row][column]))
    lines = LINES if heat is None else "#777777"
    for index in range(side):
        pen.line([around(index, 0, 0)[:2], around(index, side - 1, 0)[:2]], lines, 2)
        pen.line([around(0, index, 0)[:2], around(side - 1, index, 0)[:2]], lines, 2)
        x, y, *_ = around(index, index, 0)
        pen.text((x, rim * 0.55), COLUMNS[index], LINES, font(9 * OVERSAMPLING), anchor="mm")
        pen.text((rim * 0.55, y), str(side - index), LINES, font(9 * OVERSAMPLING), anchor="mm")
    edge = 3 if side >= 13 else 2
    for row, column in itertools.product(
        {edge, side // 2, side - 1 - edge} if side >= 9 else (), repeat=2
    ):
        pen.ellipse(around(row, column, 0.11), lines)
    radius = 0.48 if heat is None else 0.32  # Smaller stones let the heat show.
    for row, column in np.argwhere(stones).tolist():
        fill = "#161616" if stones[row, column] > 0 else "#fafafa"
        pen.ellipse(around(row, column, radius), fill, "#333333", 2)
    if last_move:
        pen.ellipse(
            around(*last_move, radius * 0.55),
            None,
            "#fafafa" if stones[last_move] > 0 else "#161616",
            4,
        )
    if asked:
        pen.rectangle(around(*asked, 0.3), ASKED)
    if box and any(each.stop - each.start < side for each in box):
        rows, columns = box
        corners = (
            *around(rows.start, columns.start, 0.5)[:2],
            *around(rows.stop - 1, columns.stop - 1, 0.5)[2:],
        )
        inside = picture.crop(corners)
        picture = Image.blend(picture, Image.new("RGB", picture.size, "white"), 0.6)
        picture.paste(inside, (round(corners[0]), round(corners[1])))
    return with_text(picture.reduce(OVERSAMPLING))
