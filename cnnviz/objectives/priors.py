"""Costs of a network's own activations, which keep a picture like real ones or unlike another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cnnviz.objectives.base import Activations, Objective
from cnnviz.objectives.gradients import gradient_of
from cnnviz.objectives.units import by_position
from cnnviz.tensors.magnitudes import magnitude

#: A cost, and the size of its gradient as a multiple of the objective's.
Prior = tuple[float, Objective]

# A data set's spread includes that between its pictures. One picture that had to reach it would
# need a white patch and a black one, so only a spread above this share of it costs anything.
SPREAD_WITHIN_A_PICTURE = 0.75
ENOUGH_POSITIONS = 400
REWEIGH_EVERY = 12


class Balance:
    """Keeps each prior in proportion to the objective, whatever the scale of either.

    That takes a backward pass for each, so it is done only every few steps.
    """

    def __init__(self, priors: Sequence[Prior]) -> None:
        self._priors, self._taken = priors, 0
        self._factors: list[Tensor] = []

    def gradient(self, scores: Tensor, activations: Activations, x: Tensor) -> Tensor:
        costs = [prior.score(activations) for _, prior in self._priors]
        is_due, self._taken = self._taken % REWEIGH_EVERY == 0, self._taken + 1
        if not (costs and is_due):
            return gradient_of(scores - sum(map(torch.mul, self._factors, costs, strict=True)), x)
        gradient = gradient_of(scores, x, again=True)
        size, self._factors = magnitude(gradient), []
        for (weight, _), cost in zip(self._priors, costs, strict=True):
            own_gradient = gradient_of(cost, x, again=True)
            factor = (weight * size / magnitude(own_gradient)).nan_to_num(0, 0, 0)
            gradient = gradient - factor * own_gradient
            self._factors.append(factor.flatten())
        return gradient


@dataclass(frozen=True, eq=False)
class _Targets(Objective):
    targets: Mapping[str, Any]

    @property
    def layers(self) -> tuple[str, ...]:
        return tuple(self.targets)

    def score(self, activations: Activations) -> Tensor:
        costs = [self.cost(activations.raw[name], each) for name, each in self.targets.items()]
        return torch.stack(costs).mean(0)

    def cost(self, output: Tensor, target: Any) -> Tensor:
        raise NotImplementedError


class Statistics(_Targets):
    """How far each channel's mean and spread are from those that batch-norm saw in training.

    After DeepInversion (Yin et al. 2020), but for each picture alone, and in units of the spread.
    """

    def cost(self, output: Tensor, target: tuple[Tensor, Tensor]) -> Tensor:
        mean, spread = target
        spread = spread + 0.02 * spread.mean() + 1e-12
        own_mean, own_variance = _Moments.apply(output)
        shift = (own_mean - mean) / spread
        excess = ((own_variance / spread**2 + 1e-6).sqrt() - SPREAD_WITHIN_A_PICTURE).relu()
        return (shift.square() + excess.square()).mean(1).add(1e-12).sqrt()


class Distributions(_Targets):
    """How far each channel's sorted values are from real pictures' (VITAL, Gorgun et al. 2025)."""

    def cost(self, output: Tensor, target: Tensor) -> Tensor:
        own = sorted_values(output)
        wanted = F.interpolate(target[None], own.shape[-1], mode="linear")
        return (own - wanted).flatten(1).norm(dim=1) / (wanted.norm() + 1e-12)


class Diversity(_Targets):
    """How like the nearest of some earlier pictures this one is, in which channels it excites."""

    def cost(self, output: Tensor, target: Tensor) -> Tensor:
        return 0.1 * (10 * (target * profile(output)[:, None]).sum(2)).logsumexp(1)


@dataclass(frozen=True, eq=False)
class Flatness(Objective):
    """Minus the variance of a unit's own map.

    A first layer is linear, so the mean of its map asks only for a colour. Its variance asks for
    the pattern that the kernel is tuned to.
    """

    unit: Objective

    @property
    def layers(self) -> tuple[str, ...]:
        return self.unit.layers

    def score(self, activations: Activations) -> Tensor:
        places = self.unit.places(activations)
        return 0 * self.unit.score(activations) if places is None else -places.var(1)


def sorted_values(output: Tensor) -> Tensor:
    """(samples, channels, positions)."""
    return output.reshape(*output.shape[:2], -1).float().sort().values


def profile(output: Tensor) -> Tensor:
    """(samples, channels): how much more each channel is excited than the rest, at unit length."""
    energy = by_position(output).float().norm(dim=1)
    return F.normalize(energy - energy.mean(1, keepdim=True), dim=1)


class _Moments(torch.autograd.Function):
    """Each channel's mean and variance, from a sample of positions but with a gradient at all."""

    @staticmethod
    def forward(ctx: Any, output: Tensor) -> tuple[Tensor, Tensor]:
        values = by_position(output)
        sample = values[:, :: values.shape[1] // ENOUGH_POSITIONS | 1].float()
        mean = sample.mean(1)
        ctx.save_for_backward(output, mean)
        return mean, (sample - mean[:, None]).square_().mean(1)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        output, mean = ctx.saved_tensors
        of_mean, of_variance = (each / output.shape[2:].numel() for each in gradients)
        gain, offset = 2 * of_variance, of_mean - 2 * of_variance * mean
        shape = (*mean.shape, *[1] * (output.ndim - 2))
        return torch.addcmul(offset.to(output).view(shape), output, gain.to(output).view(shape))
