"""The one figure engine: lays out captioned pictures, colour keys and bars as a page of marks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from PIL import Image
from PIL.Image import Image as Picture

from cnnviz.drawing.heat import heat_picture
from cnnviz.drawing.lettering import FAINT_INK, INK, has_text, shortened, width_of, wrapped
from cnnviz.drawing.pages import PIXELS_PER_INCH, Bar, Page, Placed, Text

# Lengths are in pixels, at `PIXELS_PER_INCH`.
GAP, NARROWEST_CELL, SMALLEST_CELL, LARGEST_CELL = 8, 16, 112, 512
TITLE_SIZE, HEADING_SIZE, CAPTION_SIZE = 15, 13, 12
LEADING = 4 / 3
KEY_WIDTH, BAR_LABELS, BAR_WIDTH, BAR_COLOUR = 220, 190, 300, "#b5367a"
# Room for a title over a few small pictures.
NARROWEST_TITLE = 480

Cell = tuple[Picture, str]


@dataclass(frozen=True)
class Key:
    """What the colours stand for: amounts from 0 to 1, or if `signed`, values from -1 to 1."""

    label: str
    signed: bool = False


@dataclass(frozen=True)
class Group:
    """Pictures that fill rows together, or a bar for each of some names, under one heading."""

    cells: Sequence[Cell] = ()
    heading: str = ""
    #: By default, what makes it nearly square.
    columns: int | None = None
    #: The long side of each picture. By default its own, made `legible`.
    side: int | None = None
    bars: Sequence[tuple[str, float]] = ()


@dataclass(frozen=True)
class Sheet:
    """Lines after the first of a title or a caption are fainter."""

    groups: Sequence[Group]
    title: str = ""
    keys: Sequence[Key] = field(default=())

    def page(self, inches: float | None = None) -> Page:
        """At a given width the pictures are scaled to fit, and the text keeps its size."""
        sizes = [_sizes_of(group) for group in self.groups]
        columns = [group.columns or _columns_for(len(group.cells)) for group in self.groups]
        slots = [
            max([group.side or SMALLEST_CELL, *(wide for wide, _ in some)])
            for group, some in zip(self.groups, sizes, strict=True)
        ]
        if inches:
            most = max(1, int((inches * PIXELS_PER_INCH - GAP) / (NARROWEST_CELL + GAP)))
            columns = [min(count, most) for count in columns]
        rows = [(n, slot) for n, slot, some in zip(columns, slots, sizes, strict=True) if some]
        width: float
        if inches is None:
            has_bars = any(group.bars for group in self.groups)
            least = BAR_LABELS + BAR_WIDTH if has_bars else NARROWEST_TITLE * bool(self.title)
            width, factor = max([least, *(GAP + n * (slot + GAP) for n, slot in rows)]), 1.0
        else:
            width = inches * PIXELS_PER_INCH
            room = [(((width - GAP) / n - GAP), slot) for n, slot in rows]
            factor = min((each / slot for each, slot in room), default=1)
        pen = _Pen(Page(width))
        pen.paragraphs(self.title, TITLE_SIZE)
        for group, some, count, slot in zip(self.groups, sizes, columns, slots, strict=True):
            pen.paragraphs(group.heading, HEADING_SIZE)
            scaled = [(wide * factor, tall * factor) for wide, tall in some]
            for first in range(0, len(some), count):
                row = slice(first, first + count)
                pen.row(group.cells[row], scaled[row], slot * factor)
            pen.bars(group.bars)
        for key in self.keys:
            pen.key(key)
        return pen.page


def grid(
    pictures: Sequence[Picture], captions: Sequence[str], columns: int | None = None
) -> Picture:
    return Sheet([Group(list(zip(pictures, captions, strict=True)), "", columns)]).page().picture()


def legible(picture: Picture) -> Picture:
    """Tiny pictures grow by whole pixels, so that nothing is invented; huge ones shrink."""
    size = legible_size(picture.size)
    is_larger = size[0] > picture.width
    return picture.resize(size, Image.Resampling.NEAREST if is_larger else Image.Resampling.LANCZOS)


class _Pen:
    """Adds marks at the foot of a page."""

    def __init__(self, page: Page) -> None:
        self.page = page
        page.height = GAP

    def paragraphs(self, text: str, size: int) -> None:
        if text:
            self.page.height += self._write(GAP, self.page.height, text, self._room, size) + 4

    def row(self, cells: Sequence[Cell], sizes: Sequence[tuple[float, float]], slot: float) -> None:
        top, tallest, below = self.page.height, max(tall for _, tall in sizes), 0.0
        for column, ((picture, caption), (wide, tall)) in enumerate(zip(cells, sizes, strict=True)):
            left = GAP + column * (slot + GAP)
            x, y = left + (slot - wide) // 2, top + (tallest - tall) // 2
            self.page.marks.append(Placed(picture, x, y, wide, tall))
            below = max(below, self._write(left, top + tallest + 3, caption, slot, CAPTION_SIZE))
        self.page.height += tallest + below + GAP + (2 if below else 0)

    def bars(self, bars: Sequence[tuple[str, float]]) -> None:
        values = [0, *(value for _, value in bars if math.isfinite(value))]
        labels = min(BAR_LABELS, self._room / 3)
        scale = min(BAR_WIDTH, self._room - labels - 60) / (max(values) - min(values) or 1)
        for name, value in bars:
            y, zero = self.page.height, GAP + labels - min(values) * scale
            length = value * scale if math.isfinite(value) else 0
            self.page.marks += [
                Text(shortened(name, labels - GAP, CAPTION_SIZE), GAP, y, CAPTION_SIZE, INK),
                Bar(BAR_COLOUR, min(zero, zero + length), y, abs(length), CAPTION_SIZE + 2),
                Text(f"{value:.3g}", max(zero, zero + length) + 4, y, CAPTION_SIZE, FAINT_INK),
            ]
            self.page.height += CAPTION_SIZE + GAP
        self.page.height += GAP * bool(bars)

    def key(self, key: Key) -> None:
        low, width = -1 if key.signed else 0, min(KEY_WIDTH, self._room)
        ramp = heat_picture(torch.linspace(low, 1, 256).expand(2, -1), signed=key.signed)
        y = self.page.height + self._write(
            GAP, self.page.height, key.label, self._room, CAPTION_SIZE
        )
        self.page.marks.append(Placed(ramp, GAP, y + 2, width, 10))
        for share in (0, 0.5, 1):
            text = f"{low + share * (1 - low):g}"
            x = GAP + share * (width - width_of(text, CAPTION_SIZE))
            self.page.marks.append(Text(text, x, y + 14, CAPTION_SIZE, FAINT_INK))
        self.page.height = y + 14 + CAPTION_SIZE * LEADING + GAP

    @property
    def _room(self) -> float:
        return self.page.width - 2 * GAP

    def _write(self, x: float, y: float, text: str, room: float, size: int) -> float:
        """Returns the height that the text took."""
        lines = [
            (line, FAINT_INK if number else INK)
            for number, paragraph in enumerate(text.splitlines())
            for line in wrapped(paragraph, room, size)
        ]
        step = round(size * LEADING)
        self.page.marks += [Text(t, x, y + n * step, size, ink) for n, (t, ink) in enumerate(lines)]
        return len(lines) * step


def _sizes_of(group: Group) -> list[tuple[int, int]]:
    def size_of(picture: Picture) -> tuple[int, int]:
        if group.side is None:
            return legible_size(picture.size)
        # Writing, such as a sentence, is only legible at about its own size.
        return _times(picture.size, 1 if has_text(picture) else group.side / max(picture.size))

    return [size_of(picture) for picture, _ in group.cells]


def legible_size(size: Sequence[int]) -> tuple[int, int]:
    return _times(size, min(LARGEST_CELL / max(size), math.ceil(SMALLEST_CELL / max(size))))


def _times(size: Sequence[int], factor: float) -> tuple[int, int]:
    return max(1, round(size[0] * factor)), max(1, round(size[1] * factor))


def _columns_for(count: int) -> int:
    """Nearly square, and without a ragged last row where that can be had."""
    if count <= 5:
        return max(1, count)
    least = math.ceil(math.sqrt(count))
    return min(range(least, round(least * 1.4) + 1), key=lambda columns: -count % columns)
