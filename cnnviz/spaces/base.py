"""What every kind of input must provide."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import torch
from PIL.Image import Image as Picture
from torch import Tensor, nn

from cnnviz.canvas.dice import Dice
from cnnviz.canvas.resampling import resized
from cnnviz.errors import require, shape_text
from cnnviz.media.folders import files_at
from cnnviz.media.heat import overlaid
from cnnviz.media.reading import name_of
from cnnviz.spaces.items import Item, held

#: What a unit asks for: a pattern everywhere, a pattern in one place, or a whole input.
Subject = Literal["texture", "part", "whole"]
PerChannel = float | Sequence[float] | Tensor
Caller = Callable[..., Any]

START_NOISE = 0.005


def mean_over_positions(values: Tensor) -> Tensor:
    return values.mean(1, dtype=torch.float32)


def call_plainly(module: nn.Module, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    return module(x, *args, **kwargs)


class Space(ABC):
    """The valid inputs of a model, of shape (channels, *size).

    The climb works on values in 0..1. `finish` turns them into what the user gets, and the model
    is given that, less `mean` and over `std`.
    """

    #: The value that counts as no ink at all.
    blank = 0.5
    #: The suffix of the file that `save_data` writes, if it writes one.
    data_suffix = ""
    #: What one input is called.
    noun = "input"
    #: Whether the channels are red, green and blue.
    has_colour = False
    is_resizable = True
    #: A result whose values span less than this was blanked by the default penalties.
    faintest = 0.5
    #: Whether a feature map only makes sense drawn over the input.
    overlays_maps = False
    #: How many different results each unit gets by default.
    variants = 1

    def __init__(
        self, shape: Sequence[int], mean: PerChannel | None = None, std: PerChannel | None = None
    ) -> None:
        self.shape = tuple(shape)
        require(
            2 <= len(self.shape) <= 4 and all(isinstance(n, int) and n > 0 for n in self.shape),
            f"{shape_text(shape)} is not an input shape. Give channels, then one to three "
            "sizes, without the batch axis: 3x224x224, or 1x256 for a signal.",
        )
        self.mean = self._per_channel("mean", 0.0 if mean is None else mean)
        self.std = self._per_channel("std", 1.0 if std is None else std)
        require(min(self.std) > 0, f"std must be above zero, not {std}.")
        self._scalings: dict[torch.device, list[Tensor]] = {}

    @property
    def channels(self) -> int:
        return self.shape[0]

    @property
    def size(self) -> tuple[int, ...]:
        return self.shape[1:]

    def preparing(
        self, fit: str | None, invert: bool | None, levels: Sequence[float] | None = None
    ) -> "Space":
        """This space, reading its inputs as a user has asked."""
        require(
            fit is None and levels is None and not invert,
            f"fit, invert and levels are for pictures, not a {self.noun}.",
        )
        return self

    def preparation(self) -> dict[str, Any]:
        """What was asked of `preparing`, for the record."""
        return {}

    def refresh(self) -> None:
        """Catches up with whatever it keeps of the model. Each call begins with this."""
        return

    def normalization(self) -> tuple[Tensor, Tensor]:
        """The gain and offset that take values in 0..1 to what the model expects."""
        column = (-1, *[1] * len(self.size))
        mean, std = torch.tensor(self.mean).view(column), torch.tensor(self.std).view(column)
        return 1 / std, -mean / std

    def encode(self, x: Tensor) -> Tensor:
        """A batch in 0..1 as the model takes it."""
        if x.device not in self._scalings:
            self._scalings[x.device] = [each.to(x.device) for each in self.normalization()]
        gain, offset = self._scalings[x.device]
        return torch.addcmul(offset, x, gain)

    def caller(self, module: nn.Module) -> Caller:
        """How to run a copy of this module on an encoded batch."""
        return call_plainly

    def over_positions(self, values: Tensor) -> Tensor:
        """A filter's score from its map, which lies along axis 1."""
        return mean_over_positions(values)

    def usual_position(self, size: Sequence[int]) -> tuple[int, ...] | None:
        """Where in a map of this size a neuron is by default, if not in the middle."""
        return None

    def class_names(self, count: int) -> list[str] | None:
        """For a model with this many classes and no labels of its own."""
        return None

    def start(self, size: Sequence[int], dice: Dice) -> Tensor:
        """For each of the dice's samples, where a climb begins."""
        return 0.5 + START_NOISE * dice.normal(1, *size).expand(-1, self.channels, *size)

    def round_trip(self, x: Tensor) -> Tensor | None:
        """The input as it comes back from `save_data`, if that loses anything."""
        return None

    def describe(self, value: Tensor) -> dict[str, Any]:
        """What to record of a finished input, besides its picture."""
        return {}

    def name_of(self, source: Any) -> str:
        return name_of(source)

    def size_of(self, source: Any) -> tuple[int, ...]:
        """The size that a user's input has as it is."""
        return self.size

    def draw_class(self, value: Tensor, index: int, count: int) -> Picture | None:
        """The drawing with one of `count` classes marked on it, where a class is a place."""
        return None

    def valid(self, x: Tensor) -> Tensor:
        """The nearest input that can be saved exactly, still in 0..1."""
        return x.clamp(0, 1)

    def finish(self, x: Tensor) -> Tensor:
        """A valid input in the user's own units."""
        return x

    def fraction(self, value: Tensor) -> Tensor:
        """The reverse of `finish`."""
        return value

    def ground(self, size: Sequence[int]) -> Tensor:
        """An input with nothing in it."""
        return torch.full((self.channels, *size), self.blank)

    def random(self, size: Sequence[int], generator: torch.Generator) -> Tensor:
        """A valid input of noise."""
        return self.valid(torch.rand(self.channels, *size, generator=generator))

    def occluder(self, size: Sequence[int], across: int) -> tuple[int, ...]:
        """The size of the window to blank, when about this many should fit across the input."""
        return tuple(min(extent, max(1, 2 * round(extent / across / 2))) for extent in size)

    def draw_part(self, value: Tensor, box: Sequence[slice]) -> Picture:
        if all(side.stop - side.start == n for side, n in zip(box, value.shape[1:], strict=True)):
            return self.draw(value)
        return self.draw(value[:, *box]) if self.is_resizable else self.mark(value, box)

    def mark(self, value: Tensor, box: Sequence[slice]) -> Picture:
        """The whole input, with a part of it picked out."""
        inside = torch.zeros(value.shape[1:])
        inside[*box] = 0.95
        return self.overlay(value, inside)

    def settings(self) -> dict[str, Any]:
        return {"mean": list(self.mean), "std": list(self.std)}

    def save_data(self, values: Sequence[Tensor], drawing: Path) -> Path | None:
        """Saves, beside the drawing, whatever it does not hold."""
        return None

    def is_normalized(self, value: Any) -> bool:
        """Whether a dataset's value has been through the model's mean and std."""
        return False

    def unnormalized(self, value: Any) -> Tensor:
        gain, offset = self.normalization()
        return self.finish((torch.as_tensor(value).detach().cpu() - offset) / gain)

    def items_at(self, path: Path) -> Iterator[Item]:
        """The inputs in a file, or in a folder and those under it."""
        for name, file in files_at(path, self.suffixes()):
            yield Item(name, held(file))

    def holds_several(self, path: Path) -> bool:
        """Whether a file that is named among other inputs stands for many."""
        return False

    def suffixes(self) -> Collection[str]:
        """Of the files that hold this kind of input."""
        return {self.data_suffix}

    @abstractmethod
    def constraints(self, size: Sequence[int], subject: Subject) -> dict[str, Any]:
        """The canvas, transforms and penalties that suit this kind of input at this size."""

    @abstractmethod
    def read(self, source: Any, size: Sequence[int]) -> Tensor:
        """A user's input as (channels, *size) values in 0..1."""

    def skim(self, source: Any, size: Sequence[int]) -> Tensor:
        """As `read`, or nearly so where that is far faster. It serves to rank many inputs."""
        return self.read(source, size)

    @abstractmethod
    def read_mask(self, source: Any, size: Sequence[int]) -> Tensor:
        """A user's mask as (1 or channels, *size) weights in 0..1."""

    @abstractmethod
    def draw(self, value: Tensor) -> Picture:
        """A picture of one finished input."""

    def overlay(self, value: Tensor, heat: Tensor) -> Picture:
        """The drawing, with (*size) amounts in 0..1 shown on it."""
        drawing = self.draw(value)
        if heat.ndim == 1:
            return overlaid(
                drawing, resized(heat[None, None], [drawing.width])[0].expand(drawing.height, -1)
            )
        flat = heat if heat.ndim == 2 else heat.amax(0)
        return overlaid(drawing, resized(flat[None, None], drawing.size[::-1])[0, 0].clamp(0, 1))

    def _per_channel(self, name: str, given: PerChannel) -> tuple[float, ...]:
        values = torch.as_tensor(given, dtype=torch.float64).flatten()
        require(
            len(values) in (1, self.channels) and values.isfinite().all(),
            f"{name} needs one number, or one for each of the {self.channels} input channels; "
            f"got {values.tolist()}.",
        )
        return tuple(values.tolist())
