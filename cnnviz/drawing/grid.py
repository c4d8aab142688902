"""Lays pictures out as one labelled sheet."""

import math
from collections.abc import Sequence

from PIL import Image, ImageDraw

from cnnviz.drawing.lettering import FAINT_INK, INK, width_of, write
from cnnviz.io.reading import opaque

GAP = 8
SMALLEST_CELL = 112
LARGEST_CELL = 512
LINE_HEIGHT = 16
TITLE_SIZE, LABEL_SIZE = 15, 12


def grid(
    pictures: Sequence[Image.Image],
    labels: Sequence[str] = (),
    *,
    title: str = "",
    columns: int | None = None,
) -> Image.Image:
    """Each label goes under its picture. Lines after the first of a label or title are fainter."""
    cells = [opaque(legible(picture)) for picture in pictures]
    columns = columns or _columns_for(len(cells))
    width = max(SMALLEST_CELL, *(cell.width for cell in cells))
    height = max(cell.height for cell in cells)
    label_height = LINE_HEIGHT * max((len(label.splitlines()) for label in labels), default=0)
    across, down = width + GAP, height + label_height + GAP + (2 if labels else 0)
    sheet_width = GAP + columns * across
    heading = _wrapped(title, sheet_width - 2 * GAP)
    top = GAP + (len(heading) * 21 + 4 if heading else 0)

    sheet = Image.new("RGB", (sheet_width, top + math.ceil(len(cells) / columns) * down), "white")
    pen = ImageDraw.Draw(sheet)
    for row, (line, colour) in enumerate(heading):
        write(pen, GAP, GAP + row * 21, line, colour, TITLE_SIZE)
    for index, cell in enumerate(cells):
        x, y = GAP + index % columns * across, top + index // columns * down
        sheet.paste(cell, (x + (width - cell.width) // 2, y + (height - cell.height) // 2))
        for row, line in enumerate(labels[index].splitlines() if labels else ()):
            shown, ink = _shortened(line, width), FAINT_INK if row else INK
            write(pen, x, y + height + 3 + row * LINE_HEIGHT, shown, ink, LABEL_SIZE)
    return sheet


def legible(picture: Image.Image) -> Image.Image:
    """Tiny pictures grow by whole pixels, so that nothing is invented; huge ones shrink."""
    side = max(picture.size)
    if side > LARGEST_CELL:
        picture = picture.copy()
        picture.thumbnail((LARGEST_CELL, LARGEST_CELL), Image.Resampling.LANCZOS)
        return picture
    factor = math.ceil(SMALLEST_CELL / side)
    size = (picture.width * factor, picture.height * factor)
    return picture.resize(size, Image.Resampling.NEAREST)


def _columns_for(count: int) -> int:
    """Nearly square, and without a ragged last row where that can be had."""
    if count <= 5:
        return count
    least = math.ceil(math.sqrt(count))
    return min(range(least, round(least * 1.4) + 1), key=lambda columns: -count % columns)


def _shortened(text: str, width: int) -> str:
    """Cuts from the middle: both ends of a long name tell it from its neighbours."""
    shown, keep = text, min(len(text), 200) // 2
    while keep > 1 and width_of(shown, LABEL_SIZE) > width:
        keep -= 1
        shown = f"{text[:keep]}…{text[-keep:]}"
    return shown


def _wrapped(title: str, width: int) -> list[tuple[str, str]]:
    lines = []
    for number, paragraph in enumerate(title.splitlines()):
        colour, line = FAINT_INK if number else INK, ""
        for word in paragraph.split():
            if line and width_of(f"{line} {word}", TITLE_SIZE) > width:
                lines.append((line, colour))
                line = ""
            line = f"{line} {word}".strip()
        lines.append((line, colour))
    return lines
