"""Objectives made of others, and of plain functions."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor

from cnnviz.domains.space import Subject
from cnnviz.errors import Error, require, shape_text
from cnnviz.models.layers import Layer
from cnnviz.models.model import Model
from cnnviz.objectives.base import Activations, Objective, Position, ScoreFunction


class Composite(Objective):
    """An objective made of others, to which it hands each question on."""

    @property
    @abstractmethod
    def parts(self) -> Sequence[Objective]: ...

    @abstractmethod
    def mapped(self, change: Callable[[Objective], Objective]) -> Self: ...

    @property
    def readers(self) -> Sequence[Objective]:
        """The parts that are not penalties."""
        return [part for part in self.parts if not self._is_penalty(part)]

    def _is_penalty(self, part: Objective) -> bool:
        return not part.layers and bool(self.layers)

    @property
    def layers(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(layer for part in self.parts for layer in part.layers))

    def subject(self, model: Model) -> Subject:
        subjects = {part.subject(model) for part in self.readers}
        return subjects.pop() if len(subjects) == 1 else "texture"

    @property
    def takes_any_size(self) -> bool:
        return all(part.takes_any_size for part in self.parts)

    def bind(self, model: Model, device: torch.device) -> Self:
        return self.mapped(lambda part: part.bind(model, device))

    def dry_run(self, stand_ins: Callable[[], Activations]) -> Self:
        return self.mapped(lambda part: part.dry_run(stand_ins))

    def select(self, samples: Sequence[int], device: torch.device) -> Self:
        return self.mapped(lambda part: part.select(samples, device))

    def streams(self, model: Model) -> list[str]:
        return list(map(" ".join, self.by_unit(lambda part: part.streams(model))))

    def rank(self, activations: Activations, sign: float) -> tuple[int, int] | None:
        return self.parts[0].rank(activations, sign) if len(self.parts) == 1 else None

    def classes(self, unit: int) -> list[tuple[int, int]]:
        return [each for part in self.parts for each in part.classes(unit)]

    def is_local(self, model: Model) -> bool:
        return all(part.is_local(model) for part in self.readers)

    def position(self, layers: Mapping[str, Layer]) -> Position | None:
        positions = {part.position(layers) for part in self.readers}
        return positions.pop() if len(positions) == 1 else None

    def moved_to(self, at: Sequence[int]) -> Self:
        return self.mapped(lambda part: part.moved_to(at))

    @property
    def is_one_batch(self) -> bool:
        return any(part.is_one_batch for part in self.parts)

    @property
    def has_penalties(self) -> bool:
        return any(part.has_penalties for part in self.parts)

    def without_penalties(self) -> Objective:
        return self.mapped(lambda part: part.without_penalties())

    def minimized(self) -> Objective:
        return self.mapped(lambda part: part.minimized())

    def by_unit(self, names_of: Callable[[Objective], list[str]]) -> list[list[str]]:
        """For each unit, a name from each of the `readers`."""
        counts = sorted({len(names_of(part)) for part in self.parts} - {1})
        require(
            len(counts) <= 1,
            f"Cannot combine objectives of {' and '.join(map(str, counts))} units. "
            "Each needs the same number, or just one.",
        )
        named = [names_of(part) for part in self.readers]
        units = range(max(counts, default=1))
        return [[names[unit % len(names)] for names in named] for unit in units]


@dataclass(frozen=True, eq=False)
class Sum(Composite):
    weighted: tuple[tuple[float, Objective], ...]

    @property
    def terms(self) -> tuple[tuple[float, Objective], ...]:
        return self.weighted

    @property
    def parts(self) -> Sequence[Objective]:
        return [part for _, part in self.weighted]

    def mapped(self, change: Callable[[Objective], Objective]) -> Self:
        return replace(self, weighted=tuple((w, change(part)) for w, part in self.weighted))

    def score(self, activations: Activations) -> Tensor:
        first, *rest = (weight * part.score(activations) for weight, part in self.weighted)
        return sum(rest, first)

    def units(self, model: Model) -> list[str]:
        def signed(weight: float, name: str) -> str:
            size = "" if abs(weight) == 1 else f"{abs(weight):g} * "
            return f"{'-' if weight < 0 else '+'} {size}{name}"

        weights = [weight for weight, part in self.weighted if not self._is_penalty(part)]
        named = self.by_unit(lambda part: part.units(model))
        return [
            " ".join(map(signed, weights, names, strict=True)).removeprefix("+ ") for names in named
        ]

    def rank(self, activations: Activations, sign: float) -> tuple[int, int] | None:
        return super().rank(activations, sign * self.weighted[0][0])

    def without_penalties(self) -> Objective:
        kept = (term for term in self.weighted if not self._is_penalty(term[1]))
        return Sum(tuple((weight, part.without_penalties()) for weight, part in kept))

    def minimized(self) -> Objective:
        return self.mapped(lambda part: part if self._is_penalty(part) else part.minimized())


@dataclass(frozen=True, eq=False)
class Product(Composite):
    left: Objective
    right: Objective

    @property
    def parts(self) -> Sequence[Objective]:
        return self.left, self.right

    def mapped(self, change: Callable[[Objective], Objective]) -> Self:
        return replace(self, left=change(self.left), right=change(self.right))

    def score(self, activations: Activations) -> Tensor:
        return self.left.score(activations) * self.right.score(activations)

    def units(self, model: Model) -> list[str]:
        named = self.by_unit(lambda part: part.units(model))
        return [" * ".join(f"({name})" for name in names) for names in named]

    def without_penalties(self) -> Objective:
        return self

    def minimized(self) -> Objective:
        return -self


@dataclass(frozen=True, eq=False)
class Stack(Composite):
    """Objectives side by side, each for its own samples."""

    items: tuple[Objective, ...]
    #: Once it is bound, each unit's item and its place among that item's units.
    members: tuple[tuple[int, int], ...] = ()
    #: Once it is selected, those items as a tensor on the device.
    owners: Any = None

    @classmethod
    def of(cls, bound: Sequence[Objective], model: Model) -> Stack:
        counts = enumerate(len(item.units(model)) for item in bound)
        return cls(tuple(bound), tuple((n, unit) for n, count in counts for unit in range(count)))

    @property
    def parts(self) -> Sequence[Objective]:
        return self.items

    readers = parts

    def mapped(self, change: Callable[[Objective], Objective]) -> Self:
        return replace(self, items=tuple(map(change, self.items)))

    def score(self, activations: Activations) -> Tensor:
        scores = torch.stack([item.score(activations) for item in self.items])
        return scores.gather(0, self.owners[None])[0]

    def places(self, activations: Activations) -> Tensor | None:
        found = [each for item in self.items if (each := item.places(activations)) is not None]
        if len(found) < len(self.items) or len({each.shape for each in found}) > 1:
            return None
        return torch.stack(found).take_along_dim(self.owners[None, :, None], 0)[0]

    def bind(self, model: Model, device: torch.device) -> Stack:
        return Stack.of([item.bind(model, device) for item in self.items], model)

    def units(self, model: Model) -> list[str]:
        return [unit for item in self.items for unit in item.units(model)]

    def streams(self, model: Model) -> list[str]:
        return [key for item in self.items for key in item.streams(model)]

    def select(self, samples: Sequence[int], device: torch.device) -> Stack:
        members = [self.members[sample % len(self.members)] for sample in samples]
        kept = list(dict.fromkeys(item for item, _ in members))
        items = (
            self.items[n].select([unit * (item == n) for item, unit in members], device)
            for n in kept
        )
        owners = [kept.index(item) for item, _ in members]
        rows = tuple((owner, row) for row, owner in enumerate(owners))
        return Stack(tuple(items), rows, torch.tensor(owners, device=device))

    def classes(self, unit: int) -> list[tuple[int, int]]:
        item, place = self.members[unit % len(self.members)]
        return self.items[item].classes(place)

    def separate(self) -> list[Objective]:
        return [each for item in self.items for each in item.separate()]


@dataclass(frozen=True, eq=False)
class Custom(Objective):
    """A plain function as an objective, which can then be multiplied by a number.

    Args:
        function: From `Activations` to a tensor of one score for each sample. It is called once on
            made-up activations, to find the layers that it reads.
        count: The number of pictures to draw of it, in one batch. By default, one.

    Example:
        >>> net = viz.load("digits")
        >>> def bright(activations):
        ...     return activations["conv2"].mean((1, 2, 3))
        >>> viz.maximize(net, viz.Custom(bright, count=2), steps=20).units
        ['bright 0', 'bright 1']
    """

    function: ScoreFunction
    count: int = 1
    reads: tuple[str, ...] = field(default=(), repr=False)

    @property
    def layers(self) -> tuple[str, ...]:
        return self.reads

    @property
    def is_one_batch(self) -> bool:
        return self.count > 1

    def score(self, activations: Activations) -> Tensor:
        scores, count = self.function(activations), len(activations.input)
        if isinstance(scores, Tensor) and scores.ndim == 0 and count > 1:
            # It is written for one sample, and would mix those of a batch.
            return torch.cat([self.score(activations.sample(row)) for row in range(count)])
        if isinstance(scores, Tensor) and scores.numel() == count == len(torch.atleast_1d(scores)):
            return scores.flatten()
        got = f"shape {shape_text(scores.shape)}" if isinstance(scores, Tensor) else type(scores)
        name = _name_of(self.function)
        raise Error(f"{name} must return a tensor of one score per sample, not {got}.")

    def dry_run(self, stand_ins: Callable[[], Activations]) -> Custom:
        self.score(given := stand_ins())
        return replace(self, reads=tuple(given))

    def units(self, model: Model) -> list[str]:
        name = _name_of(self.function)
        return [name] if self.count == 1 else [f"{name} {n}" for n in range(self.count)]


def as_objective(given: Any) -> Objective:
    if isinstance(given, Objective):
        return given
    if isinstance(given, list | tuple) and given:
        return Stack(tuple(map(as_objective, given)))
    require(
        callable(given) and not isinstance(given, type),
        f"{given!r} is not an objective. Use viz.Filter(layer, index), viz.Neuron, viz.Class, "
        "viz.Direction, a function of the activations, or a list of those.",
    )
    return Custom(given)


def _name_of(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__).strip("<>")
