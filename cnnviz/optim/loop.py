"""The one loop. Every picture that cnnviz makes comes out of `optimize`."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from cnnviz.errors import require, shape_text
from cnnviz.models.backward_rules import TRUE_GRADIENT, BackwardRules
from cnnviz.models.extractor import Extractor
from cnnviz.models.hardware import release_memory
from cnnviz.objectives.base import LOSS_SCALE, Activations, Inputs, Objective
from cnnviz.objectives.gradients import gradient_of
from cnnviz.objectives.priors import Balance, Prior
from cnnviz.optim.fade import Fade
from cnnviz.optim.optimizers import Evaluation, Optimizer, Scaling
from cnnviz.optim.parameterizations import Parameterization
from cnnviz.optim.projections import Projection
from cnnviz.tensors.resampling import resized
from cnnviz.tensors.rng import SampleRNG
from cnnviz.tensors.transforms import Augmentation, Transform, composed


@dataclass(frozen=True)
class Stage:
    """A number of steps at one size, with one set of parts."""

    objective: Objective
    parameterization: Parameterization
    optimizer: Optimizer
    size: tuple[int, ...]
    steps: int
    transforms: Sequence[Augmentation] = ()
    #: A cost of the input, and costs of activations. All are weighed against the objective.
    regularizer: Objective | None = None
    priors: Sequence[Prior] = ()
    projections: Sequence[Projection] = ()
    rules: BackwardRules = TRUE_GRADIENT
    #: See `Fade`.
    fade: float = 0.0

    def settings(self) -> dict[str, Any]:
        own = {"steps": self.steps, "size": list(self.size)}
        return own | self.optimizer.settings() | {"backward_rules": self.rules.settings()}


def optimize(
    extractor: Extractor,
    stages: Iterable[Stage],
    start: Tensor,
    rng: SampleRNG,
    mask: Tensor | None = None,
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yields, for each step, the inputs after it and the scores that led to it."""
    problem = _Problem(extractor, start, rng, mask)
    for stage in stages:
        problem.enter(stage)
        take_step = stage.optimizer.start(problem)
        augmentations = composed(stage.transforms, problem.x.shape[1:], rng, stage.steps)
        for step, problem.augment in enumerate(augmentations):
            if (scores := take_step()) is None:
                break
            if problem.fade:
                problem.x = problem.fade(problem.x, problem.origin)
            for project in stage.projections:
                problem.x = project(problem.x, problem.origin, step)
            yield problem.masked(problem.x), scores


class _Problem:
    """The state of the loop, and the function that its optimizer raises."""

    augment: Transform

    def __init__(
        self, extractor: Extractor, start: Tensor, rng: SampleRNG, mask: Tensor | None
    ) -> None:
        self._extractor, self._start, self.rng, self._mask = extractor, start, rng, mask
        #: The input, and the start at the same size.
        self.x = self.origin = start

    def enter(self, stage: Stage) -> None:
        self._stage, self._balance = stage, Balance(stage.priors)
        self.fade = Fade(stage.fade) if stage.fade else None
        self.parameterization, self.steps = stage.parameterization, stage.steps
        if stage.size != self.x.shape[2:]:
            release_memory()
            self.x = carried(self.x, self._start, stage.size)
            self.origin = _start_at(self._start, stage.size)
        if self._mask is not None:
            self._weights = resized(self._mask[None], stage.size).clamp(0, 1)

    def masked(self, x: Tensor) -> Tensor:
        return x if self._mask is None else self.origin.lerp(x, self._weights)

    def evaluate(self, scaling: Scaling) -> Evaluation:
        leaf, stage = self.x.detach().requires_grad_(), self._stage
        scores, gradient = self._score_and_gradient(leaf)
        scale = scaling(gradient.div_(LOSS_SCALE))
        gradient.div_(scale).nan_to_num_(0, 0, 0)  # One that overflowed counts as none.
        if self.fade:
            self.fade.observe(gradient)
        value = scores / (scale.flatten() if isinstance(scale, Tensor) else scale)
        if stage.regularizer:
            costs = stage.regularizer.score(Activations({}, self.masked(leaf)))
            gradient -= gradient_of(costs, leaf).nan_to_num(0, 0, 0)
            value = value - costs.detach()
        return Evaluation(scores, value, self.parameterization.gradient(self.x, gradient))

    def _score_and_gradient(self, leaf: Tensor) -> tuple[Tensor, Tensor]:
        read = functools.partial(self._extractor, rules=self._stage.rules)
        inputs = Inputs(leaf, masked := self.masked(leaf), self.augment(masked))
        if (size := inputs.augmented.shape[2:]) != leaf.shape[2:]:
            require(
                self._extractor.takes(size),
                f"A transform gives a size of {shape_text(size)}, which the model does not take.",
            )
        scores, gradient = self._stage.objective.score_and_gradient(
            read, inputs, self._balance.gradient
        )
        return scores.detach(), gradient.contiguous()


def carried(x: Tensor, start: Tensor, size: Sequence[int]) -> Tensor:
    """x at another size: its change from the start is resized, and the start keeps its detail."""
    if x.shape[2:] == tuple(size):
        return x
    change = x - _start_at(start, x.shape[2:])
    return resized(change, size).add_(_start_at(start, size)).clamp_(0, 1)


def _start_at(start: Tensor, size: Sequence[int]) -> Tensor:
    return start if start.shape[2:] == tuple(size) else resized(start, size).clamp_(0, 1)
