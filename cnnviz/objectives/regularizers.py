"""Costs of the input itself, to subtract from an objective. Each is a sum over its values."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from cnnviz.models.model import Model
from cnnviz.objectives.base import Activations, BuiltIn, Objective

STEEPNESS, HEAVIEST = 4, 4


class Penalty(BuiltIn):
    @property
    def layers(self) -> tuple[str, ...]:
        return ()


@dataclass(frozen=True)
class _Distance(Penalty):
    origin: float | None = None

    def bind(self, model: Model, device: torch.device) -> Self:
        return replace(self, origin=model.space.baseline) if self.origin is None else self

    def _intensity(self, activations: Activations) -> Tensor:
        return (activations.input - (self.origin or 0.0)).flatten(1)


class L1(_Distance):
    """The sum of |x - origin| over all values.

    Each value costs in proportion to its size, so those that do little for the score go to
    `origin` exactly, and the input becomes sparse.

    Args:
        origin: The value in 0..1 that costs nothing. By default the space's baseline: mid-grey,
            or the background of a small grey picture.

    Example:
        >>> net = viz.load("digits")
        >>> viz.maximize(net, viz.Class(3) - 0.1 * viz.L1(), steps=20).units
        ['class 3']
    """

    def score(self, activations: Activations) -> Tensor:
        intensity = self._intensity(activations)
        if self.origin in (None, 0, 1):
            # At an end of the range |x| needs the gradient that it has inside, or a step is free.
            return intensity.sum(1) * (-1 if self.origin else 1)
        return intensity.abs().sum(1)


class L2(_Distance):
    """The sum of (x - origin)^2 over all values. It shrinks the largest values most.

    Args:
        origin: The value in 0..1 that costs nothing. By default the space's baseline: mid-grey,
            or the background of a small grey picture.

    Example:
        >>> net = viz.load("digits")
        >>> viz.maximize(net, viz.Class(3) - 0.1 * viz.L2(), steps=20).units
        ['class 3']
    """

    def score(self, activations: Activations) -> Tensor:
        return self._intensity(activations).square().sum(1)


class TotalVariation(Penalty):
    """The sum of |differences| between neighbours. It flattens speckle and keeps edges.

    Example:
        >>> net = viz.load("digits")
        >>> viz.maximize(net, viz.Class(3) - 0.1 * viz.TotalVariation(), steps=20).units
        ['class 3']
    """

    def score(self, activations: Activations) -> Tensor:
        x = activations.input
        along = [x.diff(dim=dim).abs().flatten(1).sum(1) for dim in range(2, x.ndim)]
        return torch.stack(along).sum(0)


@dataclass(frozen=True, eq=False)
class Adaptive(Penalty):
    """A penalty whose weight follows how full each input is, and so holds that near `density`.

    The share of a gradient that survives the transforms differs manyfold between networks, so a
    fixed weight that suits one empties another's pictures.
    """

    penalty: Objective
    baseline: float
    #: The mean distance from the baseline at which the penalty has its own weight.
    density: float

    def score(self, activations: Activations) -> Tensor:
        fullness = (activations.input.detach() - self.baseline).abs().flatten(1).mean(1)
        weight = (fullness / self.density).pow(STEEPNESS).clamp(max=HEAVIEST)
        return weight * self.penalty.score(activations)
