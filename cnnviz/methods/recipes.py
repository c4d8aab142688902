"""Turns constraints, guidance and phases into the stages of a climb."""

import functools
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from torch import Tensor

from cnnviz.methods.constraints import Constraints
from cnnviz.methods.effort import shares
from cnnviz.methods.guidance import Guidance
from cnnviz.methods.phases import PHASES, Phase
from cnnviz.models.backward_rules import TRUE_GRADIENT, BackwardRules
from cnnviz.objectives.base import Objective
from cnnviz.objectives.priors import Prior
from cnnviz.optim.loop import Stage
from cnnviz.optim.optimizers import Adam
from cnnviz.optim.search import Search
from cnnviz.results.result import Outcome
from cnnviz.tensors.resampling import resized
from cnnviz.tensors.sizing import scaled

WAKING_LEAK, SEARCH_SOFTNESS = 0.25, 0.4
PENALTIES = ("l1", "l2", "tv", "blur")


@dataclass(frozen=True)
class Recipe:
    steps: int
    constraints: Constraints
    guidance: Guidance
    phases: Sequence[Phase]
    #: For units that those leave unmoved: what the user asked for, with less and less of our own.
    fallbacks: dict[str, Constraints]
    size: Sequence[int]
    #: Whether the network can be shown a coarse stage as it is, or only enlarged.
    takes_any_size: bool = False
    #: What neither the phases nor the guidance decide.
    steering: BackwardRules = TRUE_GRADIENT
    priors: Sequence[Prior] = ()
    examples: Tensor | None = None
    #: For a space of pieces, what takes the place of all the above.
    search: Search | None = None

    def stages(
        self, objective: Objective, fallback: str | None = None, priors: Sequence[Prior] = ()
    ) -> list[Stage]:
        if fallback is None:
            counts = shares(self.steps, [phase.share for phase in self.phases])
            pairs = zip(self.phases, counts, strict=True)
            return [self._stage(objective, phase, count, priors) for phase, count in pairs]
        rules = self.fallbacks[fallback]
        *early, last = PHASES[rules.canvas]
        phases = [*(replace(phase, leak=WAKING_LEAK) for phase in early), last]
        plain = replace(self, constraints=rules, guidance=Guidance(), phases=phases, priors=())
        return plain.stages(objective, priors=priors)

    def searched(self, objective: Objective, fallback: str | None, search: Search) -> list[Stage]:
        steering = BackwardRules(SEARCH_SOFTNESS, WAKING_LEAK if fallback else 0)
        return [Stage(objective, self.steps, search, self.constraints, steering=steering)]

    def settings(self) -> dict[str, Any]:
        if self.search:
            return {"keeps": self.search.space.keeps if self.search.prunes else None}
        return self.constraints.settings() | asdict(self.guidance)

    def calls_for(self, fallback: str, outcome: Outcome, faintest: float) -> bool:
        """Dead units get every try. A gentle one also goes to those that fell or came out blank."""
        if fallback == "raw" or not outcome.alive or self.examples is not None:
            return not outcome.alive
        gentle = self.fallbacks["gentle"]
        ours = any(getattr(self.constraints, key) != getattr(gentle, key) for key in PENALTIES)
        blank = ours and outcome.input.max() - outcome.input.min() < faintest
        return bool(blank or outcome.score < outcome.score_before)

    def _stage(
        self, objective: Objective, phase: Phase, steps: int, priors: Sequence[Prior]
    ) -> Stage:
        rules, guidance = self.constraints, self.guidance
        factor = (1 - guidance.coarse) ** phase.coarseness
        rules = replace(rules, falloff=rules.falloff * phase.falloff, jitter=rules.jitter * factor)
        if factor < 1 and not self.takes_any_size:
            enlarged = functools.partial(resized, size=self.size)
            rules = replace(rules, transforms=[enlarged, *rules.transforms])
        steering = replace(
            self.steering,
            softness=phase.softness,
            leak=phase.leak,
            shortcuts=guidance.shortcuts,
            focus=guidance.focus,
        )
        return Stage(
            objective,
            steps,
            Adam(phase.rate, phase.final_rate),
            rules,
            size=scaled(self.size, factor),
            steering=steering,
            priors=[*self.priors, *priors],
            examples=self.examples,
            slowest=phase.slowest,
            is_photo=rules.crop > 0,
        )
