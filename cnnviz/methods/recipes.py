"""How `maximize` climbs unless it is told otherwise."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cnnviz.ascent.constraints import Constraints, require_count
from cnnviz.ascent.loop import Stage
from cnnviz.ascent.objectives import Objective
from cnnviz.ascent.optimizers import Adam
from cnnviz.choices import QUALITIES
from cnnviz.errors import require_choice
from cnnviz.spaces import Space

STEPS = {"draft": 24, "standard": 120, "best": 400}
RATES = {"fourier": 0.22, "pixel": 0.1}
WAKING_LEAK = 0.25


@dataclass(frozen=True)
class Phase:
    """A third of the climb. Rates and falloff are shares of the recipe's own."""

    rate: float
    final_rate: float
    falloff: float
    softness: float


# Broad shapes first, in bold steps down soft gradients; then ever finer and truer detail.
PHASES = (Phase(1.0, 0.7, 1.15, 0.5), Phase(0.7, 0.38, 0.95, 0.4), Phase(0.38, 0.05, 0.7, 0.28))


def steps_for(quality: str, steps: int | None, by_quality: Mapping[str, int]) -> int:
    require_choice("quality", quality, QUALITIES)
    steps = by_quality[quality] if steps is None else steps
    require_count("steps", steps)
    return int(steps)


@dataclass(frozen=True)
class Recipe:
    steps: int
    constraints: Constraints
    #: The raw optimum is climbed by the true gradient.
    soft: bool

    @classmethod
    def chosen(
        cls, space: Space, size: Sequence[int], steps: int, options: Mapping[str, Any]
    ) -> "Recipe":
        return cls(
            steps, Constraints.chosen(space.constraints(size), options), not options.get("raw")
        )

    def stages(self, objective: Objective) -> list[Stage]:
        constraints, rate = self.constraints, RATES[self.constraints.canvas]
        return [
            Stage(
                objective,
                steps,
                Adam(rate * phase.rate, phase.final_rate / phase.rate),
                replace(constraints, falloff=constraints.falloff * phase.falloff),
                softness=phase.softness if self.soft else 0,
            )
            for phase, steps in zip(PHASES, shares(self.steps, [1] * len(PHASES)), strict=True)
        ]

    def waking_stages(self, objective: Objective) -> list[Stage]:
        """For units that gave no gradient: ReLUs leak until the last stage."""
        *early, last = self.stages(objective)
        return [*(replace(stage, leak=WAKING_LEAK) for stage in early), last]


def shares(total: int, weights: Sequence[float]) -> list[int]:
    """Whole numbers in about these proportions that add up to the total."""
    marks = [round(total * mark / sum(weights)) for mark in itertools.accumulate(weights)]
    return [after - before for before, after in itertools.pairwise([0, *marks])]
