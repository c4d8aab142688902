"""Draws a sentence."""

from collections.abc import Sequence

from PIL import Image, ImageDraw
from torch import Tensor

from cnnviz.drawing.heat import coloured
from cnnviz.drawing.lettering import INK, width_of, with_text, write

WIDTH, LINE, PADDING, SIZE = 300, 22, 6, 14


def written(words: Sequence[str], heat: Tensor | None = None) -> Image.Image:
    """The words as running text, each on the colour of its heat if there is any."""
    places, x, row = [], float(PADDING), 0
    for word in words:
        width = width_of(f" {word} ", SIZE) - 3
        x, row = (PADDING, row + 1) if x + width > WIDTH - PADDING and x > PADDING else (x, row)
        places.append((x, PADDING + row * LINE, width))
        x += width
    picture = Image.new("RGB", (WIDTH, 2 * PADDING + (row + 1) * LINE), "#f1f0ec")
    pen = ImageDraw.Draw(picture)
    for number, (word, (x, y, width)) in enumerate(zip(words, places, strict=True)):
        ink = INK
        if heat is not None and heat[number] > 0.05:
            ground = tuple(coloured(heat[number, None])[:, 0].mul(255).int().tolist())
            pen.rectangle((x, y + 1, x + width - 1, y + LINE - 2), ground)
            ink = INK if heat[number] > 0.62 else "white"
        write(pen, x + (width - width_of(word, SIZE)) / 2, y + 2.5, word, ink, SIZE)
    return with_text(picture)
