"""Costs of the input itself, to subtract from an objective. Each is a sum over its values."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from cnnviz.models.model import Model
from cnnviz.objectives.base import Activations, Objective


class Penalty(Objective):
    @property
    def layers(self) -> tuple[str, ...]:
        return ()


@dataclass(frozen=True)
class _Distance(Penalty):
    #: Where the cost is zero. By default the space's blank.
    origin: float | None = None

    def bind(self, model: Model, device: torch.device) -> Self:
        return replace(self, origin=model.space.baseline) if self.origin is None else self

    def _ink(self, activations: Activations) -> Tensor:
        return (activations.input - (self.origin or 0.0)).flatten(1)


class L1(_Distance):
    """The amount of ink, sum |x|. It leaves blank whatever does not earn its place."""

    def score(self, activations: Activations) -> Tensor:
        ink = self._ink(activations)
        if self.origin in (None, 0, 1):
            # At an end of the range |x| must slope as it does inside, or ink is free for a step.
            return ink.sum(1) * (-1 if self.origin else 1)
        return ink.abs().sum(1)


class L2(_Distance):
    """The sum of x squared. It softens the extremes."""

    def score(self, activations: Activations) -> Tensor:
        return self._ink(activations).square().sum(1)


class TotalVariation(Penalty):
    """The sum of |differences| between neighbours. It flattens speckle and keeps edges."""

    def score(self, activations: Activations) -> Tensor:
        x = activations.input
        along = [x.diff(dim=dim).abs().flatten(1).sum(1) for dim in range(2, x.ndim)]
        return torch.stack(along).sum(0)
