"""What a climb raises: one score for each sample, read from the layers that it declares."""

import numbers
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor

from cnnviz.errors import Error, first_line, require, shape_text
from cnnviz.models.model import Model
from cnnviz.tensors.rng import SampleRNG


class Activations(Mapping[str, Tensor]):
    """Each layer's output by name, as float32 (samples, channels, *size).

    `input` is the batch itself, in 0..1 and before any transform. `raw` holds the outputs in
    whatever precision they were computed, which is cheaper to pick from.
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


ScoreFunction = Callable[[Activations], Tensor]


class Objective(ABC):
    """Objectives combine with `+`, `-` and `*`. A subclass needs `layers` and `score` alone."""

    @property
    @abstractmethod
    def layers(self) -> tuple[str, ...]:
        """The layers that `score` reads. A penalty on the input reads none."""

    @abstractmethod
    def score(self, activations: Activations) -> Tensor:
        """One number for each sample, to be raised."""

    def bind(self, model: Model, device: torch.device) -> "Objective":
        """This objective checked against a model, with its names looked up."""
        name = type(self).__name__
        require(
            not isinstance(self.layers, str),
            f"{name}.layers must be a tuple of names, not one name.",
        )
        if type(self).select is Objective.select:
            stand_ins = _StandIns(model, device)
            scores = self.score(Activations(stand_ins, _noise(model.space.shape, device)))
            require(
                getattr(scores, "shape", None) == (2,),
                f"{name}.score must return one score per sample.",
            )
            missing = ", ".join(stand_ins.keys() - self.layers)
            require(not missing, f"{name}.score reads {missing}, which is not among its layers.")
        return self

    def units(self, model: Model) -> list[str]:
        """A name for each sample asked for. One name serves any number of samples."""
        return [type(self).__name__]

    def select(self, samples: Sequence[int], device: torch.device) -> "Objective":
        """The bound objective for some of its samples, ready to score them on a device."""
        return self

    def places(self, activations: Activations) -> Tensor | None:
        """(samples, positions): the score at each place of its layer, NaN where none counts."""
        return None

    def table(self, activations: Activations, units: int) -> Tensor:
        """(samples, units): every unit's score for every sample, where the samples are examples."""
        samples, device = len(activations.input), activations.input.device
        each = (self.select([unit] * samples, device) for unit in range(units))
        return torch.stack([objective.score(activations) for objective in each], 1)

    @property
    def terms(self) -> tuple[tuple[float, "Objective"], ...]:
        return ((1.0, self),)

    def without_penalties(self) -> "Objective":
        readers = tuple(term for term in self.terms if term[1].layers)
        return self if len(readers) in (0, len(self.terms)) else Sum(readers)

    def __add__(self, other: "Objective | ScoreFunction") -> "Objective":
        if isinstance(other, int) and other == 0:
            return self  # Where the built-in sum starts.
        return Sum(self.terms + as_objective(other).terms)

    __radd__ = __add__

    def __sub__(self, other: "Objective | ScoreFunction") -> "Objective":
        return self + -as_objective(other)

    def __rsub__(self, other: ScoreFunction) -> "Objective":
        return as_objective(other) - self

    def __neg__(self) -> "Objective":
        return self * -1

    def __mul__(self, factor: "float | Objective | ScoreFunction") -> "Objective":
        if not isinstance(factor, numbers.Real | float):
            return Product(((1.0, self), (1.0, as_objective(factor))))
        return Sum(tuple((weight * float(factor), term) for weight, term in self.terms))

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> "Objective":
        return self * (1 / divisor)


@dataclass(frozen=True, eq=False)
class _Combination(Objective):
    parts: tuple[tuple[float, Objective], ...]

    @property
    def layers(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(layer for _, part in self.parts for layer in part.layers))

    def bind(self, model: Model, device: torch.device) -> Self:
        return replace(
            self, parts=tuple((weight, part.bind(model, device)) for weight, part in self.parts)
        )

    def select(self, samples: Sequence[int], device: torch.device) -> Self:
        parts = tuple((weight, part.select(samples, device)) for weight, part in self.parts)
        return replace(self, parts=parts)

    def _names(self, model: Model) -> list[list[tuple[float, str]]]:
        """For each sample, the weight and name of each part that reads a layer."""
        parts = [(weight, part) for weight, part in self.parts if part.layers] or self.parts
        named = [(weight, part.units(model)) for weight, part in parts]
        counts = sorted({len(names) for _, names in named} - {1})
        require(
            len(counts) <= 1,
            f"Cannot combine objectives of {' and '.join(map(str, counts))} units. "
            "Each needs the same number, or just one.",
        )
        return [
            [(weight, names[sample % len(names)]) for weight, names in named]
            for sample in range(max(counts, default=1))
        ]


