"""Digits as MNIST has them: white on black, filling the middle 20 of 28 pixels."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from PIL import ImageOps
from PIL.Image import Image as Picture
from torch import Tensor

from cnnviz.domains.changes import note
from cnnviz.domains.image.reading import ImageReader
from cnnviz.domains.image.space import Image
from cnnviz.domains.space import PerChannel
from cnnviz.io.pixels import to_picture, to_pixels

WORKING_SIDE = 320
#: As shares of the side of the model's input.
DIGIT, STROKE = 20 / 28, 2.6 / 28
#: Anything fainter than this share of the darkest ink is the paper's grain or its ruling.
FAINTEST_INK = 0.35


class Digits(Image):
    def __init__(self, shape: Sequence[int], mean: PerChannel, std: PerChannel) -> None:
        super().__init__(shape, mean, std)
        self.reader = DigitReader(self)


class DigitReader(ImageReader):
    """Dark ink on paper is recognised, inverted, and framed as MNIST's digits were."""

    def framed(self, picture: Picture, size: Sequence[int], band: int | None = None) -> Picture:
        if not (_is_on_paper(picture) if self.invert is None else self.invert):
            return super().framed(picture, size, band)
        note("inverted")
        is_framed = self.fit or picture.size[::-1] == tuple(size)
        if is_framed and picture.mode == "F":
            return self._fitted(picture.point(lambda level: 255 - level), size, band)
        picture = picture.convert("L")
        if is_framed:
            paper = int(np.median(np.asarray(picture)))
            if paper < 250:
                picture = ImageOps.autocontrast(picture.point(lambda level: min(level, paper)))
            return self._fitted(ImageOps.invert(picture), size)
        ink = _ink(ImageOps.contain(picture, (WORKING_SIDE, WORKING_SIDE)))
        note("cropped to the digit")
        if not ink.any():
            return to_picture(torch.zeros(1, *size))
        return to_picture(_centred(_normalized(ink, min(size)), size))

    def _enough(self, size: Sequence[int]) -> int:
        return WORKING_SIDE


def _is_on_paper(picture: Picture) -> bool:
    """Mostly smooth and light, with marks that are darker than anything is lighter."""
    levels = np.asarray(picture.convert("L").reduce(max(1, max(picture.size) // 640)), np.float32)
    darkest, ground, lightest = np.quantile(levels, [0.0005, 0.5, 0.9995])
    contrast, grain = ground - darkest, np.median(np.abs(np.diff(levels, append=levels[:, -1:])))
    return bool(
        contrast > max(25, 7 * float(grain)) and (contrast > lightest - ground or ground > 127)
    )


def _ink(picture: Picture) -> Tensor:
    """(1, height, width) in 0..1: how much darker each place is than the paper round it."""
    levels = to_pixels(picture)
    reach = max(picture.size) // 8
    paper = -_dilated(-_dilated(levels, reach), reach)
    ink = 1 - (levels + 0.02) / (paper + 0.02)
    ink = ink / ink.quantile(0.9995).clamp(min=0.05)
    return ((ink - FAINTEST_INK) / (0.8 - FAINTEST_INK)).clamp(0, 1)


def _normalized(ink: Tensor, side: int) -> Tensor:
    """The digit alone, at MNIST's size and with strokes as wide as its are."""
    box = []
    for dim in (2, 1):
        shares = ink.sum(dim)[0].cumsum(0) / ink.sum()
        # A speck of dust holds too little of the ink to count.
        first, last = torch.searchsorted(shares, torch.tensor([0.005, 0.995])).tolist()
        box.append(slice(max(0, first - 1), last + 2))
    ink = ink[:, *box]
    outline = math.pi / 4 * sum(F.pad(ink, (1,) * 4).diff(dim=d).abs().sum() for d in (1, 2))
    lacking = STROKE / DIGIT * max(ink.shape) - float(2 * ink.sum() / outline)
    reach = max(0, round(lacking / 2))
    ink = _dilated(F.pad(ink, (reach,) * 4), reach)
    size = [max(1, round(n * DIGIT * side / max(ink.shape))) for n in ink.shape[1:]]
    ink = F.interpolate(ink[None], size, mode="bilinear", antialias=True)[0]
    return ink / ink.max()


def _centred(ink: Tensor, size: Sequence[int]) -> Tensor:
    """With its centre of mass in the middle, as far as it stays whole."""
    margins = []
    for dim, extent in ((1, size[1]), (2, size[0])):
        masses = ink.sum(dim)[0]
        centre = float(masses @ torch.arange(len(masses), dtype=masses.dtype) / masses.sum())
        before = min(max(0, round(extent / 2 - centre)), extent - len(masses))
        margins += [before, extent - len(masses) - before]
    return F.pad(ink, margins)


def _dilated(x: Tensor, reach: int) -> Tensor:
    for window, padding in (((2 * reach + 1, 1), (reach, 0)), ((1, 2 * reach + 1), (0, reach))):
        x = F.max_pool2d(x, window, 1, padding)
    return x
