"""How `maximize` climbs unless it is told otherwise."""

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

STEPS = {"draft": 32, "standard": 112, "best": 384}
RATES = {"fourier": 0.03, "pixel": 0.05}
WAKING_LEAK = 0.25


def steps_for(quality: str, steps: int | None, by_quality: Mapping[str, int]) -> int:
    require_choice("quality", quality, QUALITIES)
    steps = by_quality[quality] if steps is None else steps
    require_count("steps", steps)
    return int(steps)


@dataclass(frozen=True)
class Recipe:
    steps: int
    optimizer: Adam
    constraints: Constraints

    @classmethod
    def chosen(
        cls, space: Space, size: Sequence[int], steps: int, options: Mapping[str, Any]
    ) -> "Recipe":
        constraints = Constraints.chosen(space.constraints(size), options)
        return cls(steps, Adam(RATES[constraints.canvas]), constraints)

    def stages(self, objective: Objective) -> list[Stage]:
        return [Stage(objective, self.steps, self.optimizer, self.constraints)]

    def waking_stages(self, objective: Objective) -> list[Stage]:
        """For units that gave no gradient: most of the way with leaking ReLUs, then without."""
        (whole,) = self.stages(objective)
        settling = self.steps // 3
        waking = replace(whole, steps=self.steps - settling, leak=WAKING_LEAK)
        return [waking, replace(whole, steps=settling)]
