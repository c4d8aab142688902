"""What makes an input valid, and how the model is given it."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from cnnviz.domains.reading import Reader
from cnnviz.domains.rendering import Renderer
from cnnviz.errors import require, shape_text
from cnnviz.options import documented
from cnnviz.tensors.rng import SampleRNG

#: What a unit asks for: a pattern everywhere, a pattern in one place, or a whole input.
Subject = Literal["texture", "part", "whole"]
PerChannel = float | Sequence[float] | Tensor
Caller = Callable[..., Any]

START_NOISE = 0.005


def mean_over_positions(values: Tensor) -> Tensor:
    return values.mean(1, dtype=torch.float32)


def call_plainly(module: nn.Module, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    return module(x, *args, **kwargs)


@documented("space")
class Space(ABC):
    """The valid inputs of a model, of shape (channels, *size).

    Optimization works on values in 0..1. `finish` turns them into what the user gets, and the
    model is given that, less `mean` and over `std`. A subclass sets `reader` and `renderer`, and
    gives a `preset`.

    Example:
        >>> net = viz.load("digits")
        >>> isinstance(net.space, viz.spaces.Space), net.space.size
        (True, (28, 28))
    """

    reader: Reader
    renderer: Renderer
    #: The value of an empty input, from which penalties and attributions measure.
    baseline = 0.5
    #: What one input is called.
    noun = "input"
    #: Whether the channels are red, green and blue.
    has_colour = False
    is_resizable = True
    #: A result whose values span less than this was emptied by the default penalties.
    faintest = 0.5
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
    ) -> Self:
        """This space, with a reader that prepares inputs as a user has asked."""
        if fit is None and invert is None and levels is None:
            return self
        changed = copy.copy(self)
        changed.reader = self.reader.preparing(fit, invert, levels)
        return changed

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

    def start(self, size: Sequence[int], rng: SampleRNG) -> Tensor:
        """For each random stream, an input to begin at."""
        return 0.5 + START_NOISE * rng.normal(1, *size).expand(-1, self.channels, *size)

    def valid(self, x: Tensor) -> Tensor:
        """The nearest input that can be saved exactly, still in 0..1."""
        return x.clamp(0, 1)

    def finish(self, x: Tensor) -> Tensor:
        """A valid input in the user's own units."""
        return x

    def fraction(self, value: Tensor) -> Tensor:
        """The reverse of `finish`."""
        return value

    def baseline_input(self, size: Sequence[int]) -> Tensor:
        """An input with nothing in it."""
        return torch.full((self.channels, *size), self.baseline)

    def random(self, size: Sequence[int], generator: torch.Generator) -> Tensor:
        """A valid input of noise."""
        return self.valid(torch.rand(self.channels, *size, generator=generator))

    def occluder(self, size: Sequence[int], across: int) -> tuple[int, ...]:
        """The size of the window to occlude, when about this many should fit across the input."""
        return tuple(min(extent, max(1, 2 * round(extent / across / 2))) for extent in size)

    def settings(self) -> dict[str, Any]:
        return {"mean": list(self.mean), "std": list(self.std)}

    @abstractmethod
    def preset(self, size: Sequence[int], subject: Subject) -> dict[str, Any]:
        """The canvas, transforms and penalties that suit this kind of input at this size."""

    def _per_channel(self, name: str, given: PerChannel) -> tuple[float, ...]:
        values = torch.as_tensor(given, dtype=torch.float64).flatten()
        require(
            len(values) in (1, self.channels) and values.isfinite().all(),
            f"{name} needs one number, or one for each of the {self.channels} input channels; "
            f"got {values.tolist()}.",
        )
        return tuple(values.tolist())
