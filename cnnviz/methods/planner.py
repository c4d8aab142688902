"""Plans the batches, the variants and the second tries for units that share their defaults."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from PIL.Image import Image as Picture
from torch import Tensor

from cnnviz.domains.image.space import Image
from cnnviz.domains.space import Space
from cnnviz.methods.constraints import PENALTIES
from cnnviz.methods.cropping import Crop
from cnnviz.methods.schedule import Schedule
from cnnviz.methods.starts import Start
from cnnviz.models.backward_rules import BackwardRules
from cnnviz.models.extractor import Extractor
from cnnviz.objectives.base import Activations, Objective
from cnnviz.objectives.gradients import gradient_of
from cnnviz.objectives.priors import Diversity, Flatness, profile
from cnnviz.optim.plan import Found, Plan
from cnnviz.optim.run import Plans
from cnnviz.optim.search import Search
from cnnviz.results.result import Outcome
from cnnviz.tensors.resampling import resized
from cnnviz.tensors.rng import SampleRNG

# A class's picture falls apart sooner than a texture does.
DIVERSITY, DIVERSITY_OF_OBJECTS = 0.6, 0.42
PATTERN = 3.0
# Handwritten digits are at about 0.06, and what a network asks for without constraints at 0.25.
ROUGHEST = 0.14

#: For each unit, its earlier variants' inputs, each with its profile by layer.
Earlier = Mapping[int, list[tuple[Tensor, dict[str, Tensor]]]]


@dataclass(frozen=True, kw_only=True, eq=False)
class UnitPlan(Plan):
    """Its `start` is the crop's window of `whole`."""

    crop: Crop
    whole: Tensor
    is_search: bool
    #: For a second try: its name, and the slots whose outcomes it may replace.
    fallback: str | None = None
    failed: Sequence[int] = ()
    #: For a second try: whether a rough picture is noise, and not a fine texture.
    expects_shapes: bool = False

    @property
    def size(self) -> Sequence[int]:
        return self.whole.shape[2:]

    def inputs(self, completed: Tensor) -> Tensor:
        whole = self.space.valid(self.whole).cpu()
        whole[:, :, *self.crop.window] = completed.cpu()
        return whole

    def frame(self, x: Tensor) -> Picture:
        full = self.space.finish(resized(x[None], self.crop.window_size)[0]).cpu()
        return self.space.renderer.draw_part(full, self.crop.field_in_window)

    def outcomes(self, x: Tensor, before: Tensor, history: Sequence[Tensor]) -> list[Outcome]:
        outcomes = super().outcomes(x, before, history)
        # A search may start at the best there is, and a ReLU hides a push from zero to below.
        if (self.is_search or self.sign < 0) and not all(each.alive for each in outcomes):
            leaf, rules = (
                self.start.clone().requires_grad_(),
                BackwardRules(straight_through=self.sign < 0),
            )
            scores = self.objective.score(Activations(self.extractor(leaf, rules), leaf))
            for each, gradient in zip(outcomes, gradient_of(scores, leaf).cpu(), strict=True):
                has_varied = self.is_search and each.history.min() < each.history.max()
                each.alive = bool(each.alive or has_varied or gradient.any())
        return [replace(each, crop=self.crop.field) for each in outcomes]

    def merged(self, found: Found, outcomes: Sequence[Outcome]) -> Found:
        if not self.fallback:
            return super().merged(found, outcomes)
        merged = dict(found)
        for slot, new in zip(self.slots, outcomes, strict=True):
            old = found[slot]
            if slot in self.failed and new.alive and self.sign * (new.score - old.score) > 0:
                is_noise = self.expects_shapes and _roughness(new.input[:, *new.crop]) > ROUGHEST
                if is_noise and old.alive and not _is_empty(old, self.space):
                    continue  # A picture with a lower score says more than noise does.
                changed = {k: v for k, v in new.settings.items() if old.settings.get(k) != v}
                details = {"fallback": self.fallback, "fallback_settings": changed}
                merged[slot] = replace(
                    new, details=details, settings=old.settings, is_noise=is_noise
                )
        return merged


