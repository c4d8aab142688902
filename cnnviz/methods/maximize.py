"""Activation maximization: the input that most excites a unit."""

import itertools
import math
import statistics
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from torch import Tensor

from cnnviz.domains.changes import noting_changes, recorded
from cnnviz.domains.datasets.streaming import Stream
from cnnviz.domains.image.space import Image
from cnnviz.errors import require, require_count, shape_text
from cnnviz.methods.defaults import UnitDefaults
from cnnviz.methods.diagnostics import Diagnostics
from cnnviz.methods.guidance import Guidance
from cnnviz.methods.method import Method
from cnnviz.methods.planner import Planner
from cnnviz.methods.starts import Start, require_feather, sources_in
from cnnviz.models import hardware
from cnnviz.models.model import Model
from cnnviz.objectives.base import Objective, ObjectiveLike
from cnnviz.objectives.binding import tried
from cnnviz.objectives.blend import Blend, OneUnit
from cnnviz.objectives.composite import Stack, as_objective
from cnnviz.objectives.units import Indices, numbers_in
from cnnviz.optim.plan import Found
from cnnviz.optim.run import FRAMES, Plans, Run
from cnnviz.options import documented, options_of
from cnnviz.results.result import Result
from cnnviz.tensors.sizing import resolve_size

MOST_EXAMPLES, MOST_VARIANTS, LONGEST_ROW = 48, 100, 10
TRIAL_STEPS = 6


