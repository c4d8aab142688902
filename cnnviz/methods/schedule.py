"""The one coarse-to-fine schedule, which turns a method's phases and constraints into stages."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from cnnviz.choices import QUALITIES
from cnnviz.domains.space import Space
from cnnviz.errors import require_choice, require_count
from cnnviz.methods.constraints import Constraints
from cnnviz.methods.overrides import Overrides
from cnnviz.models.backward_rules import TRUE_GRADIENT, BackwardRules
from cnnviz.objectives.base import Objective
from cnnviz.objectives.priors import Prior
from cnnviz.optim.loop import Stage
from cnnviz.optim.optimizers import Optimizer
from cnnviz.tensors.resampling import resized
from cnnviz.tensors.sizing import scaled


@dataclass(frozen=True)
class Phase:
    #: Its part of the steps.
    share: float
    optimizer: Optimizer
    #: Multiples of the final size, and of the constraints' own jitter and falloff.
    scale: float = 1.0
    jitter: float = 1.0
    falloff: float = 1.0
    #: See `FourierCanvas`. Surrogate gradients drift, which piles up as fog in the slowest waves.
    slowest: float = 1.0
    softness: float = 0.0
    leak: float = 0.0
    fades: bool = True
    #: See `PixelCanvas`. A soft canvas is slow to repaint what starts out black or white.
    has_soft_canvas: bool = True


@dataclass(frozen=True)
class Schedule:
    space: Space
    device: torch.device
    size: Sequence[int]
    steps: int
    phases: Sequence[Phase]
    constraints: Constraints
    overrides: Overrides = field(default_factory=Overrides)
    #: All but the softness and the leak, which are each phase's.
    rules: BackwardRules = TRUE_GRADIENT
    priors: Sequence[Prior] = ()
    fade: float = 0.0
    #: Real inputs, for a canvas that takes its spectrum from them.
    examples: Tensor | None = None
    #: Whether a coarse input has to be enlarged before the network sees it.
    enlarges: bool = False

    def stages(self, objective_at: Callable[[tuple[int, ...]], Objective]) -> list[Stage]:
        """`objective_at` gives the objective for inputs of a size."""
        counts = _shares(self.steps, [phase.share for phase in self.phases])
        optimizers = self.overrides.optimizers([phase.optimizer for phase in self.phases])
        parts = zip(self.phases, counts, optimizers, strict=True)
        return [self._stage(objective_at, *each) for each in parts]

    def _stage(
        self,
        objective_at: Callable[[tuple[int, ...]], Objective],
        phase: Phase,
        steps: int,
        optimizer: Optimizer,
    ) -> Stage:
        size, own, baseline = scaled(self.size, phase.scale), self.constraints, self.space.baseline
        enlarge = [functools.partial(resized, size=self.size)] * (self.enlarges and phase.scale < 1)
        own = replace(
            own,
            falloff=own.falloff * phase.falloff,
            jitter=own.jitter * phase.jitter,
            transforms=[*enlarge, *own.transforms],
        )
        shape = self.space.channels, *size
        rules = replace(self.rules, softness=phase.softness, leak=phase.leak)
        return Stage(
            objective_at(size),
            self.overrides.module
            or own.parameterization(
                shape, self.device, self.examples, phase.slowest, soft=phase.has_soft_canvas
            ),
            optimizer,
            size,
            steps,
            own.augmentations(baseline),
            own.regularizer(baseline),
            self.priors,
            own.projections(baseline),
            rules if self.overrides.surrogate else TRUE_GRADIENT,
            self.fade * phase.fades,
        )


def pyramid(size: Sequence[int], ratio: float, count: int, least: int) -> list[float]:
    """Scales up to 1, each `ratio` times the last, less those with a side under `least`."""
    scales = (ratio**-down for down in range(count - 1, 0, -1))
    return [*(scale for scale in scales if min(scaled(size, scale)) >= least), 1.0]


def steps_for(quality: str, steps: int | None, by_quality: Mapping[str, int]) -> int:
    require_choice("quality", quality, QUALITIES)
    steps = by_quality[quality] if steps is None else steps
    require_count("steps", steps)
    return int(steps)


def _shares(total: int, weights: Sequence[float]) -> list[int]:
    """Whole numbers in about these proportions that add up to the total."""
    marks = [round(total * mark / sum(weights)) for mark in itertools.accumulate(weights)]
    return [after - before for before, after in itertools.pairwise([0, *marks])]
