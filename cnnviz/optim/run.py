"""Takes a method's plans through the loop, one step at a time."""

import functools
import math
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field, replace

import torch
from PIL.Image import Image as Picture
from torch import Tensor

from cnnviz.models import hardware
from cnnviz.optim.loop import optimize
from cnnviz.optim.plan import Found, Plan
from cnnviz.progress import Progress, ProgressCallback, keeping_work
from cnnviz.results.result import Outcome, Result

FRAMES = 40

#: A method's plans in turn. Each one's outcomes are sent back, since the next may hang on them.
Plans = Generator[Plan, Sequence[Outcome]]


@dataclass(frozen=True, eq=False)
class Step:
    """What a `Run` yields. `inputs` and `scores` are fetched from the device only when read.

    Attributes:
        number: The steps that the run has taken, this one included.

    Example:
        >>> net = viz.load("digits")
        >>> step = next(viz.Maximizer(net, viz.Class([3, 8])).run())
        >>> step.number, step.units, step.inputs.shape
        (1, ['class 3', 'class 8'], torch.Size([2, 1, 28, 28]))
    """

    number: int
    _plan: Plan = field(repr=False)
    _x: Tensor = field(repr=False)
    _scores: Tensor = field(repr=False)

    @property
    def units(self) -> list[str]:
        """The units of the batch in hand. Many units take several batches, one after another."""
        return list(self._plan.units)

    @functools.cached_property
    def inputs(self) -> Tensor:
        """(samples, *shape): the batch after this step, at full size, as a result would hold it."""
        plan = self._plan
        with hardware.isolated(self._x.device):
            return plan.space.finish(plan.inputs(plan.completed(self._x))).clone()

    @property
    def scores(self) -> Tensor:
        """(samples,): the objective before this step, under the step's random transforms."""
        return self._plan.sign * self._scores.cpu()


class _Batch:
    """How far one plan has come."""

    def __init__(self, plan: Plan, keeps_frames: bool) -> None:
        self.plan, self.x, self.history = plan, plan.start, list[Tensor]()
        self._frames = [self._drawn(plan.start)] if keeps_frames else []
        self._before = plan.scores(plan.space.valid(plan.start))
        hardware.release_memory()

    def steps(self) -> Iterator[Tensor]:
        plan = self.plan
        if plan.is_done(plan.start):
            return
        for self.x, scores in optimize(
            plan.extractor, plan.stages, plan.start, plan.rng, plan.mask
        ):
            self.history.append(scores)
            if self._frames and len(self.history) % math.ceil(plan.steps / FRAMES) == 0:
                self._frames.append(self._drawn(self.x))
            is_done = plan.is_done(self.x)
            yield scores
            if is_done:
                return

    def outcomes(self) -> list[Outcome]:
        x = self.plan.completed(self.x)
        outcomes = self.plan.outcomes(x, self._before, self.history)
        for row, last in enumerate(self._drawn(x) if self._frames else ()):
            outcomes[row].frames = [*(frame[row] for frame in self._frames), last]
        return outcomes

    def _drawn(self, x: Tensor) -> list[Picture]:
        return list(map(self.plan.frame, x))


class Run[AnyResult: Result](Iterator[Step]):
    """An optimization under way: an iterator of `Step`s, which can be left at any time.

    `Maximizer.run`, `Dreamer.run` and `Stylist.run` return one.

    Attributes:
        done: The steps taken so far, counting each sample's.
        total: How many there will be. It grows if a unit needs a second try.

    Example:
        >>> net = viz.load("digits")
        >>> run = viz.Maximizer(net, viz.Class(3)).run()
        >>> for step in run:
        ...     if step.number == 10:
        ...         break
        >>> run.result().history.shape
        torch.Size([10, 1])
    """

    def __init__(
        self,
        plans: Plans,
        total: int,
        assemble: Callable[[Found, bool], AnyResult],
        *,
        device: torch.device,
        seed: int,
        frames: bool = False,
        progress: ProgressCallback | None = None,
    ) -> None:
        """`assemble` is told whether there is time to examine what was found."""
        self.done, self.total = 0, total
        self._assemble, self._keeps_frames, self._progress = assemble, frames, progress
        self._working = functools.partial(
            hardware.working, device, hardware.GlobalRandomState(seed)
        )
        self._found: Found = {}
        self._batch: _Batch | None = None
        self._is_complete = False
        self._steps = self._take(plans)
        with self._working():
            next(self._steps)

    def __next__(self) -> Step:
        with self._working(is_brief=True):
            step = next(self._steps)
        assert step
        return step

    def result(self) -> AnyResult:
        """The result as it stands. Before the last step, its settings say `interrupted`."""
        with self._working():
            return self._result(is_hurried=False)

    def finish(self) -> AnyResult:
        """Takes the steps that are left. Ctrl-C raises `Interrupted`, with the result so far."""

        def so_far(_: object) -> AnyResult | None:
            return self._result(is_hurried=True) if self.done else None

        with self._working(), keeping_work(so_far):
            for _ in self._steps:
                pass
            return self._result(is_hurried=False)

    def _take(self, plans: Plans) -> Iterator[Step | None]:
        """Yields None once the first plan is ready, and then each step."""
        plan, number = next(plans), 0
        self._settings = plan.settings()
        while True:
            self.total += plan.steps * len(plan.units) * plan.is_extra
            self._report(0)
            self._batch = batch = _Batch(plan, self._keeps_frames)
            if not self._found and not number:
                yield None
            for scores in batch.steps():
                number += 1
                self._report(len(plan.units))
                yield Step(number, plan, batch.x, scores)
            outcomes = batch.outcomes()
            self._found, self._batch = plan.merged(self._found, outcomes), None
            self._report(len(plan.units) * (plan.steps - len(batch.history)))
            try:
                plan = plans.send(outcomes)
            except StopIteration:
                self._is_complete = True
                return

    def _report(self, steps: int) -> None:
        self.done += steps
        if self._progress:
            self._progress(Progress(self.done, self.total, self._settings))

    def _result(self, is_hurried: bool) -> AnyResult:
        found, batch = self._found, self._batch
        if batch and (batch.history or not found):
            outcomes = batch.outcomes()
            for each in outcomes if len(batch.history) < batch.plan.steps else ():
                each.details["steps_taken"] = len(batch.history)
            found = batch.plan.merged(found, outcomes)
        copies = {
            slot: replace(found[slot], details=dict(found[slot].details)) for slot in sorted(found)
        }
        result = self._assemble(copies, not is_hurried)
        if not self._is_complete and self.done < self.total:
            result.mark_interrupted()
        return result
