"""Rules that turn gradients into steps. Each sample keeps its own state."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

#: From a slope to the next step uphill. It may overwrite the slope.
Stepper = Callable[[Tensor], Tensor]

TINY = torch.finfo(torch.float32).tiny


class Optimizer(ABC):
    @abstractmethod
    def start(self, steps: int) -> Stepper: ...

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

    def start(self, steps: int) -> Stepper:
        return lambda slope: slope.div_(magnitude(slope)).mul_(self.rate)


@dataclass(frozen=True)
class Adam(Optimizer):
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


@dataclass(frozen=True)
class LBFGS(Optimizer):
    """Limited-memory BFGS (Nocedal 1980) with no line search, for a batch of one.

    It learns the curvature from one step to the next, so the function must hold still.
    """

    #: Scale all gradients by the first one's size, so that penalty weights are relative.
    normalize: bool = True
    first_step: float = 0.01
    longest_step: float = 0.1
    memory: int = 30
    memory_bytes: float = 450e6

    def rescaling(self) -> Callable[[Tensor], Tensor]:
        sizes: list[Tensor] = []

        def rescale(gradient: Tensor) -> Tensor:
            if self.normalize:
                sizes.extend([] if sizes else [magnitude(gradient)])
                gradient /= sizes[0]
            return gradient.nan_to_num_(0, 0, 0)

        return rescale

    def start(self, steps: int) -> Stepper:
        pairs: deque[tuple[Tensor, Tensor, Tensor]] = deque()
        last: list[Tensor] = []
        reach = torch.zeros(())

        def step(slope: Tensor) -> Tensor:
            nonlocal reach
            now = slope.flatten()
            if last:
                moved, bend = last[0], last[1] - now
                curvature = moved.dot(bend)
                # A pair that does not curve downwards is kept with no weight: no branch, no wait.
                useful = curvature > 1e-6 * moved.norm() * bend.norm()
                pairs.append((moved, bend, torch.where(useful, 1 / curvature, 0)))
                reach = torch.where(useful, curvature / bend.dot(bend), reach)
                if len(pairs) > min(self.memory, max(3, self.memory_bytes / (2 * now.nbytes))):
                    pairs.popleft()
            else:
                reach = self.first_step / magnitude(slope).flatten()[0]
            direction, shares = now.clone(), []
            for moved, bend, weight in reversed(pairs):
                shares.append(weight * moved.dot(direction))
                direction.addcmul_(bend, shares[-1], value=-1)
            direction *= reach
            for moved, bend, weight in pairs:
                direction.addcmul_(moved, shares.pop() - weight * bend.dot(direction))
            direction *= (self.longest_step / magnitude(direction[None])[0]).clamp(max=1)
            last[:] = direction, now
            return direction.view(slope.shape)

        return step
