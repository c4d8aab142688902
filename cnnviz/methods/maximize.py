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
from cnnviz.domains.discrete import Discrete
from cnnviz.domains.image.space import Image
from cnnviz.domains.space import Subject
from cnnviz.errors import require, require_count, shape_text
from cnnviz.methods import presets
from cnnviz.methods.constraints import PENALTIES, Constraints
from cnnviz.methods.cropping import Crop, plan_crop
from cnnviz.methods.diagnostics import Diagnostics
from cnnviz.methods.guidance import Guidance, GuidanceLayers
from cnnviz.methods.method import Method
from cnnviz.methods.planner import Planner
from cnnviz.methods.schedule import Phase, Schedule, steps_for
from cnnviz.methods.starts import Start, require_feather, sources_in
from cnnviz.models import hardware
from cnnviz.models.backward_rules import TRUE_GRADIENT, BackwardRules
from cnnviz.models.extractor import Extractor
from cnnviz.models.model import Model
from cnnviz.models.ops import SIGMOIDS
from cnnviz.objectives.base import Objective, ObjectiveLike
from cnnviz.objectives.binding import tried
from cnnviz.objectives.blend import Blend, OneUnit
from cnnviz.objectives.composite import Stack, as_objective
from cnnviz.objectives.units import Indices, numbers_in
from cnnviz.optim.plan import Found
from cnnviz.optim.run import FRAMES, Plans, Run
from cnnviz.optim.search import Search
from cnnviz.options import documented, options_of
from cnnviz.results.result import Result
from cnnviz.tensors.sizing import resolve_size, scaled

