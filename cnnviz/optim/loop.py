"""The one loop. Every picture that cnnviz makes comes out of `ascend`."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from cnnviz.methods.constraints import Constraints
from cnnviz.models.backward_rules import TRUE_GRADIENT, BackwardRules
from cnnviz.models.extractor import Extractor
from cnnviz.models.hardware import release_memory
from cnnviz.objectives.base import Activations, Objective, gradient_of
from cnnviz.objectives.priors import Balance, Prior
from cnnviz.objectives.tiled import TiledObjective
from cnnviz.optim.optimizers import Optimizer
from cnnviz.tensors.resampling import resized
from cnnviz.tensors.rng import SampleRNG
from cnnviz.tensors.transforms import Transform, viewed

# Keeps float16 gradients clear of underflow.
LOSS_SCALE = 64.0


@dataclass(frozen=True)
class Stage:
    """A stretch of the climb with one set of rules."""

    objective: Objective
    steps: int
    optimizer: Optimizer
    constraints: Constraints
    #: The size to work at, if not the start's.
    size: Sequence[int] | None = None
    steering: BackwardRules = TRUE_GRADIENT
    priors: Sequence[Prior] = ()
    #: Real inputs, for a canvas that takes its spectrum from them.
    examples: Tensor | None = None
    #: See `FourierCanvas`.
    slowest: float = 1.0
    #: A view's edges show more of the picture, not a blank ground.
    is_photo: bool = False


def ascend(
    network: Extractor,
    stages: Iterable[Stage],
    start: Tensor,
    rng: SampleRNG,
    mask: Tensor | None = None,
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yields, for each step, the inputs after it and the scores of the views that led to it.

    Only a `Search` waits for the device, and no sample's step depends on another's.
    """
    x, origin, blank = start, start, network.model.space.baseline
    for stage in stages:
        rules, size = stage.constraints, tuple(stage.size or start.shape[2:])
        if size != x.shape[2:]:
            release_memory()
            x, origin = carried(x, start, size), _start_at(start, size)
        masked = _masking(origin, mask)
        views = rules.views(size, rng, stage.steps, None if stage.is_photo else blank)
        canvas, penalty = rules.canvas_for(x, stage.examples, stage.slowest), rules.penalty(blank)
        balance = Balance(stage.priors)
        rescale, stepper = stage.optimizer.rescaling(), stage.optimizer.start(stage.steps, x, rng)
        for step in range(stage.steps):
            free = x.detach().requires_grad_()
            scores, slope = _score_and_gradient(network, stage, balance, free, masked, views)
            slope = rescale(slope.div_(LOSS_SCALE))
            if penalty:
                slope -= gradient_of(penalty.score(Activations({}, masked(free))), free).nan_to_num(
                    0, 0, 0
                )
            # Each form is dropped in turn, so that a large picture's copies do not pile up.
            slope = canvas.slope(x, slope)
            move = stepper(slope, scores)
            del free, slope
            if move is None:
                break
            x = rules.tidied(canvas.move(x, move), origin, step, blank)
            del move
            yield masked(x), scores


def carried(x: Tensor, start: Tensor, size: Sequence[int]) -> Tensor:
    """x at another size: its change from the start is resized, and the start keeps its detail."""
    if x.shape[2:] == tuple(size):
        return x
    change = x - _start_at(start, x.shape[2:])
    return resized(change, size).add_(_start_at(start, size)).clamp_(0, 1)


def _start_at(start: Tensor, size: Sequence[int]) -> Tensor:
    return start if start.shape[2:] == tuple(size) else resized(start, size).clamp_(0, 1)


def _masking(origin: Tensor, mask: Tensor | None) -> Transform:
    if mask is None:
        return lambda x: x
    weights = resized(mask[None], origin.shape[2:]).clamp(0, 1)
    return lambda x: origin.lerp(x, weights)


def _score_and_gradient(
    network: Extractor,
    stage: Stage,
    balance: Balance,
    free: Tensor,
    masked: Transform,
    views: Sequence[Transform],
) -> tuple[Tensor, Tensor]:
    objective, read = stage.objective, functools.partial(network, rules=stage.steering)
    shown = masked(free)
    seen = viewed(shown, views)
    if isinstance(objective, TiledObjective):
        scores, pull = objective.measure_with_gradient(read, seen.detach(), LOSS_SCALE)
        (gradient,) = torch.autograd.grad(seen, free, pull)
    else:
        activations = Activations(read(seen), shown)
        scores = objective.score(activations)
        gradient = balance.gradient(scores * LOSS_SCALE, activations, free)
    return scores.detach(), gradient.contiguous()
