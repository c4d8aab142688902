"""Runs climbs and keeps the books: progress, history, frames, and scores before and after."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import torch
from PIL.Image import Image as Picture
from torch import Tensor

from cnnviz.errors import Interrupted, require
from cnnviz.models import hardware
from cnnviz.models.extractor import Extractor
from cnnviz.objectives.base import Activations, Objective
from cnnviz.objectives.tiled import TiledObjective
from cnnviz.optim.loop import Stage, ascend, carried
from cnnviz.results.result import Outcome, Result
from cnnviz.tensors.rng import SampleRNG

FRAMES = 40

AnyResult = TypeVar("AnyResult", bound=Result)


@dataclass(frozen=True)
class Progress:
    """Steps done out of the total, counting each sample's, and the settings of the job."""

    done: int
    total: int
    settings: dict[str, Any]


ProgressCallback = Callable[[Progress], None]


@dataclass
class Job:
    """Climbs of `steps` steps each, and `total` steps in all, counting each sample's."""

    network: Extractor
    settings: dict[str, Any]
    steps: int
    total: int
    progress: ProgressCallback | None = None
    #: Draws a frame of the animation from one input, if one is wanted.
    draw_frame: Callable[[Tensor], Picture] | None = None
    #: Set by Ctrl-C, upon which `climb` returns what it has and starts no more.
    interrupted: bool = field(default=False, init=False)
    _done: int = field(default=0, init=False)

    def climb(
        self,
        objective: Objective,
        units: Sequence[str],
        stages: Iterable[Stage],
        start: Tensor,
        rng: SampleRNG,
        mask: Tensor | None = None,
        *,
        until: Callable[[Tensor], bool] | None = None,
        finish: Callable[[Tensor], Tensor] = lambda x: x,
    ) -> list[Outcome]:
        """Takes one batch through the stages, or `until` it will do, and scores it.

        The outcomes' inputs are valid, and still in 0..1.
        """
        if self.interrupted:
            raise KeyboardInterrupt
        space, x = self.network.model.space, start
        history: list[Tensor] = []
        frames = [self._frames(start)]
        self.report()
        before = self.score(objective, space.valid(start))
        hardware.release_memory()
        try:
            for x, scores in ascend(self.network, stages, start, rng, mask):
                history.append(scores)
                if len(history) % math.ceil(self.steps / FRAMES) == 0:
                    frames.append(self._frames(x))
                self.report(len(x))
                if until and until(x):
                    break
            self.report(len(x) * (self.steps - len(history)))
        except KeyboardInterrupt:
            if not history:
                raise
            self.interrupted = True
        x = carried(x, start, start.shape[2:])  # Ctrl-C may have come at a coarser size.
        x = space.valid(finish(x if mask is None else x.where(mask > 0, start)))
        frames.append(self._frames(x))
        try:
            after = self.score(objective, x)
        except KeyboardInterrupt:
            if self.interrupted:
                raise
            self.interrupted = True  # A large picture is slow to score, and too dear to lose.
            after = self.score(objective, x)
        trails = torch.stack(history, 1).cpu() if history else before[:, None]
        require(
            before.isfinite().all() and after.isfinite().all() and trails[:, -1].isfinite().all(),
            "The score overflowed or is NaN. Check the weights, mean and std"
            + (", or try --precision fp32." if self.network.precision == "fp16" else "."),
        )
        return [
            Outcome(
                unit=unit,
                input=x[row].cpu(),
                score_before=before[row].item(),
                score=after[row].item(),
                history=trails[row],
                alive=not math.isclose(before[row], after[row], rel_tol=1e-6),
                frames=[frame[row] for frame in frames if frame],
            )
            for row, unit in enumerate(units)
        ]

    @contextmanager
    def until_interrupted(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            self.interrupted = True

    def concluded(self, result: AnyResult) -> AnyResult:
        if not self.interrupted:
            return result
        result.settings["interrupted"] = True
        raise Interrupted(result) if result.outcomes else KeyboardInterrupt

    def score(self, objective: Objective, x: Tensor) -> Tensor:
        with torch.no_grad():
            if isinstance(objective, TiledObjective):
                hardware.release_memory()
                # Float32 takes twice the memory, and the plain model makes copies besides.
                tiling = replace(objective.tiling, side=objective.tiling.side * 3 // 4)
                return replace(objective, tiling=tiling).measure(self.network.exact, x).cpu()
            return objective.score(Activations(self.network.exact(x), x)).cpu()

    def _frames(self, x: Tensor) -> list[Picture]:
        return [self.draw_frame(sample) for sample in x] if self.draw_frame else []

    def report(self, steps: int = 0) -> None:
        self._done += steps
        if self.progress:
            self.progress(Progress(self._done, self.total, self.settings))
