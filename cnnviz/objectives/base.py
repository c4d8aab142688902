"""What every objective provides."""

import math
import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

from cnnviz.domains.space import Subject
from cnnviz.errors import require
from cnnviz.models.layers import Layer
from cnnviz.models.model import Model
lazy from cnnviz.objectives.composite import Product, Sum, as_objective  # They import this.

# Keeps float16 gradients clear of underflow.
LOSS_SCALE = 64.0


class Activations(Mapping[str, Tensor]):
    """What an objective is given: each layer's output by name, as (samples, channels, *size).

    Attributes:
        raw: The outputs in the precision that they were computed in. Indexing gives float32.
        input: The batch itself, (samples, *shape) in 0..1, before any transform.

    Example:
        >>> net = viz.load("digits")
        >>> def peak(activations):
        ...     return activations["conv2"][:, 3].amax((1, 2))
        >>> viz.maximize(net, peak, steps=20).units
        ['peak']
    """

    def __init__(self, raw: Mapping[str, Tensor], input: Tensor) -> None:
        self.raw = raw
        self.input = input

    def __getitem__(self, layer: str) -> Tensor:
        return self.raw[layer].float()

    def __iter__(self) -> Iterator[str]:
        return iter(self.raw)

    def __len__(self) -> int:
        return len(self.raw)

    def sample(self, row: int) -> Activations:
        """Those of one sample, as a batch of one."""
        raw = {name: output[row, None] for name, output in self.raw.items()}
        return Activations(raw, self.input[row, None])


ScoreFunction = Callable[[Activations], Tensor]
#: From a batch in 0..1 to its layers' outputs.
Read = Callable[[Tensor], Mapping[str, Tensor]]
#: From scores and the activations behind them to the gradient, with any priors' in it.
Backward = Callable[[Tensor, Activations, Tensor], Tensor]
#: A layer's name, and a position in its map.
Position = tuple[str, tuple[int, ...]]


class Inputs(NamedTuple):
    """One step's batch: the leaf to differentiate by, that under its mask, and that augmented."""

    leaf: Tensor
    masked: Tensor
    augmented: Tensor


