"""Interpolation between two units."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from cnnviz.errors import require, require_count
from cnnviz.models.model import Model
from cnnviz.objectives.base import Activations, Objective, as_objective


@dataclass(frozen=True, eq=False)
class Blend(Objective):
    """`count` pictures that lead from one unit to another, in even shares of the two."""

    first: Objective
    second: Objective
    count: int
    shares: Any = field(default=None, repr=False)

    @property
    def layers(self) -> tuple[str, ...]:
        return (self.first + self.second).layers

    def score(self, activations: Activations) -> Tensor:
        return self.first.score(activations).lerp(self.second.score(activations), self.shares)

    def bind(self, model: Model, device: torch.device) -> "Blend":
        require_count("interpolate", self.count, least=2, limit=1000)
        first, second = (as_objective(end).bind(model, device) for end in (self.first, self.second))
        require(len((first + second).units(model)) == 1, "Each end of a blend is one unit.")
        return Blend(first, second, self.count, torch.linspace(0, 1, self.count))

    def units(self, model: Model) -> list[str]:
        (first,), (second,) = self.first.units(model), self.second.units(model)
        between = (f"{share:.0%} {second}" for share in self.shares[1:-1].tolist())
        return [first, *between, second]

    def select(self, samples: Sequence[int], device: torch.device) -> "Blend":
        first, second = (end.select(samples, device) for end in (self.first, self.second))
        return Blend(first, second, self.count, self.shares[list(samples)].to(device))
