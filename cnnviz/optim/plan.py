"""One batch's optimization, described in full before it begins."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from PIL.Image import Image as Picture
from torch import Tensor

from cnnviz.domains.space import Space
from cnnviz.errors import require
from cnnviz.models.extractor import Extractor
from cnnviz.objectives.base import Objective
from cnnviz.optim.loop import Stage, carried
from cnnviz.results.result import Outcome
from cnnviz.tensors.resampling import resized
from cnnviz.tensors.rng import SampleRNG

#: Outcomes by their places in the result, with their inputs still in 0..1.
Found = Mapping[int, Outcome]


@dataclass(frozen=True, kw_only=True, eq=False)
class Plan:
    """What a method hands to a `Run`. A method's subclass adds what is particular to it."""

    extractor: Extractor
    start: Tensor
    stages: Sequence[Stage]
    rng: SampleRNG
    #: What the results are scored by, times `sign`.
    objective: Objective
    sign: int = 1
    #: For each sample, its caption and its place in the result.
    units: Sequence[str]
    slots: Sequence[int]
    #: What the stages were built from, for the record.
    options: Mapping[str, Any]
    mask: Tensor | None = None
    #: Whether its steps are beyond those that the run counted on.
    is_extra: bool = False

    @property
    def space(self) -> Space:
        return self.extractor.model.space

    @property
    def steps(self) -> int:
        return sum(stage.steps for stage in self.stages)

    @property
    def size(self) -> Sequence[int]:
        return self.start.shape[2:]

    def settings(self) -> dict[str, Any]:
        """All that a result records of how it was made."""
        optimizer = self.stages[0].optimizer.settings()
        return {
            "method": self.options["method"],
            **self.extractor.settings(self.size),
            **{"steps": self.steps, "seed": self.rng.seed},
            **self.options,
            **{name: optimizer[name] for name in ("optimizer", "lr")},
            "stages": [stage.settings() for stage in self.stages if stage.steps],
        }

    def is_done(self, x: Tensor) -> bool:
        """Whether the inputs will do, before all the steps are taken."""
        return False

    def completed(self, x: Tensor) -> Tensor:
        """The loop's state as valid inputs, at the start's size."""
        x = carried(x, self.start, self.start.shape[2:])
        x = x if self.mask is None else x.where(self.mask > 0, self.start)
        return self.space.valid(self.retouched(x))

    def retouched(self, x: Tensor) -> Tensor:
        return x

    def inputs(self, completed: Tensor) -> Tensor:
        """Those as the result holds them."""
        return completed.cpu()

    def scores(self, x: Tensor) -> Tensor:
        with torch.no_grad():
            return self.sign * self.objective.measure(self.extractor.exact, x).cpu()

    def frame(self, x: Tensor) -> Picture:
        """One sample of the loop's state, for an animation."""
        return self.space.renderer.draw(self.space.finish(resized(x[None], self.size)[0]).cpu())

    def outcomes(self, x: Tensor, before: Tensor, history: Sequence[Tensor]) -> list[Outcome]:
        """For `completed` inputs, given the start's scores and each step's."""
        after, settings = self.scores(x), self.settings()
        trails = self.sign * torch.stack(list(history), 1).cpu() if history else before[:, None]
        require(
            before.isfinite().all() and after.isfinite().all() and trails[:, -1].isfinite().all(),
            "The score overflowed or is NaN. Check the weights, mean and std"
            + (", or try --precision fp32." if self.extractor.precision == "fp16" else "."),
        )
        return [
            Outcome(
                unit=unit,
                input=value,
                score_before=before[row].item(),
                score=after[row].item(),
                history=trails[row],
                alive=not (history and math.isclose(before[row], after[row], rel_tol=1e-6)),
                settings=settings,
            )
            for row, (unit, value) in enumerate(zip(self.units, self.inputs(x), strict=True))
        ]

    def merged(self, found: Found, outcomes: Sequence[Outcome]) -> Found:
        """What has been found, with this plan's outcomes."""
        return {**found, **dict(zip(self.slots, outcomes, strict=True))}
