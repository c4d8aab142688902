"""A page of marks, as pixels or as a matplotlib figure.

Pillow paints the pixels, since matplotlib takes half a second to import and is slow over many
pictures. Only vector files and `figure()` need it.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from PIL import Image, ImageDraw
from PIL.Image import Image as Picture
lazy from matplotlib.figure import Figure

from cnnviz.drawing.lettering import write
from cnnviz.errors import require
from cnnviz.io.reading import MAX_PIXELS, opaque
lazy from cnnviz.drawing.plots import figure_of

PIXELS_PER_INCH = 110


class Placed(NamedTuple):
    picture: Picture
    x: float
    y: float
    width: float
    height: float


class Bar(NamedTuple):
    colour: str
    x: float
    y: float
    width: float
    height: float


class Text(NamedTuple):
    text: str
    x: float
    y: float
    size: int
    colour: str


@dataclass
class Page:
    """Lengths are in pixels at `PIXELS_PER_INCH`, from the top left."""

    width: float
    height: float = 0
    marks: list[Placed | Bar | Text] = field(default_factory=list)

    def picture(self, dpi: float = PIXELS_PER_INCH) -> Picture:
        def pixels(*lengths: float) -> tuple[int, ...]:
            return tuple(round(length * dpi / PIXELS_PER_INCH) for length in lengths)

        width, height = pixels(self.width, self.height)
        require(
            dpi <= PIXELS_PER_INCH or width * height <= MAX_PIXELS,
            f"At {dpi:g} DPI the figure would be {width}x{height}. Lower its DPI or its width.",
        )
        sheet = Image.new("RGB", (width, height), "white")
        pen = ImageDraw.Draw(sheet)
        for mark in self.marks:
            x, y = pixels(mark.x, mark.y)
            if isinstance(mark, Text):
                write(pen, x, y, mark.text, mark.colour, max(1, *pixels(mark.size)))
                continue
            wide, tall = (max(1, n) for n in pixels(mark.width, mark.height))
            if isinstance(mark, Bar):
                sheet.paste(mark.colour, (x, y, x + wide, y + tall))
            else:
                # Enlarged by whole cells, so that nothing is invented between a map's values.
                is_coarse = wide > 1.5 * mark.picture.width
                method = Image.Resampling.NEAREST if is_coarse else Image.Resampling.LANCZOS
                sheet.paste(opaque(mark.picture.resize((wide, tall), method)), (x, y))
        return sheet

    def figure(self) -> Figure:
        return figure_of(self)
