"""Brings a picture to a model's size, and notes what that did to it."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps
from PIL.Image import Image as Picture
from PIL.Image import Resampling

from cnnviz.domains.changes import note


@dataclass(frozen=True)
class Preprocessing:
    """A published model's own resizing and cropping, as its library does them."""

    #: Takes an RGB picture, or one channel as floats in 0..255.
    apply: Callable[[Picture], Picture]

    def __call__(self, picture: Picture) -> Picture:
        kept, squashes = self._habits
        framed = self.apply(picture)
        _note_shape(picture.size, framed.size, "squash" if squashes else "crop", kept)
        return framed

    @functools.cached_property
    def _habits(self) -> tuple[float, bool]:
        """The share of the area that it keeps at best, and whether it squashes, from two ramps."""
        down, across = np.mgrid[0:255:512j, 0:255:1024j].round().astype(np.uint8)
        framed = np.asarray(self.apply(Image.fromarray(np.dstack([down, across, down]))))
        # A pixel's value is that of its centre, so the ends lie half a pixel further out.
        tall, wide = (
            np.ptp(framed[..., axis]) / 255 * framed.shape[axis] / (framed.shape[axis] - 1)
            for axis in (0, 1)
        )
        return 1.0 if tall > 0.985 else float(tall) ** 2, bool(wide > 0.9 * tall)


def fitted(
    picture: Picture, size: Sequence[int], fit: str, method: Resampling, ground: Sequence[float]
) -> Picture:
    """`ground` is the colour to pad with, in 0..1."""
    height, width = size
    _note_shape(picture.size, (width, height), fit)
    if fit == "crop":
        return covering(picture, size, method)
    if fit == "squash":
        return picture.resize((width, height), method)
    factor = min(width / picture.width, height / picture.height)
    inner = picture.resize([max(1, round(side * factor)) for side in picture.size], method)
    bands = len(picture.getbands())
    colour = tuple(round(255 * max(0, level)) for level in [*ground] * bands)[:bands]
    padded = Image.new(picture.mode, (width, height), colour if bands > 1 else colour[0])
    padded.paste(inner, ((width - inner.width) // 2, (height - inner.height) // 2))
    return padded


def covering(
    picture: Picture, size: Sequence[int], method: Resampling = Resampling.LANCZOS
) -> Picture:
    """The picture at this size, cropped about the centre if its shape is not merely rounded."""
    height, width = size
    if abs(picture.width * height - picture.height * width) <= max(picture.size):
        return picture.resize((width, height), method)
    return ImageOps.fit(picture, (width, height), method)


def _note_shape(before: Sequence[int], after: Sequence[int], fit: str, kept: float = 1) -> None:
    ratio = before[0] * after[1] / (before[1] * after[0])
    overlap = min(ratio, 1 / ratio)
    if fit != "crop" and overlap < 0.99:
        note("squashed" if fit == "squash" else "padded")
    if (kept := kept * (overlap if fit == "crop" else 1)) < 0.99:
        note(f"cropped to the middle {kept:.0%}")
