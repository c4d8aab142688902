"""Fits the presets to one objective on one model, under what the user has named."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from cnnviz.domains.discrete import Discrete
from cnnviz.domains.image.space import Image
from cnnviz.domains.space import Subject
from cnnviz.errors import require
from cnnviz.methods import presets
from cnnviz.methods.constraints import PENALTIES, Constraints
from cnnviz.methods.cropping import Crop, plan_crop
from cnnviz.methods.guidance import Guidance, GuidanceLayers
from cnnviz.methods.overrides import Overrides
from cnnviz.methods.schedule import Phase, Schedule, steps_for
from cnnviz.models.backward_rules import TRUE_GRADIENT, BackwardRules
from cnnviz.models.extractor import Extractor
from cnnviz.models.layers import Layer
from cnnviz.models.model import Model
from cnnviz.models.ops import SIGMOIDS
from cnnviz.objectives.base import Objective
from cnnviz.optim.search import Search
from cnnviz.tensors.sizing import scaled

LIKE_WEIGHT = 1.0
# Nothing else then keeps a picture from turning gaudy.
CONTRAST_WITHOUT_STATISTICS = 1.05
WAKING_LEAK, SEARCH_SOFTNESS = 0.25, 0.4


@dataclass(frozen=True, kw_only=True, eq=False)
class UnitDefaults:
    """Each property is one choice, made when it is first needed."""

    model: Model
    objective: Objective
    size: Sequence[int]
    overrides: Overrides
    quality: str
    steps: int | None
    minimizes: bool
    accentuates: bool
    is_diverse: bool
    #: The real pictures that the result should be like.
    examples: Tensor | None
    device: torch.device
    precision: str

    @cached_property
    def guides(self) -> GuidanceLayers:
        has_examples = self.examples is not None
        return GuidanceLayers.chosen(
            self.model, self._layers, self._wanted_guidance, has_examples, self.is_diverse
        )

    @cached_property
    def extractor(self) -> Extractor:
        names = [*self.objective.layers, *self.guides.names]
        # An objective of the user's own may hang on small differences.
        may_round = self.overrides.allows_rounding and self.objective.takes_any_size
        extractor = Extractor(self.model, names, self.device, self.precision, may_round=may_round)
        extractor.require_room(self.size)
        return extractor

    @cached_property
    def crop(self) -> Crop:
        raised = self.objective.minimized() if self.minimizes else self.objective
        if self.overrides.module:
            return Crop.whole(raised, self.size)
        return plan_crop(raised, self.extractor, self.size, may_cut=self._takes_any_size)

    @cached_property
    def guidance(self) -> Guidance:
        """As much of what was wanted as the network allows."""
        guidance = self._wanted_guidance
        if not self.extractor.backend.knows_graph:
            guidance = replace(guidance, shortcuts=0.0, focus=0.0)
        if "coarse" not in self.overrides.named and not self.extractor.ops.isdisjoint(SIGMOIDS):
            guidance = replace(guidance, coarse=min(guidance.coarse, presets.COARSE_WITH_GATES))
        return guidance

    @cached_property
    def schedule(self) -> Schedule:
        if isinstance(self.model.space, Discrete):
            return self._search(self.model.space, leak=0)
        extractor, guidance, module = self.extractor, self.guidance, self.overrides.module
        is_object = self._subject == "whole" and guidance != Guidance()
        priors = self.guides.priors(extractor, guidance.statistics, self.examples)
        # Where the user has weighed penalties of their own, the preset's would empty the picture.
        preset = self._preset(self._subject, has_penalties=not self.objective.has_penalties)
        if is_object and not priors and "contrast" in preset:
            preset["contrast"] = min(preset["contrast"], CONTRAST_WITHOUT_STATISTICS)
        constraints = self.overrides.chosen(Constraints, preset)
        canvas = preset.get("canvas", "pixel") if module else constraints.canvas
        softness = presets.object_softness(extractor) if is_object else 1
        phases = presets.phases_for(canvas, guidance.coarse, softness=softness, is_object=is_object)
        if module:  # It gets no second try, so units that are off are woken now.
            phases.insert(0, replace(phases[0], share=0.15, softness=0, leak=WAKING_LEAK))
        is_soft = any(phase.softness for phase in phases)
        rules = replace(
            presets.rules_for(extractor, is_object=is_object) if is_soft else TRUE_GRADIENT,
            shortcuts=guidance.shortcuts,
            focus=guidance.focus,
            last_map=self.guides.last_map,
            straight_through=self.minimizes,
        )
        smallest = scaled(self.crop.window_size, 1 - guidance.coarse)
        enlarges = not (self._may_shrink and extractor.takes(smallest))
        schedule = self._schedule(phases, constraints)
        return replace(schedule, rules=rules, priors=priors, fade=guidance.fade, enlarges=enlarges)

    @cached_property
    def fallbacks(self) -> dict[str, Schedule]:
        """For further tries, with less and less of the preset."""
        if isinstance(self.model.space, Discrete):
            return {"gentle": self._search(self.model.space, leak=WAKING_LEAK)}
        if self.overrides.module:
            return {}

        def fallback(preset: Mapping[str, Any]) -> Schedule:
            constraints = self.overrides.chosen(Constraints, preset)
            *early, last = presets.phases_for(constraints.canvas)
            phases = [*(replace(phase, leak=WAKING_LEAK) for phase in early), last]
            rules = BackwardRules(straight_through=self.minimizes)
            return replace(self._schedule(phases, constraints), rules=rules)

        # Penalties that adapt leave no picture empty, so a unit that stayed off only needs waking.
        usual = self.schedule.constraints
        return ({"woken": fallback(vars(usual))} if usual.density else {}) | {
            "gentle": fallback(self._preset("texture", has_penalties=False)),
            "raw": fallback({}),
        }

    @property
    def shows_pattern(self) -> bool:
        """Whether it is a first layer's filter, which `Flatness` explains."""
        is_first = {layer.depth for layer in self._layers} == {1}
        is_texture = isinstance(self.model.space, Image) and self._subject == "texture"
        is_bare = self.minimizes or self.overrides.is_raw or not self.overrides.surrogate
        return is_first and is_texture and self.objective.takes_any_size and not is_bare

    def settings(self) -> dict[str, Any]:
        """What was chosen, besides each plan's own constraints."""
        if isinstance(space := self.model.space, Discrete):
            return {"keeps": None if self.overrides.is_raw else space.keeps}
        found = vars(self.guidance) | ({} if self.schedule.priors else {"statistics": 0.0})
        return found | ({"first_layer_pattern": True} if self.shows_pattern else {})

    @property
    def _layers(self) -> list[Layer]:
        return [self.model.layer(name) for name in self.objective.layers]

    @cached_property
    def _subject(self) -> Subject:
        return self.objective.subject(self.model)

    @property
    def _takes_any_size(self) -> bool:
        functions = map(self.overrides.named.get, ("regularizers", "transforms"))
        return self.objective.takes_any_size and not any(functions)

    @property
    def _may_shrink(self) -> bool:
        """A penalty's literal weight holds for one size only."""
        return self._takes_any_size and not self.objective.has_penalties

    @cached_property
    def _wanted_guidance(self) -> Guidance:
        preset = presets.preset_for(
            self.model, self._layers, self.size, self._subject, self.accentuates
        )
        preset |= {} if self._may_shrink else {"coarse": 0.0, "focus": 0.0, "fade": 0.0}
        guidance = self.overrides.chosen(Guidance, preset)
        require(
            not (guidance.fade and self.overrides.module),
            "A module as the canvas makes the input itself, without fade.",
        )
        is_like = self.examples is not None and "statistics" not in self.overrides.named
        return replace(guidance, statistics=LIKE_WEIGHT) if is_like else guidance

    def _preset(self, subject: Subject, *, has_penalties: bool) -> dict[str, Any]:
        size = self.crop.field_size
        preset = presets.preset_for(self.model, self._layers, size, subject, self.accentuates)
        return {k: v for k, v in preset.items() if has_penalties or k not in PENALTIES}

    def _schedule(self, phases: Sequence[Phase], constraints: Constraints) -> Schedule:
        by_quality = presets.steps_by_quality(
            self.model,
            self._layers,
            is_object=self._subject == "whole" and not self.accentuates,
            # A transformer is shown each coarse stage enlarged, so none of its steps is cheap.
            is_multi_scale=bool(self.guidance.coarse) and not presets.has_attention(self.extractor),
        )
        steps, size = steps_for(self.quality, self.steps, by_quality), self.crop.window_size
        space, examples = self.model.space, self.examples
        return Schedule(
            space, self.device, size, steps, phases, constraints, self.overrides, examples=examples
        )

    def _search(self, space: Discrete, leak: float) -> Schedule:
        off = vars(Constraints()) | vars(Guidance()) | {"lr": None, "optimizer": None}
        given = {
            **self.overrides.named,
            "lr": self.overrides.lr,
            "optimizer": self.overrides.optimizer,
        }
        unfit = ", ".join(k for k, value in given.items() if value and value != off.get(k, value))
        require(not unfit, f"A {space.noun} is changed piece by piece, so {unfit} cannot apply.")
        search = Search(space, prunes=not self.overrides.is_raw)
        return self._schedule(
            [Phase(1, search, softness=SEARCH_SOFTNESS, leak=leak)], Constraints()
        )