class Objective(ABC):
    """One score for each sample, to be maximized. Objectives combine with `+`, `-` and `*`.

    A subclass needs `layers` and `score` alone.

    Example:
        >>> net = viz.load("digits")
        >>> class Peak(viz.Objective):
        ...     layers = ("conv2",)
        ...
        ...     def score(self, activations):
        ...         return activations["conv2"][:, 3].amax((1, 2))
        >>> viz.maximize(net, Peak() - 0.01 * viz.L1(), steps=20).status
        ['ok']
    """

    @property
    @abstractmethod
    def layers(self) -> tuple[str, ...]:
        """The names of the layers that `score` reads. A penalty on the input reads none."""

    @abstractmethod
    def score(self, activations: Activations) -> Tensor:
        """(samples,): the number to maximize."""

    def subject(self, model: Model) -> Subject:
        """What it asks for, which picks the defaults: "texture", "part" or "whole"."""
        sizes = [math.prod(model.layer(name).size) for name in self.layers]
        return "whole" if sizes and max(sizes) == 1 else "texture"

    @property
    def takes_any_size(self) -> bool:
        """Whether `score` means the same on a smaller or cropped input."""
        return False

    def bind(self, model: Model, device: torch.device) -> Objective:
        """This objective checked against a model, with its names looked up."""
        return self

    def dry_run(self, stand_ins: Callable[[], Activations]) -> Objective:
        """This objective, once it has been tried on made-up activations of the right shapes."""
        name, given = type(self).__name__, stand_ins()
        require(
            not isinstance(self.layers, str),
            f"{name}.layers must be a tuple of names, not one name.",
        )
        require(
            getattr(self.score(given), "shape", None) == given.input.shape[:1],
            f"{name}.score must return one score per sample.",
        )
        missing = ", ".join(given.keys() - self.layers)
        require(not missing, f"{name}.score reads {missing}, which is not among its layers.")
        return self

    def units(self, model: Model) -> list[str]:
        """A caption for each sample asked for. One serves any number of samples."""
        return [type(self).__name__]

    def streams(self, model: Model) -> list[str]:
        """For each unit, the key of its random stream, which no label or name may change."""
        return [f"objective {n}" for n in range(len(self.units(model)))]

    def select(self, samples: Sequence[int], device: torch.device) -> Objective:
        """The bound objective for some of its units, ready to score them on a device."""
        return self

    def measure(self, read: Read, x: Tensor) -> Tensor:
        """The scores of a batch, without a gradient."""
        return self.score(Activations(read(x), x))

    def score_and_gradient(
        self, read: Read, inputs: Inputs, backward: Backward
    ) -> tuple[Tensor, Tensor]:
        """The scores, and `LOSS_SCALE` times their gradient."""
        activations = Activations(read(inputs.augmented), inputs.masked)
        scores = self.score(activations)
        return scores, backward(scores * LOSS_SCALE, activations, inputs.leaf)

    def places(self, activations: Activations) -> Tensor | None:
        """(samples, positions): the score at each place of its layer, NaN where none counts."""
        return None

    def table(self, activations: Activations, units: int) -> Tensor:
        """(samples, units): every unit's score for every sample, where the samples are examples."""
        samples, device = len(activations.input), activations.input.device
        each = (self.select([unit] * samples, device) for unit in range(units))
        return torch.stack([objective.score(activations) for objective in each], 1)

    def probability(self, activations: Activations) -> Tensor | None:
        """(samples,): the model's own probability of each sample's class, if it is a class."""
        return None

    def rank(self, activations: Activations, sign: float) -> tuple[int, int] | None:
        """The first sample's unit's place among its layer's, and how many those are."""
        return None

    def classes(self, unit: int) -> list[tuple[int, int]]:
        """Each class that a unit is made of, with the number of classes that there are."""
        return []

    def is_local(self, model: Model) -> bool:
        """Whether it reads one part of a map."""
        return False

    def position(self, layers: Mapping[str, Layer]) -> Position | None:
        """The one position that it reads, if it reads no other."""
        return None

    def moved_to(self, at: Sequence[int]) -> Objective:
        """The same, with `position` elsewhere, as it is in a cropped input."""
        return self

    @property
    def is_one_batch(self) -> bool:
        """Whether `score` may tell its units apart by their rows, so that they stay together."""
        return False

    @property
    def has_penalties(self) -> bool:
        """Whether any part of it reads the input alone."""
        return not self.layers

    def without_penalties(self) -> Objective:
        """What a result is scored by."""
        return self

    def minimized(self) -> Objective:
        """The objective that lowers this one's units. Its penalties stay costs."""
        return -self

    def separate(self) -> list[Objective]:
        """The items of a list of objectives, or else just this one."""
        return [self]

    @property
    def terms(self) -> tuple[tuple[float, Objective], ...]:
        """The weights and parts of a sum, or else just this one."""
        return ((1.0, self),)

    def __add__(self, other: ObjectiveLike) -> Objective:
        if isinstance(other, int) and other == 0:
            return self  # Where the built-in sum starts.
        return Sum(self.terms + as_objective(other).terms)

    __radd__ = __add__

    def __sub__(self, other: ObjectiveLike) -> Objective:
        return self + -as_objective(other)

    def __rsub__(self, other: ObjectiveLike) -> Objective:
        return as_objective(other) - self

    def __neg__(self) -> Objective:
        return self * -1

    def __mul__(self, factor: float | ObjectiveLike) -> Objective:
        if not isinstance(factor, numbers.Real | float):
            return Product(self, as_objective(factor))
        return Sum(tuple((weight * float(factor), term) for weight, term in self.terms))

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> Objective:
        return self * (1 / divisor)


ObjectiveLike = Objective | ScoreFunction | Sequence[Objective | ScoreFunction]


class BuiltIn(Objective):
    """Its `bind` checks all that a dry run would, and it reads a map of any size."""

    @property
    def takes_any_size(self) -> bool:
        return True

    def dry_run(self, stand_ins: Callable[[], Activations]) -> Self:
        return self
