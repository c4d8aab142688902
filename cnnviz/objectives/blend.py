"""Interpolation between two units."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor

from cnnviz.errors import require, require_count
from cnnviz.models.model import Model
from cnnviz.objectives.base import Activations, Objective
from cnnviz.objectives.composite import Composite, as_objective


@dataclass(frozen=True, eq=False)
class Blend(Composite):
    """Pictures that lead from one unit to another: `(1 - t) * first + t * second`, for even `t`.

    Args:
        first: An objective of one unit.
        second: Another, of any kind and layer.
        count: The number of pictures, both ends included.

    Example:
        >>> net = viz.load("digits")
        >>> viz.maximize(net, viz.Blend(viz.Class(3), viz.Class(8), 3), steps=20).units
        ['class 3', '50% class 8', 'class 8']
    """

    first: Objective
    second: Objective
    count: int
    shares: Any = field(default=None, repr=False)

    @property
    def parts(self) -> Sequence[Objective]:
        return as_objective(self.first), as_objective(self.second)

    readers = parts

    def mapped(self, change: Callable[[Objective], Objective]) -> Self:
        first, second = map(change, self.parts)
        return replace(self, first=first, second=second)

    def score(self, activations: Activations) -> Tensor:
        return self.first.score(activations).lerp(self.second.score(activations), self.shares)

    def bind(self, model: Model, device: torch.device) -> Self:
        require_count("interpolate", self.count, least=2, limit=1000)
        bound = super().bind(model, device)
        require(
            all(len(end.units(model)) == 1 for end in bound.parts),
            "Each end of a blend is one unit.",
        )
        return replace(bound, shares=torch.linspace(0, 1, self.count))

    def units(self, model: Model) -> list[str]:
        (first,), (second,) = self.first.units(model), self.second.units(model)
        between = (f"{share:.0%} {second}" for share in self.shares[1:-1].tolist())
        return [first, *between, second]

    def streams(self, model: Model) -> list[str]:
        """The pictures share their start and their transforms, so that each leads to the next."""
        return ["blend"] * self.count

    def select(self, samples: Sequence[int], device: torch.device) -> Self:
        shares = self.shares[list(samples)].to(device)
        return replace(super().select(samples, device), shares=shares)


@dataclass(frozen=True, eq=False)
class OneUnit(Composite):
    """One unit of a bound objective."""

    whole: Objective
    unit: int

    @property
    def parts(self) -> Sequence[Objective]:
        return (self.whole,)

    def mapped(self, change: Callable[[Objective], Objective]) -> Self:
        return replace(self, whole=change(self.whole))

    def score(self, activations: Activations) -> Tensor:
        return self.whole.score(activations)

    def bind(self, model: Model, device: torch.device) -> Self:
        return self

    def units(self, model: Model) -> list[str]:
        return [self.whole.units(model)[self.unit]]

    def select(self, samples: Sequence[int], device: torch.device) -> Self:
        return replace(self, whole=self.whole.select([self.unit] * len(samples), device), unit=0)

    def classes(self, unit: int) -> list[tuple[int, int]]:
        return self.whole.classes(self.unit)
