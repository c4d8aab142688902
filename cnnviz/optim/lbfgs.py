"""Limited-memory BFGS (Nocedal 1980), for one picture whose objective holds still."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from cnnviz.optim.optimizers import Optimizer, Problem, by_first_gradient
from cnnviz.tensors.magnitudes import magnitude

FIRST_STEP, LONGEST_STEP = 0.01, 0.1
# A step that loses more than this share of the value is taken back. Less may be rounding.
SETBACK = 0.05
# Its inverse must not overflow.
LEAST_CURVATURE = 1e-30
MEMORY, MEMORY_BYTES = 30, 200e6


@dataclass(frozen=True)
class LBFGS(Optimizer):
    """One evaluation for each step: in place of a line search, it takes back a step that fails."""

    #: Scale all gradients by the first one's size, so that penalty weights are relative.
    normalize: bool = True

    def start(self, problem: Problem) -> Callable[[], Tensor | None]:
        state, canvas, accepted = _State(problem.steps), problem.parameterization, problem.x
        scaling = by_first_gradient() if self.normalize else lambda _: 1.0

        def step() -> Tensor:
            nonlocal accepted
            scores, value, gradient = problem.evaluate(scaling)
            shape = gradient.shape
            failed, last = state.update(value.sum(), gradient.flatten())
            del gradient  # So that a large picture's copies do not pile up.
            accepted = canvas.taken_back(problem.x, accepted, last.view(shape), failed)
            problem.x = canvas.move(accepted, state.moved.view(shape).clone())
            return scores

        return step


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

    def update(self, value: Tensor, now: Tensor) -> tuple[Tensor, Tensor]:
        """Chooses the next move. Returns whether the last one failed, and what it was."""
        if self.taken:
            self._learn(self.moved, self.gradient - now)
            failed, last = ~(value >= self.value - SETBACK * self.value.abs()), self.moved
            longest = torch.where(failed, 0.3 * _size(last), LONGEST_STEP)
            now, value = (
                torch.where(failed, self.gradient, now),
                torch.where(failed, self.value, value),
            )
        else:
            self.gamma = FIRST_STEP / _size(now)
            failed, last = now.new_zeros((), dtype=torch.bool), now
            longest = now.new_full((), LONGEST_STEP)
        self.taken += 1
        if self.taken == self.steps:
            longest = longest.clamp(max=FIRST_STEP / self.steps)  # Nothing would check this step.
        direction = self._direction(now)
        self.moved = direction.mul_((longest / _size(direction)).clamp(max=1))
        self.gradient, self.value = now, value
        return failed, last

    def _learn(self, moved: Tensor, fall: Tensor) -> None:
        curvature = moved.dot(fall)
        useful = curvature > 1e-6 * moved.norm() * fall.norm() + LEAST_CURVATURE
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
