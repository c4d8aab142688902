"""How `maximize` climbs unless it is told otherwise."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cnnviz.ascent.constraints import Constraints
from cnnviz.ascent.loop import Stage
from cnnviz.ascent.objectives import Objective
from cnnviz.ascent.optimizers import Adam
from cnnviz.ascent.result import Outcome
from cnnviz.ascent.units import Neuron
from cnnviz.methods.effort import shares
from cnnviz.network.layers import Layer
from cnnviz.spaces import Space
from cnnviz.spaces.base import Subject

STEPS = {"draft": 24, "standard": 120, "best": 400}
# Steps on a small input cost next to nothing, and each of its views is noisier.
SMALL_INPUT, SMALL_INPUT_STEPS = 64 * 64, {"draft": 60, "standard": 300, "best": 900}
# An early layer's steps are cheap too, and its many small motifs take longer to fit together.
SMALL_FIELD, SMALL_FIELD_STEPS = 100, {"draft": 24, "standard": 144, "best": 500}
WAKING_LEAK = 0.25
FAINTEST = 0.5
PENALTIES = ("l1", "l2", "tv", "blur")


@dataclass(frozen=True)
class Phase:
    #: Its part of the steps.
    share: float
    rate: float
    final_rate: float
    #: A multiple of the canvas's own.
    falloff: float = 1.0
    softness: float = 0.0
    leak: float = 0.0


PHASES = {
    # Broad shapes first, in bold steps down soft gradients; then ever finer and truer detail.
    "fourier": (
        # On a flat start many ReLUs are shut, and have no spread to be softened by.
        Phase(0.03, 0.22, 0.22, falloff=1.15, leak=0.05),
        Phase(0.31, 0.22, 0.155, falloff=1.15, softness=0.5),
        Phase(0.33, 0.155, 0.085, falloff=0.95, softness=0.4),
        Phase(0.33, 0.085, 0.011, falloff=0.7, softness=0.28),
    ),
    # Steps stay large for longer, which shakes off strokes that only some views want.
    "pixel": (Phase(0.67, 0.1, 0.1), Phase(0.33, 0.1, 0.005)),
}


@dataclass(frozen=True)
class Recipe:
    steps: int
    constraints: Constraints
    #: For units that those leave unmoved: what the user asked for, with less and less of our own.
    fallbacks: dict[str, Constraints]

    @classmethod
    def chosen(
        cls,
        space: Space,
        objective: Objective,
        layers: Collection[Layer],
        size: Sequence[int],
        steps: int,
        options: Mapping[str, Any],
    ) -> "Recipe":
        """Defaults that suit what the objective asks for, under the user's options."""

        def constraints(subject: Subject, *, penalties: bool) -> Constraints:
            defaults = space.constraints(size, subject)
            defaults["falloff"] = defaults.get("falloff", 1.0) * _reach(layers)
            kept = {
                key: value for key, value in defaults.items() if penalties or key not in PENALTIES
            }
            return Constraints.chosen(kept, options)

        # Where the user has weighed penalties of their own, ours on top would blank the picture.
        unpenalized = all(term.layers for _, term in objective.terms)
        first = constraints(_subject(objective, layers), penalties=unpenalized)
        gentle = constraints("texture", penalties=False)
        return cls(steps, first, {"gentle": gentle, "raw": Constraints.chosen({}, options)})

    def stages(self, objective: Objective, fallback: str | None = None) -> list[Stage]:
        if fallback is None:
            return self._stages(objective, self.constraints)
        *early, last = self._stages(objective, self.fallbacks[fallback])
        return [*(replace(stage, leak=WAKING_LEAK) for stage in early), last]

    def calls_for(self, fallback: str, outcome: Outcome) -> bool:
        """Dead units get every try. A gentle one also goes to those that fell or came out blank."""
        if fallback == "raw" or not outcome.alive:
            return not outcome.alive
        gentle = self.fallbacks["gentle"]
        ours = any(getattr(self.constraints, key) != getattr(gentle, key) for key in PENALTIES)
        blank = ours and outcome.input.max() - outcome.input.min() < FAINTEST
        return bool(blank or outcome.score < outcome.score_before)

    def _stages(self, objective: Objective, constraints: Constraints) -> list[Stage]:
        phases = PHASES[constraints.canvas]
        return [
            Stage(
                objective,
                steps,
                Adam(phase.rate, phase.final_rate),
                replace(constraints, falloff=constraints.falloff * phase.falloff),
                softness=phase.softness,
                leak=phase.leak,
            )
            for phase, steps in zip(
                phases, shares(self.steps, [phase.share for phase in phases]), strict=True
            )
        ]


def default_steps(space: Space, layers: Collection[Layer]) -> Mapping[str, int]:
    if math.prod(space.size) <= SMALL_INPUT:
        return SMALL_INPUT_STEPS
    return SMALL_FIELD_STEPS if _widest_field(layers) <= SMALL_FIELD else STEPS


def _subject(objective: Objective, layers: Collection[Layer]) -> Subject:
    if layers and all(math.prod(layer.size) == 1 for layer in layers):
        return "whole"
    readers = [term for _, term in objective.terms if term.layers]
    return "part" if readers and all(isinstance(term, Neuron) for term in readers) else "texture"


def _reach(layers: Collection[Layer]) -> float:
    """From 0.4 to 1. Slow waves mean little to a layer that sees only a few pixels."""
    return round(min(1.0, max(0.4, math.log(_widest_field(layers), 50))), 2)


def _widest_field(layers: Collection[Layer]) -> float:
    fields = (layer.receptive_field for layer in layers)
    return max((math.inf if isinstance(f, str) else max(f) for f in fields), default=math.inf)