class Sum(_Combination):
    @property
    def terms(self) -> tuple[tuple[float, Objective], ...]:
        return self.parts

    def score(self, activations: Activations) -> Tensor:
        first, *rest = (weight * part.score(activations) for weight, part in self.parts)
        return sum(rest, first)

    def units(self, model: Model) -> list[str]:
        def signed(weight: float, name: str) -> str:
            size = "" if abs(weight) == 1 else f"{abs(weight):g} * "
            return f"{'-' if weight < 0 else '+'} {size}{name}"

        sums = (" ".join(signed(*term) for term in sample) for sample in self._names(model))
        return [text.removeprefix("+ ") for text in sums]


class Product(_Combination):
    def score(self, activations: Activations) -> Tensor:
        (_, left), (_, right) = self.parts
        return left.score(activations) * right.score(activations)

    def units(self, model: Model) -> list[str]:
        return [" * ".join(f"({name})" for _, name in sample) for sample in self._names(model)]


@dataclass(frozen=True, eq=False)
class Custom(Objective):
    """A plain function from `Activations` to one score for each sample.

    The layers that it reads are found by calling it once on stand-ins. With a `count`, that many
    pictures are drawn of it, each from its own start.
    """

    function: ScoreFunction
    count: int = 1
    reads: tuple[str, ...] = field(default=(), repr=False)

    @property
    def layers(self) -> tuple[str, ...]:
        return self.reads

    def score(self, activations: Activations) -> Tensor:
        return one_per_sample(self.function, self.function(activations), len(activations.input))

    def bind(self, model: Model, device: torch.device) -> "Custom":
        stand_ins = _StandIns(model, device)
        self.score(Activations(stand_ins, _noise(model.space.shape, device)))
        return replace(self, reads=tuple(stand_ins))

    def units(self, model: Model) -> list[str]:
        name = _name_of(self.function)
        return [name] if self.count == 1 else [f"{name} {n}" for n in range(self.count)]


def as_objective(given: Any) -> Objective:
    if isinstance(given, Objective):
        return given
    require(
        callable(given) and not isinstance(given, type),
        f"{given!r} is not an objective. Use viz.Filter(layer, index), viz.Neuron, viz.Class, "
        "viz.Direction, or a function of the activations.",
    )
    return Custom(given)


def gradient_of(scores: Tensor, x: Tensor, *, again: bool = False) -> Tensor:
    with differentiating(scores):
        return torch.autograd.grad(scores.sum(), x, retain_graph=again, materialize_grads=True)[0]


@contextmanager
def differentiating(scores: Tensor | None = None) -> Iterator[None]:
    """Names the cause where autograd fails."""
    advice = "Look for a detach, no_grad, checkpoint, item or numpy call in the model, the "
    advice += "objective or a transform."
    no_gradient = f"The score has no gradient with respect to the input. {advice}"
    require(scores is None or scores.requires_grad, no_gradient)
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        if not re.search("grad|checkpoint|derivative|backward", str(error)):
            raise
        raise Error(f"{no_gradient} {first_line(error)}") from error


def one_per_sample(function: object, scores: object, count: int) -> Tensor:
    """Checks what a user's function returned. A lone number is the mean over the batch."""
    if isinstance(scores, Tensor) and scores.ndim == 0:
        return scores.expand(count)
    if isinstance(scores, Tensor) and scores.numel() == len(scores) == count:
        return scores.flatten()
    got = f"shape {shape_text(scores.shape)}" if isinstance(scores, Tensor) else type(scores)
    raise Error(f"{_name_of(function)} must return a tensor of one score per sample, not {got}.")


class _StandIns(dict[str, Tensor]):
    """Makes up the output of any layer that is asked for, and so lists those that were."""

    def __init__(self, model: Model, device: torch.device) -> None:
        self._model, self._device = model, device

    def __missing__(self, name: str) -> Tensor:
        return self.setdefault(name, _noise(self._model.layer(name).shape, self._device))


def _noise(shape: Sequence[int], device: torch.device) -> Tensor:
    return SampleRNG(0, ["one", "another"], device).uniform(*shape).abs()


def _name_of(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__).strip("<>")
