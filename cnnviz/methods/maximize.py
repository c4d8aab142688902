"""Activation maximization: the input that most excites a unit."""

import itertools
import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from PIL.Image import Image as Picture
from torch import Tensor

from cnnviz.domains.changes import noting_changes, recorded
from cnnviz.domains.datasets.streaming import Stream
from cnnviz.errors import require, require_count
from cnnviz.io.pixels import to_picture
from cnnviz.methods import guidance
from cnnviz.methods.climber import Climber
from cnnviz.methods.cropping import plan_crop
from cnnviz.methods.effort import steps_for
from cnnviz.methods.method import Method
from cnnviz.methods.request import Request
from cnnviz.methods.starts import Start, sources_in
from cnnviz.methods.trust import Examiner
from cnnviz.models import hardware
from cnnviz.models.extractor import Extractor
from cnnviz.models.model import Model, require_model
from cnnviz.objectives.base import Objective, ScoreFunction, Sum, as_objective
from cnnviz.objectives.blend import Blend
from cnnviz.objectives.units import Class
from cnnviz.optim.run import FRAMES, Job
from cnnviz.results.result import Outcome, Result
from cnnviz.spaces import Image
from cnnviz.tensors.resampling import resized
from cnnviz.tensors.sizing import resolve_size

MOST_EXAMPLES, MOST_VARIANTS, LONGEST_ROW = 48, 100, 10
TRIAL_STEPS = 6