MOST_EXAMPLES, MOST_VARIANTS, LONGEST_ROW = 48, 100, 10
TRIAL_STEPS = 6
LIKE_WEIGHT = 1.0
# Nothing else then keeps a picture from turning gaudy.
CONTRAST_WITHOUT_STATISTICS = 0.95
WAKING_LEAK, SEARCH_SOFTNESS = 0.25, 0.4
# With no identity path from end to end, the gradient is far noisier.
SIDE_BY_SIDE_SOFTNESS = 1.5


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
            grey = self._named.get("grey", False)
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
            not (sources or self._variants > 1 or self.batch_size or self._named.get("coarse")),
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
        model, size, module = self._model, self._size, self._overrides.module
        raised = objective.minimized() if self.minimize else objective
        guidance = self._guidance(objective)
        layers = [model.layer(name) for name in objective.layers]
        guides = GuidanceLayers.chosen(
            model, layers, guidance, bool(self._like), self._variants > 1
        )
        extractor = Extractor(
            model, [*objective.layers, *guides.names], self._device, self.precision
        )
        extractor.require_room(size)
        may_cut = objective.takes_any_size and not self._has_functions
        crop = (
            Crop.whole(raised, size)
            if module
            else plan_crop(raised, extractor, size, may_cut=may_cut)
        )
        if not extractor.backend.knows_graph:
            guidance = replace(guidance, shortcuts=0.0, focus=0.0)
        if "coarse" not in self._named and not extractor.ops.isdisjoint(SIGMOIDS):
            guidance = replace(guidance, coarse=min(guidance.coarse, presets.COARSE_WITH_GATES))
        is_object = objective.subject(model) == "whole" and self.accentuate is None
        by_quality = presets.steps_by_quality(
            model,
            layers,
            is_object=is_object,
            is_multi_scale=bool(guidance.coarse) and not presets.has_attention(extractor),
        )
        steps = steps_for(self.quality, self.steps, by_quality)
        bare = Schedule(
            model.space, self._device, crop.window_size, steps, (), Constraints(), self._overrides
        )
        if isinstance(model.space, Discrete):
            schedule, fallbacks, chosen = self._searches(model.space, bare)
        else:
            schedule, fallbacks = self._schedules(
                objective, bare, crop, extractor, guidance, guides
            )
            chosen = vars(guidance) | ({} if schedule.priors else {"statistics": 0.0})
        # A module may draw several samples of one unit.
        names = list(zip(objective.units(model), objective.streams(model), strict=True))
        names += [(f"{names[0][0]} ({n + 1})", f"{names[0][1]} {n}") for n in numbers[len(names) :]]
        whole_batch = len(numbers) if module or objective.is_one_batch else 0
        is_first = bool(layers) and all(layer.depth == 1 for layer in layers)
        is_texture = isinstance(model.space, Image) and objective.subject(model) == "texture"
        is_asked_bare = self.minimize or self._named.get("raw") or not self.surrogate
        shows_pattern = is_first and is_texture and objective.takes_any_size and not is_asked_bare
        chosen |= {"first_layer_pattern": True} if shows_pattern else {}
        return Planner(
            shows_pattern=shows_pattern,
            objective=objective,
            sign=-1 if self.minimize else 1,
            units=[unit for unit, _ in names],
            streams=[stream for _, stream in names],
            numbers=numbers,
            extractor=extractor,
            crop=crop,
            start=self._start,
            schedule=schedule,
            fallbacks={} if module else fallbacks,
            capacity=self.batch_size or whole_batch or extractor.capacity(crop.window_size),
            seed=self.seed,
            variants=self._variants,
            compared=guides.compared,
            options=self._asked_for() | _penalties_of(objective, model) | chosen,
        )

    @property
    def _has_functions(self) -> bool:
        return bool(self._named.get("regularizers") or self._named.get("transforms"))

    def _may_shrink(self, objective: Objective) -> bool:
        """A user's code, or a literal weight, may count on the size and on the edges."""
        return objective.takes_any_size and not (objective.has_penalties or self._has_functions)

    def _preset(
        self, objective: Objective, size: Sequence[int], subject: Subject
    ) -> dict[str, Any]:
        layers = [self._model.layer(name) for name in objective.layers]
        return presets.preset_for(self._model, layers, size, subject, self.accentuate is not None)

    def _guidance(self, objective: Objective) -> Guidance:
        preset = self._preset(objective, self._size, objective.subject(self._model))
        preset |= {} if self._may_shrink(objective) else {"coarse": 0.0, "focus": 0.0}
        guidance = self._chosen(Guidance, preset)
        is_like = self._like and "statistics" not in self._named
        return replace(guidance, statistics=LIKE_WEIGHT) if is_like else guidance

    def _schedules(
        self,
        objective: Objective,
        bare: Schedule,
        crop: Crop,
        extractor: Extractor,
        guidance: Guidance,
        guides: GuidanceLayers,
    ) -> tuple[Schedule, dict[str, Schedule]]:
        """The usual one, and those for a second and a third try."""

        def preset(subject: Subject, *, has_penalties: bool) -> dict[str, Any]:
            whole = self._preset(objective, crop.field_size, subject)
            return {k: v for k, v in whole.items() if has_penalties or k not in PENALTIES}

        def fallback(constraints: Constraints) -> Schedule:
            *early, last = presets.phases_for(constraints.canvas)
            phases = [*(replace(phase, leak=WAKING_LEAK) for phase in early), last]
            return replace(bare, constraints=constraints, phases=phases)

        subject = objective.subject(self._model)
        is_object = subject == "whole" and guidance != Guidance()
        bare = replace(
            bare, rules=BackwardRules(straight_through=self.minimize), examples=self._examples
        )
        priors = guides.priors(extractor, guidance.statistics, self._examples)
        # Where the user has weighed penalties of their own, the preset's would empty the picture.
        usual = preset(subject, has_penalties=not objective.has_penalties)
        if is_object and not priors and "contrast" in usual:
            usual["contrast"] = min(usual["contrast"], CONTRAST_WITHOUT_STATISTICS)
        constraints = self._chosen(Constraints, usual)
        canvas = usual.get("canvas", "pixel") if bare.overrides.module else constraints.canvas
        softness = SIDE_BY_SIDE_SOFTNESS if is_object and extractor.is_side_by_side else 1
        phases = presets.phases_for(canvas, guidance.coarse, softness=softness, is_object=is_object)
        if bare.overrides.module:  # It gets no second try, so units that are off are woken now.
            phases.insert(0, replace(phases[0], share=0.15, softness=0, leak=WAKING_LEAK))
        is_soft = any(phase.softness for phase in phases)
        rules = replace(
            presets.rules_for(extractor, is_object=is_object) if is_soft else TRUE_GRADIENT,
            shortcuts=guidance.shortcuts,
            focus=guidance.focus,
            last_map=guides.last_map,
            straight_through=self.minimize,
        )
        smallest = scaled(bare.size, 1 - guidance.coarse)
        enlarges = not (self._may_shrink(objective) and extractor.takes(smallest))
        schedule = replace(
            bare,
            phases=phases,
            constraints=constraints,
            rules=rules,
            priors=priors,
            enlarges=enlarges,
        )
        presets_left = {"gentle": preset("texture", has_penalties=False), "raw": {}}
        return schedule, {
            name: fallback(self._chosen(Constraints, left)) for name, left in presets_left.items()
        }

    def _searches(
        self, space: Discrete, bare: Schedule
    ) -> tuple[Schedule, dict[str, Schedule], dict[str, Any]]:
        """As `_schedules`, with what there is to record of them."""
        off = vars(Constraints()) | vars(Guidance()) | {"lr": None, "optimizer": None}
        given = self._named | {"lr": self.lr, "optimizer": self.optimizer}
        unfit = ", ".join(k for k, value in given.items() if value and value != off.get(k, value))
        require(not unfit, f"A {space.noun} is changed piece by piece, so {unfit} cannot apply.")
        search = Search(space, prunes=not self._named.get("raw"))
        usual, gentle = (
            replace(bare, phases=[Phase(1, search, softness=SEARCH_SOFTNESS, leak=leak)])
            for leak in (0, WAKING_LEAK)
        )
        return usual, {"gentle": gentle}, {"keeps": space.keeps if search.prunes else None}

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
