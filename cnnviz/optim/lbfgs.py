"""Limited-memory BFGS (Nocedal 1980), for one picture whose objective holds still."""

from collections import deque
from dataclasses import dataclass

import torch
from torch import Tensor

from cnnviz.optim.optimizers import Evaluation, Scaling, Update, UpdateRule, by_first_gradient
from cnnviz.tensors.magnitudes import magnitude
from cnnviz.tensors.rng import SampleRNG

FIRST_STEP, LONGEST_STEP = 0.01, 0.1
# A step that loses more than this share of the value is taken back. Less may be rounding.
SETBACK = 0.05
MEMORY, MEMORY_BYTES = 30, 300e6


@dataclass(frozen=True)
class LBFGS(UpdateRule):
    """One evaluation for each step: in place of a line search, it takes back a step that fails."""

    #: Scale all gradients by the first one's size, so that penalty weights are relative.
    normalize: bool = True

    def scaling(self) -> Scaling:
        return by_first_gradient() if self.normalize else lambda _: 1.0

    def updates(self, steps: int, x: Tensor, rng: SampleRNG) -> Update:
        return _State(steps).update


class _State:
    """Every choice is a `torch.where`, so that the host never waits to learn which way it went."""

    #: At the last point that was accepted, and the move from there to where the input now stands.
    gradient: Tensor
    value: Tensor
    moved: Tensor
    #: The inverse curvature assumed in directions that no pair tells of.
    gamma: Tensor

    def __init__(self, steps: int) -> None:
        self.steps, self.taken = steps, 0
        #: Recent moves, how the gradient fell over each, and the pair's weight.
        self.pairs: deque[tuple[Tensor, Tensor, Tensor]] = deque()

    def update(self, at: Evaluation) -> Tensor:
        now, value = at.gradient.flatten(), at.value.sum()
        if self.taken:
            self._learn(self.moved, self.gradient - now)
            failed = ~(value >= self.value - SETBACK * self.value.abs())
            back = self.moved * failed
            longest = torch.where(failed, 0.3 * _size(self.moved), LONGEST_STEP)
            now, value = (
                torch.where(failed, self.gradient, now),
                torch.where(failed, self.value, value),
            )
        else:
            self.gamma = FIRST_STEP / _size(now)
            back, longest = now.new_zeros(()), now.new_full((), LONGEST_STEP)
        self.taken += 1
        if self.taken == self.steps:
            longest = longest.clamp(max=FIRST_STEP / self.steps)  # Nothing would check this step.
        direction = self._direction(now)
        self.moved = direction.mul_((longest / _size(direction)).clamp(max=1))
        self.gradient, self.value = now, value
        return (self.moved - back).view(at.gradient.shape)

    def _learn(self, moved: Tensor, fall: Tensor) -> None:
        curvature = moved.dot(fall)
        useful = curvature > 1e-6 * moved.norm() * fall.norm()
        self.pairs.append((moved, fall, torch.where(useful, 1 / curvature, 0)))
        self.gamma = torch.where(useful, curvature / fall.dot(fall), self.gamma)
        if len(self.pairs) > min(MEMORY, max(1, MEMORY_BYTES / (2 * moved.nbytes))):
            self.pairs.popleft()

    def _direction(self, gradient: Tensor) -> Tensor:
        """The gradient times the inverse curvature that the pairs imply."""
        direction, shares = gradient.clone(), []
        for moved, fall, weight in reversed(self.pairs):
            shares.append(weight * moved.dot(direction))
            direction.addcmul_(fall, shares[-1], value=-1)
        direction *= self.gamma
        for moved, fall, weight in self.pairs:
            direction.addcmul_(moved, shares.pop() - weight * fall.dot(direction))
        return direction


def _size(vector: Tensor) -> Tensor:
    return magnitude(vector[None])[0]
