"""The one loop. Every picture that cnnviz makes comes out of `ascend`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from cnnviz.ascent.constraints import Constraints
from cnnviz.ascent.objectives import Activations, Objective
from cnnviz.ascent.optimizers import Optimizer
from cnnviz.canvas.dice import Dice
from cnnviz.errors import require
from cnnviz.network.gates import gates
from cnnviz.network.prepared import Network

# Keeps float16 gradients clear of underflow. Gradients are normalized, so it changes nothing else.
LOSS_SCALE = 64.0


@dataclass(frozen=True)
class Stage:
    """A stretch of the climb with one set of rules."""

    objective: Objective
    steps: int
    optimizer: Optimizer
    constraints: Constraints
    #: How ReLUs pass the gradient back: see `gates`.
    softness: float = 0.0
    leak: float = 0.0


def ascend(
    network: Network, stages: Iterable[Stage], start: Tensor, dice: Dice, mask: Tensor | None = None
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yields, for each step, the inputs after it and the scores of the views that led to it.

    Nothing in a step waits for the device, and no sample's step depends on another's.
    """
    x, blank = start, network.model.space.blank

    def masked(x: Tensor) -> Tensor:
        return x if mask is None else start.lerp(x, mask)

    for stage in stages:
        canvas = stage.constraints.canvas_for(x)
        views = stage.constraints.views(x.shape[2:], dice, stage.steps, blank)
        penalty = stage.constraints.penalty(blank)
        stepper = stage.optimizer.start(stage.steps)
        for step in range(stage.steps):
            free = x.detach().requires_grad_()
            seen = shown = masked(free)
            for view in views:
                seen = view(seen)
            with gates(stage.softness, stage.leak):
                scores = stage.objective.score(Activations(network(seen), shown))
            gradient = _unit_sized(_gradient(scores * LOSS_SCALE, free))
            if penalty:
                gradient -= _gradient(penalty.score(Activations({}, masked(free))), free)
            x = canvas.move(x, stepper(canvas.slope(x, gradient)))
            x = stage.constraints.tidied(x, start, step, blank)
            yield masked(x), scores.detach()


def _gradient(scores: Tensor, x: Tensor) -> Tensor:
    require(
        scores.requires_grad,
        "The score has no gradient with respect to the input. Look for a detach, no_grad, "
        "item or numpy call in the model, the objective or a transform.",
    )
    (gradient,) = torch.autograd.grad(scores.sum(), x, materialize_grads=True)
    return gradient.contiguous()


def _unit_sized(gradient: Tensor) -> Tensor:
    """Each sample's gradient with a root mean square of 1. One that overflowed counts as none."""
    axes, tiny = tuple(range(1, gradient.ndim)), torch.finfo(gradient.dtype).tiny
    # Dividing by the peak first keeps the squares within float32's range.
    gradient = (gradient / gradient.abs().amax(axes, keepdim=True).clamp(min=tiny)).nan_to_num_(0)
    return gradient.div_(gradient.square().mean(axes, keepdim=True).sqrt_().clamp(min=tiny))
