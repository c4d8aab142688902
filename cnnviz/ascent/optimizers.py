"""Rules that turn gradients into steps. Each sample keeps its own state."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor


class Stepper(Protocol):
    def __call__(self, slope: Tensor, /) -> Tensor:
        """The next step uphill."""


class Optimizer(Protocol):
    def start(self, steps: int) -> Stepper: ...


@dataclass(frozen=True)
class Gradient:
    """Straight up the gradient, which the loop has scaled to a root mean square of 1."""

    rate: float

    def start(self, steps: int) -> Stepper:
        return lambda slope: slope * self.rate


@dataclass(frozen=True)
class Adam:
    """Adam, its rate falling in a straight line to `final_rate`.

    It forgets quickly. Each step sees a new view, and a long memory of old ones holds it back.
    """

    rate: float
    final_rate: float
    momentum: float = 0.0
    memory: float = 0.9

    def start(self, steps: int) -> Stepper:
        mean, square, taken = torch.zeros(()), torch.zeros(()), 0

        def step(slope: Tensor) -> Tensor:
            nonlocal mean, square, taken
            if not taken:
                mean, square = torch.zeros_like(slope), torch.zeros_like(slope)
            rate = self.rate + (self.final_rate - self.rate) * taken / max(1, steps - 1)
            taken += 1
            mean.lerp_(slope, 1 - self.momentum)
            square.mul_(self.memory).addcmul_(slope, slope, value=1 - self.memory)
            rate *= (1 - self.memory**taken) ** 0.5 / (1 - self.momentum**taken)
            return square.add(1e-12).rsqrt_().mul_(mean).mul_(rate)

        return step
