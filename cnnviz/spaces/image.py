"""Grey and colour pictures."""

import copy
import os
from collections.abc import Collection, Sequence
from typing import Any

import torch
from PIL import ImageOps
from PIL.Image import Image as Picture
from PIL.Image import Resampling
from torch import Tensor

from cnnviz.choices import FITS
from cnnviz.errors import require, require_choice, shape_text
from cnnviz.media.folders import picture_suffixes
from cnnviz.media.pixels import to_picture, to_pixels
from cnnviz.media.reading import MARK, PictureLike, opaque, read_picture
from cnnviz.spaces.base import PerChannel, Space, Subject
from cnnviz.spaces.framing import Preprocessing, fitted, note, noting_changes

LARGEST_INK = 64
# A model whose pictures average this bright was trained on dark ink on white.
PAPER_MEAN = 0.7
WHOLE = {
    **{"contrast": 1.2, "tv": 0.03, "scale": 0.28, "crop": 0.15, "rotate": 10.0, "tint": 0.3},
    **{"flip": True, "noise": 0.035, "shortcuts": 0.47, "focus": 2.0, "statistics": 0.25},
}


class Image(Space):
    """8-bit pictures of one or three channels, as values in 0..1."""

    noun = "picture"
    #: One of `choices.FITS`. Without it, the model's own `preprocessing` if it has any, or a crop.
    fit: str | None = None
    invert: bool | None = None
    preprocessing: Preprocessing | None = None

    def __init__(
        self, shape: Sequence[int], mean: PerChannel | None = None, std: PerChannel | None = None
    ) -> None:
        super().__init__(shape, mean, std)
        require(self.fits(shape), f"A picture is 1xHxW or 3xHxW, not {shape_text(shape)}.")
        require(
            max(self.mean) <= 1,
            f"mean {list(self.mean)} lies outside 0..1, the range of a picture here. "
            "If mean and std were measured on 0..255, divide both by 255.",
        )
        self.has_colour = self.channels == 3
        #: Small grey pictures are taken for ink on a blank ground, as digits and letters are.
        self.is_ink = self.channels == 1 and max(self.size) <= LARGEST_INK
        if self.is_ink:
            self.blank = 1.0 if self.mean[0] >= PAPER_MEAN else 0.0

    @staticmethod
    def fits(shape: Sequence[int]) -> bool:
        return len(shape) == 3 and shape[0] in (1, 3)

    def valid(self, x: Tensor) -> Tensor:
        return x.mul(255).round_().clamp_(0, 255).div_(255)

    def constraints(self, size: Sequence[int], subject: Subject) -> dict[str, Any]:
        side = min(size)
        if not self.is_ink:
            photo = {"canvas": "fourier", "decorrelate": True, "scale": 0.05, "rotate": 6.0}
            return (
                photo
                | {
                    "texture": {"contrast": 1.55, "jitter": min(4.0, side / 32)},
                    "part": {"contrast": 0.8, "jitter": min(4.0, side / 24)},
                    "whole": WHOLE
                    | {"jitter": side / 14, "coarse": max(0, min(0.57, 1 - 48 / side))},
                }[subject]
            )
        if subject != "whole":
            return {"l1": 0.05, "jitter": side / 32, "scale": 0.05, "rotate": 6.0}
        penalties = {"l1": 0.35, "l2": 0.22, "tv": 0.1, "blur": side / 70}
        views = {"jitter": side / 9, "scale": 0.2, "rotate": 25.0, "defocus": side / 28}
        return penalties | views | {"noise": 0.1}

    def looks_normalized(self, value: Any) -> bool:
        is_float = isinstance(value, Tensor) and value.is_floating_point()
        return bool(is_float and (value.min() < -1e-3 or value.max() > 1 + 1e-3))

    def suffixes(self) -> Collection[str]:
        return picture_suffixes()

    def size_of(self, source: PictureLike) -> tuple[int, ...]:
        return read_picture(source).size[::-1]

    def preparing(self, fit: str | None, invert: bool | None) -> "Image":
        if fit is None and invert is None:
            return self
        if fit is not None:
            require_choice("fit", fit, FITS)
        changed = copy.copy(self)
        changed.fit, changed.invert = fit or self.fit, self.invert if invert is None else invert
        return changed

    def preparation(self) -> dict[str, Any]:
        asked = {"fit": self.fit, "invert": self.invert}
        return {name: value for name, value in asked.items() if value is not None}

    def read(self, source: PictureLike, size: Sequence[int]) -> Tensor:
        is_published = self._is_published_at(size)
        # Decoding at a reduced size is far faster, but not what a model's library does.
        picture = read_picture(source, at_least=None if is_published else self._enough(size))
        is_at_size = picture.size[::-1] == tuple(size)
        if is_at_size and MARK in picture.info:
            return self.pixels(picture)  # One of cnnviz's results, just as the model saw it.
        if is_published and is_at_size and torch.is_tensor(source):
            return self.pixels(self.preparing("crop", None).framed(opaque(picture), size))
        return self.pixels(self.framed(opaque(picture), size))

    def skim(self, source: PictureLike, size: Sequence[int]) -> Tensor:
        if isinstance(source, str | os.PathLike) and self._is_published_at(size):
            source = read_picture(source, at_least=self._enough(size))
        return self.read(source, size)

    def framed(self, picture: Picture, size: Sequence[int]) -> Picture:
        """An RGB picture as the model is to see it."""
        if self.invert:
            note("inverted")
            picture = ImageOps.invert(picture)
        return self._fitted(picture, size)

    def pixels(self, picture: Picture) -> Tensor:
        """Transparency is composed on white, and a grey model gets the brightness."""
        return to_pixels(opaque(picture).convert("L" if self.channels == 1 else "RGB"))

    def read_mask(self, source: PictureLike, size: Sequence[int]) -> Tensor:
        """White selects. So does whatever is opaque, in a mask that has transparency."""
        mask = read_picture(source)
        weights = mask.getchannel("A") if mask.mode == "RGBA" else mask.convert("L")
        is_framed = weights.size[::-1] == tuple(size) and torch.is_tensor(source)
        with noting_changes():  # They are the picture's, and said of that.
            if self.preprocessing and self._is_published_at(size) and not is_framed:
                return to_pixels(self.preprocessing(weights.convert("RGB")).convert("L"))
            return to_pixels(fitted(weights, size, self.fit or "crop", Resampling.BOX, [0]))

    def draw(self, value: Tensor) -> Picture:
        picture = to_picture(value)
        picture.info[MARK] = ""
        return picture

    def mark(self, value: Tensor, box: Sequence[slice]) -> Picture:
        dimmed = 0.3 * value.mean(0).expand_as(value) + 0.15
        dimmed[:, *box] = value[:, *box]
        return to_picture(dimmed)

    def _fitted(self, picture: Picture, size: Sequence[int]) -> Picture:
        if self.preprocessing and self._is_published_at(size):
            return self.preprocessing(picture)
        ground = [self.blank] if self.is_ink else self.mean
        return fitted(picture, size, self.fit or "crop", Resampling.BICUBIC, ground)

    def _is_published_at(self, size: Sequence[int]) -> bool:
        return bool(self.preprocessing) and self.fit is None and tuple(size) == self.size

    def _enough(self, size: Sequence[int]) -> int:
        """The least side at which a picture need be decoded."""
        return 3 * max(size) // 2