@dataclass(frozen=True, kw_only=True, eq=False)
class Planner:
    #: As it was asked for. The crop's is the one that is raised.
    objective: Objective
    sign: int
    #: For each unit, its caption, the key of its random stream, and its number in the whole call.
    units: Sequence[str]
    streams: Sequence[str]
    numbers: Sequence[int]
    extractor: Extractor
    crop: Crop
    start: Start
    schedule: Schedule
    #: For units that it leaves unmoved: what the user asked for, with less and less of the preset.
    fallbacks: Mapping[str, Schedule] = field(default_factory=dict)
    capacity: int
    seed: int
    #: Pictures for each unit, and the layers in which each must be unlike those before it.
    variants: int
    compared: Sequence[str]
    options: Mapping[str, Any]
    #: See `Flatness`.
    shows_pattern: bool

    def plans(self, units: Sequence[int]) -> Plans:
        for part in torch.tensor(units).tensor_split(math.ceil(len(units) / self.capacity)):
            batch = part.tolist()
            earlier: Earlier = {unit: [] for unit in batch}
            for variant in range(self.variants):
                plan = self._plan(batch, earlier, self.schedule)
                found, slots = (
                    plan.merged({}, (yield plan)),
                    dict(zip(batch, plan.slots, strict=True)),
                )
                for name, schedule in self.fallbacks.items():
                    if failed := [u for u in batch if self._calls_for(name, found[slots[u]])]:
                        again = batch if self.objective.is_one_batch else failed
                        plan = replace(
                            self._plan(again, earlier, schedule),
                            fallback=name,
                            failed=[slots[unit] for unit in failed],
                            is_extra=True,
                            expects_shapes=self._expects_shapes,
                        )
                        found = plan.merged(found, (yield plan))
                for unit in batch if variant + 1 < self.variants else ():
                    earlier[unit].append(self._remembered(found[slots[unit]]))

    def _plan(self, batch: Sequence[int], earlier: Earlier, schedule: Schedule) -> UnitPlan:
        variant, device = len(earlier[batch[0]]), self.extractor.device
        suffix = f" ({variant + 1})" if variant else ""
        rng = SampleRNG(self.seed, [self.streams[unit] + suffix for unit in batch], device)
        whole = self.start.batch([self.numbers[unit] for unit in batch], rng)
        before, (first, *_) = [earlier[unit] for unit in batch], schedule.phases
        options = {**self.options}
        if isinstance(search := first.optimizer, Search):
            search = search.for_classes([self.objective.classes(unit) for unit in batch])
            if variant:
                inputs = _stacked([x for x, _ in some] for some in before)
                search = replace(search, earlier=inputs.to(device))
            whole = search.playable(whole)
            schedule = replace(schedule, phases=[replace(first, optimizer=search)])
        else:
            options |= vars(schedule.constraints)
            if variant and self.compared:
                targets = {
                    name: _stacked([profiles[name] for _, profiles in some] for some in before)
                    for name in self.compared
                }
                weight = DIVERSITY_OF_OBJECTS if self.options["shortcuts"] else DIVERSITY
                schedule = replace(
                    schedule, priors=[*schedule.priors, (weight, Diversity(targets))]
                )
        objective = self.crop.objective.select(batch, device)
        if self.shows_pattern:
            schedule = replace(schedule, priors=[*schedule.priors, (PATTERN, Flatness(objective))])
        return UnitPlan(
            extractor=self.extractor,
            start=whole[:, :, *self.crop.window],
            stages=schedule.stages(lambda _: objective),
            rng=rng,
            objective=objective.without_penalties(),
            sign=self.sign,
            units=[self.units[unit] + suffix for unit in batch],
            slots=[self.numbers[unit] * self.variants + variant for unit in batch],
            options=options,
            mask=self.crop.mask(self.start.mask, device),
            crop=self.crop,
            whole=whole,
            is_search=isinstance(search, Search),
        )

    @property
    def _expects_shapes(self) -> bool:
        """A whole picture, unless the user has asked for it unconstrained."""
        model, constraints = self.extractor.model, self.schedule.constraints
        is_whole = isinstance(model.space, Image) and self.objective.subject(model) == "whole"
        return is_whole and constraints != self.fallbacks["raw"].constraints

    def _calls_for(self, fallback: str, outcome: Outcome) -> bool:
        """Dead units get every try. A gentle one also goes to those that fell or came out empty."""
        is_traded = self.shows_pattern or self.schedule.examples is not None  # Score for looks.
        if fallback != "gentle" or not outcome.alive or is_traded:
            return not outcome.alive
        usual, gentle = self.schedule.constraints, self.fallbacks["gentle"].constraints
        has_preset_penalties = any(getattr(usual, k) != getattr(gentle, k) for k in PENALTIES)
        is_empty = _is_empty(outcome, self.schedule.space)
        has_fallen = self.sign * (outcome.score - outcome.score_before) < 0
        return bool(has_fallen or (has_preset_penalties and is_empty))

    def _remembered(self, outcome: Outcome) -> tuple[Tensor, dict[str, Tensor]]:
        x = outcome.input[:, *self.crop.window]
        with torch.no_grad():
            seen = self.extractor(x[None].to(self.extractor.device))
        return x, {name: profile(seen[name])[0] for name in self.compared}


def _stacked(rows: Iterable[list[Tensor]]) -> Tensor:
    return torch.stack([torch.stack(row) for row in rows])


def _is_empty(outcome: Outcome, space: Space) -> bool:
    return bool(outcome.input.max() - outcome.input.min() < space.faintest)


def _roughness(picture: Tensor) -> float:
    """The mean difference between neighbours."""
    return max(picture.diff(dim=dim).abs().mean().nan_to_num().item() for dim in (1, 2))