@dataclass(kw_only=True)
class Maximizer(Method):
    """`maximize`, prepared once and then called for any of the objective's units."""

    objective: Objective | ScoreFunction
    #: One input to begin at, or one for each unit. By default, faint noise.
    start: Any = None
    #: Draw what the unit dislikes.
    minimize: bool = False
    #: Draw this many unlike pictures of each unit. By default one, or for text several phrases.
    diverse: int | None = None
    #: Draw this many pictures that lead from the first of two units to the second.
    interpolate: int | None = None
    #: Begin at this photo, and bring out what the unit sees in it.
    accentuate: Any = None
    #: A folder or dataset whose feature statistics the pictures take on.
    like: Any = None
    #: Clear the parts of each picture that do not matter to the unit.
    transparent: bool = False
    #: Measure how far each picture speaks for its unit.
    trust: bool = False
    #: The same, and set it beside the strongest input of this folder or dataset.
    data: Any = None
    batch_size: int | None = None

    MORE_CONSTRAINTS = guidance.NAMES

    def __post_init__(self) -> None:
        self.model = require_model(self.model)
        self._space = space = self.model.space
        self._variants = space.variants if self.diverse is None else self.diverse
        require_count("diverse", self._variants, MOST_VARIANTS)
        require(
            self.start is None or self.accentuate is None, "Give start or accentuate, not both."
        )
        require(
            not self.transparent or isinstance(space, Image), "Only pictures can be transparent."
        )
        self._sign = -1 if self.minimize else 1
        self._device = hardware.pick_device(self.device, self.model.module)
        with hardware.working(self._device, self.seed):
            self._asked = self._bound_objective()
            self.units = self._asked.units(self.model)
            begin = self.accentuate if self.start is None else self.start
            sources = sources_in(begin, space, len(self.units))
            self._size = space.size
            if self.size is not None:
                self._size = resolve_size(
                    self.size, space.reader.size_of(sources[0]) if sources else space.size
                )
            self._real, self._examples = (
                None if each is None else Stream(each, space, self._size)
                for each in (self.data, self.like)
            )
            self._prepare()
            with noting_changes() as self._changes:
                self._start = Start.read(
                    space, sources, self.mask, self._size, grey=self._recipe.constraints.grey
                )
        most = self.network.capacity(self._crop.window_size)
        #: How many units are drawn at once.
        self.capacity = most if self.batch_size is None else self.batch_size
        require_count("batch_size", self.capacity)

    def __call__(self, units: Sequence[int] | None = None) -> Result:
        """Draws the units at these places in `self.units`, or all of them."""
        units = range(len(self.units)) if units is None else units
        count, steps, space = len(units) * self._variants, self._recipe.steps, self._space
        kept = 12 * count * (1 + self.frames * FRAMES // 4) * space.channels * math.prod(self._size)
        hardware.require_memory(
            kept, torch.device("cpu"), "Ask for fewer units or a smaller --size."
        )
        job = Job(self.network, self._settings(), steps, steps * count, self.progress)
        job.draw_frame = self._frame if self.frames else None
        climber = Climber(
            job,
            self._crop,
            self._recipe,
            self._start,
            self.units,
            self.seed,
            self._variants,
            self._compared,
        )
        with hardware.working(self._device, self.seed):
            found = [(unit, self._signed(each)) for unit, each in climber.all(units, self.capacity)]
            with job.until_interrupted():
                self._examine([] if job.interrupted else found)
        outcomes = [replace(outcome, input=space.finish(outcome.input)) for _, outcome in found]
        row = self._variants if self._variants > 1 else self.interpolate
        columns = row if row and row <= LONGEST_ROW else None
        for name, stream in (("like", self._examples), ("data", self._real)):
            if stream and (read := stream.settings()):
                job.settings[f"{name}_read"] = read
        problems = [text for each in (self._examples, self._real) if each for text in each.problems]
        return job.concluded(
            Result(outcomes, space, job.settings, self._crop.field, columns, problems)
        )

    def seconds_for(self, count: int) -> float:
        """About how long this many units will take, from a few steps on one batch of them."""
        batch, moments = range(min(count, self.capacity)), []
        recipe = replace(self._recipe, steps=TRIAL_STEPS, fallbacks={})
        job = Job(self.network, {}, TRIAL_STEPS, 0, lambda _: moments.append(time.perf_counter()))
        with hardware.working(self._device, self.seed):
            Climber(job, self._crop, recipe, self._start, self.units, self.seed).all(
                batch, len(batch)
            )
        job.concluded(Result([], self._space, {}))
        # The first step at each size also chooses kernels, so the median is the better guide.
        each = statistics.median(b - a for a, b in itertools.pairwise(moments[1:-1]))
        return each * self._recipe.steps * count / len(batch)

    def _bound_objective(self) -> Objective:
        objective = as_objective(self.objective).bind(self.model, self._device)
        if self.interpolate is None:
            return objective
        ends = len(objective.units(self.model))
        require(ends == 2, f"interpolate leads from one unit to another, so name two, not {ends}.")
        first, second = (objective.select([end], torch.device("cpu")) for end in range(2))
        return Blend(first, second, self.interpolate).bind(self.model, self._device)

    def _prepare(self) -> None:
        # Penalties stay costs, whichever way the unit is pushed.
        units = [term for _, term in self._asked.without_penalties().terms]
        terms = ((w * (self._sign if term in units else 1), term) for w, term in self._asked.terms)
        climbed, like = Sum(tuple(terms)), self._examples is not None
        request = Request(
            self.model,
            climbed,
            self._size,
            self.constraints,
            self.minimize,
            self.accentuate is not None,
            like,
        )
        steps = steps_for(self.quality, self.steps, request.default_steps())
        taps = guidance.Taps.chosen(
            self.model, request.layers, request.guidance, like, self._variants > 1
        )
        self.network = Extractor(
            self.model, [*climbed.layers, *taps.names], self._device, self.precision
        )
        self.network.require_room(self._size)
        self._crop, self._compared = plan_crop(climbed, self.network, self._size), taps.compared
        examples = self._examples.sample(MOST_EXAMPLES) if self._examples else None
        self._recipe = request.recipe(self.network, self._crop, taps, steps, examples)

    def _settings(self) -> dict[str, Any]:
        ways = {
            name: getattr(self, name)
            for name in ("minimize", "diverse", "interpolate", "transparent")
        }
        streams = {"like": self._examples, "data": self._real}
        return {
            "method": "maximize",
            **self.network.settings(self._size),
            **self._effort(self._recipe.steps),
            **{name: value for name, value in ways.items() if value != getattr(Maximizer, name)},
            **{
                name: self._space.reader.name_of(each)
                for name in ("start", "mask", "accentuate")
                if (each := getattr(self, name)) is not None
            },
            **{name: stream.name for name, stream in streams.items() if stream},
            **self._recipe.settings(),
            **recorded(self._changes),
        }

    def _frame(self, x: Tensor) -> Picture:
        full = self._space.finish(resized(x[None], self._crop.window_size)[0]).cpu()
        return self._space.renderer.draw_part(full, self._crop.field_in_window)

    def _signed(self, outcome: Outcome) -> Outcome:
        """Scores are the unit's own, whichever way it was pushed."""
        names = ("score", "score_before", "history")
        return replace(outcome, **{name: self._sign * getattr(outcome, name) for name in names})

    def _examine(self, found: Sequence[tuple[int, Outcome]]) -> None:
        objective, field = self._asked.without_penalties(), self._crop.field
        examiner = Examiner(self.network, objective, self._sign, self._crop.field_size, self.seed)
        best = examiner.best_real(self._real, len(self.units)) if self._real and found else None
        for unit, outcome in found:
            value = self._space.finish(outcome.input)
            outcome.details |= self._space.renderer.describe(value)
            if isinstance(objective, Class):
                count = len(objective.head.labels)
                outcome.picture = self._space.renderer.draw_class(
                    value, int(objective.index[unit]), count
                )
            if (
                outcome.alive
                and (saved := self._space.renderer.round_trip(outcome.input)) is not None
            ):
                outcome.details["round_trip"] = examiner.survival(unit, [saved[None]], outcome)
            if self.transparent and outcome.alive:
                alpha = examiner.importance(unit, outcome.input.clone(), outcome.unit)
                outcome.picture = to_picture(outcome.input[:, *field]).convert("RGB")
                outcome.picture.putalpha(to_picture(alpha[:, *field]))
            if self.trust or best:
                measures = examiner.trust(unit, outcome.input, outcome)
                outcome.details["trust"] = measures | (best[unit] if best else {})


def maximize(model: Model, objective: Objective | ScoreFunction, **options: Any) -> Result:
    """Finds, for each unit of the objective, an input that excites it as much as it can.

    The options are the fields of `Maximizer`, `Constraints` and `Guidance`. Ctrl-C raises
    `Interrupted`, which holds the result so far.
    """
    return Maximizer.with_options(model, objective=objective, **options)()
