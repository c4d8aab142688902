"""How `maximize` climbs unless it is told otherwise."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from cnnviz.domains.discrete import Discrete
from cnnviz.domains.space import Subject
from cnnviz.errors import require
from cnnviz.methods.constraints import Constraints
from cnnviz.methods.cropping import Crop
from cnnviz.methods.guidance import NAMES, Guidance, Taps
from cnnviz.methods.phases import PHASES, WHOLE_PHASES, Phase
from cnnviz.methods.recipes import PENALTIES, Recipe
from cnnviz.models import trunk
from cnnviz.models.backward_rules import BackwardRules
from cnnviz.models.extractor import Extractor
from cnnviz.models.layers import Layer
from cnnviz.models.model import Model
from cnnviz.objectives.base import Objective
from cnnviz.objectives.blend import Blend
from cnnviz.objectives.units import Direction, Filter, Neuron
from cnnviz.optim.search import Search
from cnnviz.tensors.sizing import scaled

STEPS = {"draft": 24, "standard": 120, "best": 400}
# Most of a whole object's steps are taken at a fraction of the size.
WHOLE_STEPS = {"draft": 50, "standard": 180, "best": 600}
# Steps on a small input cost next to nothing, and each of its views is noisier.
SMALL_INPUT, SMALL_INPUT_STEPS = 64 * 64, {"draft": 60, "standard": 300, "best": 900}
# An early layer's steps are cheap too, and its many small motifs take longer to fit together.
SMALL_FIELD, SMALL_FIELD_STEPS = 100, {"draft": 24, "standard": 144, "best": 500}
# The photo has its own composition, colours and statistics, and should stay in sight.
ACCENTUATING = {"contrast": 0.5, "focus": 0.0, "statistics": 0.0, "tint": 0.0, "tv": 0.0}
LIKE_WEIGHT = 1.0
# With no identity path from end to end, the gradient is far noisier.
SIDE_BY_SIDE_SOFTNESS = 1.5
FOCUS_WITHOUT_POOLING = 0.8


@dataclass(frozen=True)
class Request:
    """What is asked of `maximize`, and the defaults that suit it, under the user's `options`."""

    model: Model
    objective: Objective
    size: Sequence[int]
    options: Mapping[str, Any]
    minimizes: bool = False
    accentuates: bool = False
    has_examples: bool = False

    @property
    def layers(self) -> list[Layer]:
        return [self.model.layer(name) for name in self.objective.layers]

    @functools.cached_property
    def guidance(self) -> Guidance:
        defaults = self._defaults(self.size, self._subject)
        if not self._is_ours:
            # The user's own code may count on the size, and on what lies at the edges.
            defaults |= {"coarse": 0.0, "focus": 0.0}
        options = {"statistics": LIKE_WEIGHT} if self.has_examples else {}
        given = {name: value for name, value in self.options.items() if value is not None}
        return Guidance.chosen(defaults, options | given)

    def default_steps(self) -> Mapping[str, int]:
        if isinstance(self.model.space, Discrete):
            return self.model.space.steps
        if math.prod(self.model.space.size) <= SMALL_INPUT:
            return SMALL_INPUT_STEPS
        if self._subject == "whole" and not self.accentuates:
            return WHOLE_STEPS if self.guidance.coarse else STEPS
        return SMALL_FIELD_STEPS if self._widest_field <= SMALL_FIELD else STEPS

    def recipe(
        self, network: Extractor, crop: Crop, taps: Taps, steps: int, examples: Tensor | None
    ) -> Recipe:
        if isinstance(space := self.model.space, Discrete):
            given = [name for name, value in self.options.items() if value and name != "raw"]
            require(
                not given,
                f"A {space.noun} is changed piece by piece, so {', '.join(given)} cannot apply.",
            )
            search, none = Search(space, prunes=not self.options.get("raw")), Constraints()
            return Recipe(steps, none, Guidance(), (), {"gentle": none}, self.size, search=search)
        options = {name: value for name, value in self.options.items() if name not in NAMES}

        def constraints(subject: Subject, *, penalties: bool) -> Constraints:
            defaults = self._defaults(crop.field_size, subject)
            defaults["falloff"] = defaults.get("falloff", 1.0) * self._reach
            dropped = NAMES if penalties else (*NAMES, *PENALTIES)
            return Constraints.chosen(
                {k: v for k, v in defaults.items() if k not in dropped}, options
            )

        # Where the user has weighed penalties of their own, ours on top would blank the picture.
        rules = constraints(self._subject, penalties=not self._has_penalties)
        fallbacks = {
            "gentle": constraints("texture", penalties=False),
            "raw": Constraints.chosen({}, options),
        }
        guidance, size = self.guidance, crop.window_size
        if not network.simplified:  # Only a simplified network can be steered between its layers.
            guidance = replace(guidance, shortcuts=0.0, focus=0.0)
        can_shrink = guidance.coarse and self._is_ours
        takes_any_size = can_shrink and network.takes(scaled(size, 1 - guidance.coarse))
        phases: Sequence[Phase] = PHASES[rules.canvas]
        if rules.canvas != "pixel" and self._subject == "whole" and self.guidance != Guidance():
            softer = SIDE_BY_SIDE_SOFTNESS if network.concatenates else 1
            phases = [replace(each, softness=each.softness * softer) for each in WHOLE_PHASES]
        examples = None if examples is None else examples.to(network.device)
        return Recipe(
            steps,
            rules,
            guidance,
            phases,
            fallbacks,
            size,
            bool(takes_any_size),
            BackwardRules(focus_layer=taps.last_map, straight_through=self.minimizes),
            taps.priors(network, guidance.statistics, examples),
            examples,
        )

    def _defaults(self, size: Sequence[int], subject: Subject) -> dict[str, Any]:
        defaults = self.model.space.preset(size, subject)
        if defaults.get("focus") and not trunk.pools_globally(self.model):
            defaults["focus"] = FOCUS_WITHOUT_POOLING
        if defaults.get("flip"):
            # To a model of arrows or road signs, a mirror image is another class.
            defaults["flip"] = self.model.ignores_mirroring
        return defaults | ACCENTUATING if self.accentuates else defaults

    @property
    def _readers(self) -> list[Objective]:
        terms = [term for _, term in self.objective.terms if term.layers]
        ends = [end for t in terms if isinstance(t, Blend) for end in (t.first, t.second)]
        return [term for term in terms if not isinstance(term, Blend)] + ends

    @property
    def _has_penalties(self) -> bool:
        return not all(term.layers for _, term in self.objective.terms)

    @property
    def _is_ours(self) -> bool:
        """Whether no code of the user's sees the input or its activations."""
        has_code = self.options.get("regularizers") or self.options.get("transforms")
        ours = all(type(term).__module__ == Filter.__module__ for term in self._readers)
        return ours and not (self._has_penalties or has_code)

    @functools.cached_property
    def _subject(self) -> Subject:
        layers, readers = self.layers, self._readers
        if layers and all(math.prod(layer.size) == 1 for layer in layers):
            return "whole"
        centred = all(
            isinstance(t, Filter | Direction) and getattr(t, "at", None) is None for t in readers
        )
        if layers and centred and all(trunk.is_late(self.model, layer) for layer in layers):
            return "whole"
        return "part" if readers and all(isinstance(t, Neuron) for t in readers) else "texture"

    @property
    def _reach(self) -> float:
        """From 0.4 to 1. Slow waves mean little to a layer that sees only a few pixels."""
        return round(min(1.0, max(0.4, math.log(self._widest_field, 50))), 2)

    @property
    def _widest_field(self) -> float:
        fields = (layer.receptive_field for layer in self.layers)
        return max((math.inf if isinstance(f, str) else max(f) for f in fields), default=math.inf)
