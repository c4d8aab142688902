"""Inputs that are not pictures: signals, volumes, and maps of many channels."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from PIL.Image import Image as Picture
from torch import Tensor

from cnnviz.domains.changes import note
from cnnviz.domains.reading import Reader
from cnnviz.domains.rendering import Renderer
from cnnviz.domains.space import PerChannel, Space, Subject
from cnnviz.drawing.heat import overlaid
from cnnviz.drawing.sketches import mosaic, traces
from cnnviz.errors import require, shape_text
from cnnviz.io.arrays import read_array, write_array
from cnnviz.io.pixels import to_pixels
from cnnviz.options import documented
from cnnviz.tensors.resampling import resized

MOST_TRACES = 12


@documented("space")
class Array(Space):
    """Any float32 array of (channels, *size) whose values lie within `value_range`.

    Example:
        >>> space = viz.spaces.Array((2, 256), value_range=(-2, 2))
        >>> viz.Model(torch.nn.Conv1d(2, 4, 5), space=space).layers[0].shape
        (4, 252)
    """

    noun = ".npy file"

    def __init__(
        self,
        shape: Sequence[int],
        mean: PerChannel | None = None,
        std: PerChannel | None = None,
        value_range: Sequence[float] = (0.0, 1.0),
    ) -> None:
        super().__init__(shape, mean, std)
        require(
            len(value_range) == 2 and -1e30 < value_range[0] < value_range[1] < 1e30,
            f"A range is the lowest value, then the highest; got {value_range}.",
        )
        self.reader, self.renderer = ArrayReader(self), ArrayRenderer(self)
        self.low, self.high = map(float, value_range)
        if self.low < 0 < self.high:
            self.baseline = self.fraction(0.0)

    def normalization(self) -> tuple[Tensor, Tensor]:
        gain, offset = super().normalization()
        return gain * (self.high - self.low), offset + gain * self.low

    def finish(self, x: Tensor) -> Tensor:
        return self.low + x * (self.high - self.low)

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"range": [self.low, self.high]}

    def preset(self, size: Sequence[int], subject: Subject) -> dict[str, Any]:
        # Nothing says that the axes are alike or the channels colours, so no turning and no mixing.
        jitter = min(4.0, min(size) / 16)
        return {"canvas": "fourier", "falloff": 0.5, "contrast": 1.55, "jitter": jitter}

    def fraction(self, value: Any) -> Any:
        return (value - self.low) / (self.high - self.low)


class ArrayReader(Reader):
    space: Array

    def size_of(self, source: Any) -> tuple[int, ...]:
        return tuple(read_array(source).shape[-len(self.space.size) :])

    def read(self, source: Any, size: Sequence[int]) -> Tensor:
        x = self.space.fraction(self._read(source, (self.space.channels,)))
        require(
            x.min() >= -1e-4 and x.max() <= 1 + 1e-4,
            f"The input leaves the valid range, {self.space.low:g} to {self.space.high:g}. "
            "Widen it with --range (value_range= in Python).",
        )
        if x.shape[1:] != tuple(size):
            _require_order(x.shape[1:], size)
            note(f"resampled to {shape_text(size)}")
        return resized(x[None], size)[0].clamp(0, 1)

    def read_mask(self, source: Any, size: Sequence[int]) -> Tensor:
        return resized(self._read(source, (1, self.space.channels))[None], size)[0].clamp(0, 1)

    def _read(self, source: Any, channels: tuple[int, ...]) -> Tensor:
        values = read_array(source)
        values = values[None] if values.ndim == len(self.space.size) else values
        require(
            values.ndim == len(self.space.shape) and len(values) in channels,
            f"An array of shape {shape_text(values.shape)} does not suit an input of "
            f"{shape_text(self.space.shape)}, channels first.",
        )
        return values


class ArrayRenderer(Renderer):
    space: Array
    data_suffix = ".npy"

    def draw(self, value: Tensor) -> Picture:
        """Signals as traces, volumes slice by slice, and anything else channel by channel."""
        x = self.space.fraction(value)
        if x.ndim == 2:
            return traces(x) if len(x) <= MOST_TRACES else mosaic(x[None, None])
        if x.ndim == 3:
            return mosaic(x[:, None])
        if len(x) in (1, 3):
            return mosaic(x.transpose(0, 1))
        return mosaic(x.flatten(0, 1)[:, None], columns=x.shape[1])

    def overlay(self, value: Tensor, heat: Tensor) -> Picture:
        """Maps and volumes are shown by the mean of their channels."""
        if heat.ndim == 1:
            return super().overlay(value, heat)
        grey = self.space.fraction(value).mean(0).reshape(-1, 1, *heat.shape[-2:])
        return overlaid(mosaic(grey), to_pixels(mosaic(heat.reshape(grey.shape), ground=0))[0])

    def save_data(self, values: Sequence[Tensor], drawing: Path) -> Path:
        path = drawing.with_suffix(self.data_suffix)
        write_array(values[0] if len(values) == 1 else torch.stack(list(values)), path)
        return path


def _require_order(given: Sequence[int], wanted: Sequence[int]) -> None:
    """Refuses axes that would have the model's proportions in another order."""

    def distortion(size: Sequence[int]) -> float:
        factors = [have / want for have, want in zip(size, wanted, strict=True)]
        return max(factors) / min(factors)

    best = min(itertools.permutations(given), key=distortion)
    is_permuted = sorted(given) == sorted(wanted) or distortion(given) > 1.5 * distortion(best) ** 2
    require(
        not is_permuted,
        f"An array of {shape_text(given)} seems to have its axes in another order than the "
        f"model's {shape_text(wanted)}. Transpose it to {shape_text(best)}, or if the order is "
        "right, resample it to the model's size.",
    )
