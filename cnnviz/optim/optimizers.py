"""Rules that turn gradients into steps. Each sample keeps its own state."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from cnnviz.tensors.rng import SampleRNG

#: From the present slope and scores to the next step. It may overwrite the slope, and gives
#: None to end the stage early.
Stepper = Callable[[Tensor, Tensor], Tensor | None]

TINY = torch.finfo(torch.float32).tiny


class Optimizer(ABC):
    @abstractmethod
    def start(self, steps: int, x: Tensor, rng: SampleRNG) -> Stepper: ...

    def rescaling(self) -> Callable[[Tensor], Tensor]:
        """What is done to the objective's gradient before penalties are added to it.

        Each sample's gets a root mean square of 1. One that overflowed counts as none.
        """
        return lambda gradient: gradient.div_(magnitude(gradient)).nan_to_num_(0, 0, 0)


def magnitude(values: Tensor) -> Tensor:
    """Each sample's root mean square, even where the squares would leave float32's range."""
    flat = values.flatten(1)
    peak = torch.maximum(flat.amax(1), -flat.amin(1)).clamp(min=TINY)
    size = peak * (flat / peak[:, None]).square_().mean(1).sqrt()
    return size.clamp(min=TINY).view(-1, *[1] * (values.ndim - 1))


@dataclass(frozen=True)
class Gradient(Optimizer):
    """Straight up the slope, in steps with a root mean square of `rate`."""

    rate: float

    def start(self, steps: int, x: Tensor, rng: SampleRNG) -> Stepper:
        return lambda slope, _scores: slope.div_(magnitude(slope)).mul_(self.rate)


@dataclass(frozen=True)
class Adam(Optimizer):
    """Adam with no momentum, its rate falling in a straight line to `final_rate`.

    Each step sees a new view, and a memory of where the old ones pointed only holds it back.
    """

    rate: float
    final_rate: float
    memory: float = 0.9

    def start(self, steps: int, x: Tensor, rng: SampleRNG) -> Stepper:
        square, taken = torch.zeros(()), 0

        def step(slope: Tensor, _scores: Tensor) -> Tensor:
            nonlocal square, taken
            square = square if taken else torch.zeros_like(slope)
            rate = self.rate + (self.final_rate - self.rate) * taken / max(1, steps - 1)
            taken += 1
            square.mul_(self.memory).addcmul_(slope, slope, value=1 - self.memory)
            rate *= (1 - self.memory**taken) ** 0.5
            return square.add(1e-12).rsqrt_().mul_(slope).mul_(rate)

        return step
