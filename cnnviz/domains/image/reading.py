"""Pictures as a model is to see them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL.Image import Image as Picture
from PIL.Image import Resampling, fromarray
from torch import Tensor

from cnnviz.choices import FITS
from cnnviz.domains.changes import note, noting_changes
from cnnviz.domains.datasets.items import Item, failed, held
from cnnviz.domains.image.framing import Preprocessing, fitted
from cnnviz.domains.reading import Reader
from cnnviz.errors import Ambiguous, Error, require_choice
from cnnviz.io import deep, idx
from cnnviz.io.colour import LUMA
from cnnviz.io.folders import files_at, picture_suffixes
from cnnviz.io.pixels import to_pixels
from cnnviz.io.reading import (
    MARK,
    PictureLike,
    opaque,
    read_in_full,
    read_picture,
    read_selection,
)
lazy from cnnviz.domains.image.space import Image


@dataclass(frozen=True)
class ImageReader(Reader):
    space: Image
    #: One of `choices.FITS`. Without it, the model's own `preprocessing` if it has any, or a crop.
    fit: str | None = None
    invert: bool | None = None
    levels: deep.Levels | None = None
    preprocessing: Preprocessing | None = None

    def is_normalized(self, value: Any) -> bool:
        if not (isinstance(value, Tensor) and value.is_floating_point()) or self.levels:
            return False
        if deep.is_fraction(value) or not value.isfinite().all():
            return False
        is_far_out = deep.overshoot(value) > 2 * deep.OVERSHOOT
        has_channels = value.ndim == 3 and len(value) == self.space.channels
        if is_far_out and has_channels and deep.is_fraction(self.unnormalized(value)):
            return True
        raise Ambiguous(
            f"A tensor runs from {value.min():.3g} to {value.max():.3g}, where a picture lies in "
            "0..1. If it is normalized, give the model its mean and std, and wrap the data in "
            "viz.Normalized. Otherwise give the model levels=(black, white)."
        )

    def suffixes(self) -> Collection[str]:
        return {*picture_suffixes(), *idx.PICTURES}

    def items_at(self, path: Path) -> Iterator[Item]:
        for name, file in files_at(path, self.suffixes()):
            if not idx.holds_pictures(file):
                yield Item(name, held(file))
            # torchvision keeps each archive beside what it unpacked.
            elif file == path or not (file.suffix == ".gz" and file.with_suffix("").exists()):
                try:
                    rows = enumerate(idx.read_idx(file, rank=3))
                    yield from (Item(f"{name}#{n}", held(row[..., None])) for n, row in rows)
                except Error as error:
                    yield failed(name, error)

    def holds_several(self, path: Path) -> bool:
        return idx.holds_pictures(path)

    def size_of(self, source: PictureLike) -> tuple[int, ...]:
        return _size_of(read_in_full(idx.picked(source), levels=self.levels))

    def preparing(
        self, fit: str | None, invert: bool | None, levels: deep.Levels | None = None
    ) -> ImageReader:
        if fit is not None:
            require_choice("fit", fit, FITS)
        return replace(
            self,
            fit=fit or self.fit,
            invert=self.invert if invert is None else invert,
            levels=self.levels if levels is None else deep.checked_levels(levels),
        )

    def preparation(self) -> dict[str, Any]:
        asked = {"fit": self.fit, "invert": self.invert, "levels": self.levels}
        return {name: value for name, value in asked.items() if value is not None}

    def picture(self, source: PictureLike) -> Picture:
        """In 8 bits and at its own size, for work whose result is such a picture."""
        return read_picture(idx.picked(source), levels=self.levels)

    def read(self, source: PictureLike, size: Sequence[int]) -> Tensor:
        # Decoding at a reduced size is far faster, but not what a model's library does.
        return self._read(source, size, None if self._is_published_at(size) else self._enough(size))

    def skim(self, source: PictureLike, size: Sequence[int]) -> Tensor:
        return self._read(source, size, self._enough(size))

    def framed(self, picture: Picture, size: Sequence[int], band: int | None = None) -> Picture:
        """An RGB picture as the model is to see it, or one `band` of it as floats in 0..255."""
        if self.invert:
            note("inverted")
            picture = picture.point(lambda level: 255 - level)
        return self._fitted(picture, size, band)

    def pixels(self, picture: Picture) -> Tensor:
        """Transparency is composed on white, and a grey model gets the brightness."""
        return to_pixels(opaque(picture).convert("L" if self.space.channels == 1 else "RGB"))

    def read_mask(self, source: PictureLike, size: Sequence[int]) -> Tensor:
        """White selects. So does whatever is opaque, in a mask that has transparency."""
        mask = read_selection(source)
        weights = mask.getchannel("A") if mask.mode == "RGBA" else mask.convert("L")
        is_framed = weights.size[::-1] == tuple(size) and torch.is_tensor(source)
        with noting_changes():  # They are the picture's, and said of that.
            if self.preprocessing and self._is_published_at(size) and not is_framed:
                return to_pixels(self.preprocessing(weights.convert("RGB")).convert("L"))
            return to_pixels(fitted(weights, size, self.fit or "crop", Resampling.BOX, [0]))

    def _read(self, source: PictureLike, size: Sequence[int], at_least: int | None) -> Tensor:
        found = read_in_full(idx.picked(source), at_least=at_least, levels=self.levels)
        is_at_size = _size_of(found) == tuple(size)
        is_ready = is_at_size and torch.is_tensor(source) and self._is_published_at(size)
        reader = self.preparing("crop", None) if is_ready else self
        if not isinstance(found, Picture):
            return reader._framed_in_full(found, size)
        if is_at_size and MARK in found.info:
            return self.pixels(found)  # One of cnnviz's results, just as the model saw it.
        return self.pixels(reader.framed(opaque(found), size))

    def _framed_in_full(self, values: deep.Values, size: Sequence[int]) -> Tensor:
        if deep.overshoot(values) > deep.ROUNDING:
            note("clipped to 0..1")
        values = values.clip(0, 1)
        if values.shape[2] in (2, 4):
            values = 1 - (1 - values[..., :-1]) * values[..., -1:]
        if values.shape[2] > self.space.channels:
            values = values @ np.array(LUMA, np.float32)[:, None]
        bands = np.moveaxis(np.broadcast_to(values, (*values.shape[:2], self.space.channels)), 2, 0)
        framed = [self.framed(fromarray(255 * band), size, n) for n, band in enumerate(bands)]
        return torch.from_numpy((np.array(framed, np.float32) / 255).clip(0, 1))

    def _fitted(self, picture: Picture, size: Sequence[int], band: int | None = None) -> Picture:
        if self.preprocessing and self._is_published_at(size):
            return self.preprocessing(picture)
        ground = [self.space.baseline] if self.space.is_line_art else self.space.mean
        ground = ground if band is None else [ground[band % len(ground)]]
        return fitted(picture, size, self.fit or "crop", Resampling.BICUBIC, ground)

    def _is_published_at(self, size: Sequence[int]) -> bool:
        return bool(self.preprocessing) and self.fit is None and tuple(size) == self.space.size

    def _enough(self, size: Sequence[int]) -> int:
        """The least side at which a picture need be decoded."""
        return 3 * max(size) // 2


def _size_of(found: Picture | deep.Values) -> tuple[int, ...]:
    return found.size[::-1] if isinstance(found, Picture) else found.shape[:2]