@documented("maximize")
@dataclass(eq=False, repr=False)
class Maximizer(Method):
    """`maximize`, prepared once. Call it for a result, or `run()` it step by step.

    Example:
        >>> net = viz.load("digits")
        >>> maximizer = viz.Maximizer(net, viz.Filter("relu2"), steps=20)
        >>> maximizer([4, 7]).units
        ['relu2 filter 4', 'relu2 filter 7']
    """

    objective: ObjectiveLike
    _: KW_ONLY
    start: Any = None
    mask: Any = None
    feather: float = 0
    sweep: Mapping[str, Sequence[Any]] | None = None
    minimize: bool = False
    diverse: int | None = None
    interpolate: int | None = None
    accentuate: Any = None
    like: Any = None
    transparent: bool = False
    trust: bool = False
    data: Any = None
    batch_size: int | None = None
    guidance: Guidance | Mapping[str, Any] | None = None
    coarse: float | None = None
    shortcuts: float | None = None
    focus: float | None = None
    statistics: float | None = None
    fade: float | None = None

    @property
    def units(self) -> list[str]:
        """The caption of each unit of the objective."""
        return self._prepared()._units

    @property
    def planners(self) -> list[Planner]:
        return self._prepared()._planners

    def __call__(self, units: Indices = None) -> Result:
        """Draws the units at these places in `self.units`, or all of them."""
        return self._swept(self.sweep, units) if self.sweep else self.run(units).finish()

    def run(self, units: Indices = None) -> Run[Result]:
        """The same, as an iterator of steps.

        Args:
            units: Places in `self.units`, or a boolean mask of them. By default, all of them.

        Example:
            >>> net = viz.load("digits")
            >>> scores = [step.scores for step in viz.Maximizer(net, viz.Class(3), steps=20).run()]
            >>> len(scores)
            20
        """
        return self._prepared()._started(units)

    def seconds_for(self, count: int) -> float:
        """About how long `count` units will take, from a few steps on one batch of them."""
        planner = self.planners[0]
        trial = replace(planner, schedule=replace(planner.schedule, steps=TRIAL_STEPS), variants=1)
        batch = range(min(count, planner.capacity))
        run = Run(trial.plans(batch), 0, self._assembled, device=self._device, seed=self.seed)
        moments = [time.perf_counter()]
        moments += (time.perf_counter() for _ in itertools.islice(run, TRIAL_STEPS))
        # The first step at each size also chooses kernels, so the median is the better guide.
        each = statistics.median(b - a for a, b in itertools.pairwise(moments))
        return each * planner.schedule.steps * count / len(batch)

    def _prepare(self) -> None:
        space, module = self._model.space, self._overrides.module
        self._variants = space.variants if self.diverse is None else self.diverse
        require_feather(self.feather, self.mask is not None)
        require_count("diverse", self._variants, MOST_VARIANTS)
        if self.batch_size is not None:
            require_count("batch_size", self.batch_size)
        require(
            self.start is None or self.accentuate is None, "Give start or accentuate, not both."
        )
        require(
            not self.transparent or isinstance(space, Image), "Only pictures can be transparent."
        )
        sources = sources_in(self.accentuate if self.start is None else self.start, space)
        self._size = space.size
        if self.size is not None:
            own = space.reader.size_of(sources[0]) if sources else space.size
            self._size = resolve_size(self.size, own)
        objective = self._bound_objective()
        count = len(objective.units(self._model))
        require(
            len(sources) in (0, 1, count),
            f"There are {len(sources)} starts for {count} units. Give one, or one for each.",
        )
        if module:
            count = self._fit_to_module(module.start(), count, sources)
        batch = min(count, self.batch_size or count)
        objective = tried(objective, self._model, self._device, self._size, batch)
        self._real, self._like = (
            None if each is None else Stream(each, space, self._size)
            for each in (self.data, self.like)
        )
        hardware.require_memory(
            12 * space.channels * math.prod(self._size), hardware.CPU, "Choose a smaller --size."
        )
        with noting_changes() as self._changes:
            grey = self._overrides.named.get("grey", False)
            start = Start.read(space, sources, self.mask, self._size, self.feather, grey=grey)
        self._start = replace(start, module=module)
        self._examples = self._like.sample(MOST_EXAMPLES).to(self._device) if self._like else None
        groups = [(objective, list(range(count)))] if module else self._grouped(objective)
        self._planners = [self._planner(*group) for group in groups]
        named = (
            pair for each in self._planners for pair in zip(each.numbers, each.units, strict=True)
        )
        self._units = [unit for _, unit in sorted(named)]

    def _bound_objective(self) -> Objective:
        objective = as_objective(self.objective).bind(self._model, self._device)
        if self.interpolate is None:
            return objective
        ends = len(objective.units(self._model))
        require(ends == 2, f"interpolate leads from one unit to another, so name two, not {ends}.")
        blend = Blend(OneUnit(objective, 0), OneUnit(objective, 1), self.interpolate)
        return blend.bind(self._model, self._device)

    def _fit_to_module(self, x: Tensor, count: int, sources: Sequence[Any]) -> int:
        """Takes the size from the canvas's output, and gives the number of samples."""
        require(
            not (
                sources
                or self._variants > 1
                or self.batch_size
                or self._overrides.named.get("coarse")
            ),
            "A module as the canvas makes one batch, from where it stands. So it cannot go with "
            "start, accentuate, diverse, batch_size or coarse.",
        )
        require(
            self.size is None or self._size == x.shape[2:],
            f"The canvas gives {shape_text(x.shape[1:])}, which is not the size asked for.",
        )
        require(
            count in (1, len(x)),
            f"The canvas gives {len(x)} samples for {count} units. It needs one for each.",
        )
        self._size = tuple(x.shape[2:])
        return len(x)

    def _grouped(self, objective: Objective) -> list[tuple[Objective, list[int]]]:
        """Each item of a list keeps its own defaults. Those with the same ones share batches."""
        model, numbers = self._model, itertools.count()
        groups: dict[object, list[tuple[Objective, list[int]]]] = defaultdict(list)
        for item in objective.separate():
            position = item.position({name: model.layer(name) for name in item.layers})
            kind = item.layers, item.subject(model), item.has_penalties, position
            own = [next(numbers) for _ in item.units(model)]
            groups[kind if item.takes_any_size else len(groups)].append((item, own))
        return [
            (
                Stack.of([item for item, _ in some], model) if len(some) > 1 else some[0][0],
                [number for _, own in some for number in own],
            )
            for some in groups.values()
        ]

    def _planner(self, objective: Objective, numbers: Sequence[int]) -> Planner:
        model = self._model
        defaults = UnitDefaults(
            model=model,
            objective=objective,
            size=self._size,
            overrides=self._overrides,
            quality=self.quality,
            steps=self.steps,
            minimizes=self.minimize,
            accentuates=self.accentuate is not None,
            is_diverse=self._variants > 1,
            examples=self._examples,
            device=self._device,
            precision=self.precision,
        )
        # A module may draw several samples of one unit.
        names = list(zip(objective.units(model), objective.streams(model), strict=True))
        names += [(f"{names[0][0]} ({n + 1})", f"{names[0][1]} {n}") for n in numbers[len(names) :]]
        whole_batch = len(numbers) if self._overrides.module or objective.is_one_batch else 0
        most = defaults.extractor.capacity(defaults.crop.window_size)
        return Planner(
            objective=objective,
            sign=-1 if self.minimize else 1,
            units=[unit for unit, _ in names],
            streams=[stream for _, stream in names],
            numbers=numbers,
            extractor=defaults.extractor,
            crop=defaults.crop,
            start=self._start,
            schedule=defaults.schedule,
            fallbacks=defaults.fallbacks,
            capacity=self.batch_size or whole_batch or most,
            seed=self.seed,
            variants=self._variants,
            compared=defaults.guides.compared,
            options=self._asked_for() | _penalties_of(objective, model) | defaults.settings(),
            shows_pattern=defaults.shows_pattern,
        )

    def _asked_for(self) -> dict[str, Any]:
        ways = ("minimize", "diverse", "interpolate", "transparent", "feather")
        inputs = {name: getattr(self, name) for name in ("start", "mask", "accentuate")}
        name_of = self._model.space.reader.name_of
        return {
            **self._options("maximize"),
            **{name: getattr(self, name) for name in ways if getattr(self, name)},
            **{name: name_of(each) for name, each in inputs.items() if each is not None},
            **{
                name: each.name
                for name, each in (("like", self._like), ("data", self._real))
                if each
            },
            **recorded(self._changes),
        }

    def _started(self, units: Indices) -> Run[Result]:
        count = len(self._units)
        wanted = set(range(count) if units is None else map(int, numbers_in(units, count)))
        require(
            wanted and 0 <= min(wanted) <= max(wanted) < len(self._units),
            f"Choose among the units 0-{len(self._units) - 1}.",
        )
        require(
            len(wanted) == len(self._units) or not self._overrides.module,
            "A module as the canvas draws all its samples together.",
        )
        each = 12 * (1 + self.frames * FRAMES // 4) * self._model.space.channels
        kept = each * len(wanted) * self._variants * math.prod(self._size)
        hardware.require_memory(kept, hardware.CPU, "Ask for fewer units or a smaller --size.")
        shares = [
            (planner, [unit for unit, number in enumerate(planner.numbers) if number in wanted])
            for planner in self._planners
        ]

        def plans() -> Plans:
            for planner, some in shares:
                if some:
                    yield from planner.plans(some)

        total = sum(planner.schedule.steps * len(some) for planner, some in shares)
        return self._run(plans(), total * self._variants, self._assembled)

    def _assembled(self, found: Found, has_time: bool) -> Result:
        for planner in self._planners:
            units = {number: unit for unit, number in enumerate(planner.numbers)}
            numbered = ((slot // self._variants, outcome) for slot, outcome in found.items())
            own = [(units[number], outcome) for number, outcome in numbered if number in units]
            diagnostics = Diagnostics(planner)
            diagnostics.describe(own)
            if has_time and own:
                diagnostics.examine(own, self._real, trust=self.trust, transparent=self.transparent)
        row = self._variants if self._variants > 1 else self.interpolate
        columns = row if row and row <= LONGEST_ROW else None
        result = Result.of(found.values(), self._model.space, columns=columns)
        for name, stream in (("like", self._like), ("data", self._real)):
            if stream:
                result.problems += stream.problems
                result.settings |= {f"{name}_read": read} if (read := stream.settings()) else {}
        return result


def _penalties_of(objective: Objective, model: Model) -> dict[str, Any]:
    """Those in the objective, which no caption shows, each with its literal weight."""
    terms = [(term.units(model)[0], weight) for weight, term in objective.terms if not term.layers]
    return {"penalties": terms} if terms and objective.layers else {}


@documented("maximize")
@options_of(Maximizer)
def maximize(model: Model, objective: ObjectiveLike, **options: Any) -> Result:
    """Finds, for each unit of the objective, an input that excites it as much as it can.

    Returns:
        A `Result`. Ctrl-C raises `Interrupted`, which holds the result so far.

    Example:
        >>> net = viz.load("digits")
        >>> viz.maximize(net, [viz.Filter("relu2", 3), viz.Class(9)], steps=20).units
        ['relu2 filter 3', 'class 9']
    """
    return Maximizer(model, objective, **options)()
