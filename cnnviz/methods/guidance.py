"""What turns a scatter of a class's parts into one object that can be recognised."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import torch
from torch import Tensor

from cnnviz.errors import require_within
from cnnviz.models import trunk
from cnnviz.models.extractor import Extractor
from cnnviz.models.layers import Layer
from cnnviz.models.model import Model
from cnnviz.objectives.priors import Distributions, Prior, Statistics, sorted_values
from cnnviz.options import documented

# Later layers' statistics belong to the whole data set, and fight the class.
EARLY_SHARE, MOST_NORMS = 0.45, 10
UPPER_LIMITS = {"coarse": 0.9, "shortcuts": 1, "focus": 100, "fade": 1}


@documented("maximize")
@dataclass(frozen=True)
class Guidance:
    """A whole set of the options that draw one object, for `guidance=`. All start off.

    Example:
        >>> net = viz.load("digits")
        >>> centred = viz.Guidance(focus=1.0)
        >>> viz.maximize(net, viz.Class(3), guidance=centred, steps=20).settings["focus"]
        1.0
    """

    coarse: float = 0.0
    shortcuts: float = 0.0
    focus: float = 0.0
    statistics: float = 0.0
    fade: float = 0.0

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            require_within(name, value, UPPER_LIMITS.get(name, math.inf))


@dataclass(frozen=True)
class GuidanceLayers:
    """The layers that guidance reads, besides the objective's own."""

    #: The last map on the way to the objective.
    last_map: str = ""
    norms: Sequence[str] = ()
    #: Where pictures are compared with the user's, and with each other.
    features: Sequence[str] = ()
    compared: Sequence[str] = ()

    @classmethod
    def chosen(
        cls, model: Model, read: Sequence[Layer], guidance: Guidance, like: bool, diverse: bool
    ) -> GuidanceLayers:
        last = trunk.last_map(model, read)
        if not last:
            return cls()
        reach = None if last in trunk.maps(model) else read
        ends = (
            level[-1]
            for level in trunk.levels(model, targets=reach)
            if level[-1].order < last.order
        )
        stages = [layer.name for layer in (*ends, last) if layer.leads_to(last)]
        maps = trunk.maps(model, read)
        norms = list({each.order: each.name for each in maps if each.is_norm}.values())
        early = norms[: math.ceil(EARLY_SHARE * len(norms))]
        picks = torch.linspace(0, len(early) - 1, min(MOST_NORMS, len(early))).round().long()
        return cls(
            last.name if guidance.focus else "",
            [early[pick] for pick in picks.tolist()] if guidance.statistics and not like else (),
            stages if guidance.statistics and like else (),
            stages[-2:] if diverse else (),
        )

    @property
    def names(self) -> list[str]:
        return [*filter(None, [self.last_map]), *self.norms, *self.features, *self.compared]

    def priors(self, extractor: Extractor, weight: float, examples: Tensor | None) -> list[Prior]:
        if self.features and examples is not None:
            totals = dict.fromkeys(self.features, torch.zeros(()))
            with torch.no_grad():
                for seen in map(extractor, examples.split(1)):
                    totals = {k: v + sorted_values(seen[k])[0] for k, v in totals.items()}
            return [(weight, Distributions({k: v / len(examples) for k, v in totals.items()}))]
        stored = {name: extractor.stored[name] for name in self.norms if name in extractor.stored}
        return [(weight, Statistics(stored))] if stored else []
