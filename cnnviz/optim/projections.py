"""What acts on the input between steps. Decay, blur and clip are Yosinski et al.'s (2015)."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from cnnviz.optim.parameterizations import EDGE
from cnnviz.tensors.resampling import blurred

# At most this share of values may pass this multiple of the contrast limit. At the default limit
# for pictures, those are the ones within 0.02 of black or white.
PEAK_SHARE, PEAK_RATIO = 0.022, 2.45
ENOUGH_VALUES = 12_000


class Projection(ABC):
    @abstractmethod
    def __call__(self, x: Tensor, start: Tensor, step: int) -> Tensor: ...


@dataclass(frozen=True)
class ContrastLimit(Projection):
    """Fades x's departure from the start, in logits, until its root mean square is within `limit`.

    Most units would go on asking for contrast for ever. Fading everything also makes room: what
    the unit no longer wants gives way to what it does.
    """

    limit: float

    def __call__(self, x: Tensor, start: Tensor, step: int) -> Tensor:
        origin = start.logit(EDGE)
        change = x.logit(EDGE).sub_(origin)
        sample = change.flatten(1)[:, :: change[0].numel() // ENOUGH_VALUES | 1].abs()
        peak = sample.topk(int(PEAK_SHARE * sample.shape[1]) + 1, sorted=False).values.amin(1)
        fade = self.limit / torch.maximum(sample.square().mean(1).sqrt(), peak / PEAK_RATIO)
        return origin.addcmul_(change, fade.clamp(max=1).view(-1, *[1] * (x.ndim - 1))).sigmoid_()


@dataclass(frozen=True)
class Decay(Projection):
    share: float
    baseline: float

    def __call__(self, x: Tensor, start: Tensor, step: int) -> Tensor:
        return self.baseline + (x - self.baseline) * (1 - self.share)


@dataclass(frozen=True)
class Blur(Projection):
    sigma: float
    every: int

    def __call__(self, x: Tensor, start: Tensor, step: int) -> Tensor:
        return x if (step + 1) % self.every else blurred(x, self.sigma)


@dataclass(frozen=True)
class ClipWeakest(Projection):
    share: float
    baseline: float

    def __call__(self, x: Tensor, start: Tensor, step: int) -> Tensor:
        strength = (x - self.baseline).square().sum(1, keepdim=True)
        rank = max(1, round(self.share * strength[0].numel()))
        cut = strength.flatten(1).kthvalue(rank).values.view(-1, *[1] * (x.ndim - 1))
        return torch.where(strength <= cut, self.baseline, x)


@dataclass(frozen=True)
class EpsilonBall(Projection):
    radius: float

    def __call__(self, x: Tensor, start: Tensor, step: int) -> Tensor:
        return x.clamp(start - self.radius, start + self.radius)
