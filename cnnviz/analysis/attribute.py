"""Shows where in an input the evidence for a unit lies."""

import functools
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from PIL.Image import Image as Picture
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from cnnviz.analysis.evidence import METHODS, Question, Unsuited
from cnnviz.domains.changes import recorded
from cnnviz.domains.datasets.items import Item
from cnnviz.domains.datasets.sources import Normalized
from cnnviz.domains.datasets.streaming import Stream
from cnnviz.drawing.heat import scaled_to_one
from cnnviz.drawing.sheets import Group, Key, Sheet
from cnnviz.errors import Error, Notice, require, require_choice
from cnnviz.io.reading import names_of
from cnnviz.io.spool import Spool
from cnnviz.models import hardware, trunk
from cnnviz.models.extractor import Extractor
from cnnviz.models.layers import LOGITS, Layer
from cnnviz.models.model import Model, require_model
from cnnviz.objectives.base import Activations, Objective
from cnnviz.objectives.binding import for_examples
from cnnviz.objectives.composite import as_objective
from cnnviz.objectives.gradients import differentiating
from cnnviz.objectives.units import Class, region_on
from cnnviz.options import documented
from cnnviz.progress import Progress, ProgressCallback, keeping_work
from cnnviz.results.base import Analysis
from cnnviz.results.folder import Entry
from cnnviz.spaces import Space

DELETION_STEPS = 16
# Optimizing the graph costs about as much as it saves on this many passes.
WORTH_OPTIMIZING = 15
MOST_ROWS = 24
# Each small answer that is kept leaves a hole among the large blocks that glibc recycles.
TIDY_EVERY = 64
EMPTY = (
    "A Grad-CAM map is empty: no place in its layer counts for the unit. Try --method occlusion."
)


@dataclass(repr=False)
class Evidence:
    """One method's answer, for one input and one unit."""

    image: str
    unit: str
    method: str
    score: float
    _input: Callable[[], Tensor]
    _values: Callable[[], Tensor]
    _measure: Callable[[Tensor], float]
    #: What was done to the input to bring it to the model.
    prepared: Sequence[str] = ()

    @property
    def input(self) -> Tensor:
        """As the model saw it, after resizing and cropping."""
        return self._input()

    @property
    def values(self) -> Tensor:
        """(1 or channels, *size): the method's own numbers, for an input in 0..1."""
        return self._values()

    @property
    def map(self) -> Tensor:
        """(*size): the importance of each place."""
        return METHODS[self.method].by_place(self.values)

    @property
    def is_empty(self) -> bool:
        """Whether the method found no place that speaks for the unit."""
        return not (self.map > 0).any()

    @functools.cached_property
    def deletion(self) -> float:
        """The area under the unit's response as places are set to the baseline, in map order.

        Lower is better: the map found what mattered. It is measured when first asked for.
        """
        return self._measure(self.map)


@dataclass(repr=False, kw_only=True)
class Attribution(Analysis):
    """What `attribute` returns.

    Attributes:
        evidence: One for each input, unit and method, in that order. Each has the `input`, the
            unit's `score`, the method's own `values`, a `map` of (*size) and a `deletion` score.

    Example:
        >>> net, picture = viz.load("digits"), torch.rand(1, 28, 28)
        >>> (evidence,) = viz.attribute(net, picture, 7, method="integrated").evidence
        >>> evidence.unit, evidence.values.shape
        ('class 7', torch.Size([1, 28, 28]))
    """

    space: Space
    evidence: list[Evidence]

    @property
    def maps(self) -> Tensor:
        """(evidence, *size): the importance of each place."""
        return torch.stack([each.map for each in self.evidence])

    def sheet(self) -> Sheet:
        across, rows = len(self.settings["methods"]), []
        for first in range(0, min(len(self.evidence), MOST_ROWS * across), across):
            answers = self.evidence[first : first + across]
            one = answers[0]
            cells = [
                (self.space.renderer.draw(one.input), f"{one.image}\nscore {one.score:.3g}")
            ] + [
                (self._drawn(each), f"{METHODS[each.method].title}\n{_verdict(each)}")
                for each in answers
            ]
            rows.append(Group(cells, one.unit, len(cells), 224))
        left_out = len(self.evidence) // across - len(rows)
        title = "Where the evidence lies\nA lower deletion score is a truer map."
        if layers := self.settings.get("cam_layers"):
            title += f"\nGrad-CAM looks at {', '.join(layers)}."
        title += f"\n{left_out:,} more rows are not shown. A folder as output holds all." * bool(
            left_out
        )
        return Sheet(rows, title, [Key("evidence, from the least to the most")])

    def entries(self) -> Iterator[Entry]:
        for each in self.evidence:
            details = {"image": each.image, "method": each.method, "deletion": each.deletion}
            details |= {"empty": True} if each.is_empty else {}
            yield Entry(
                each.unit,
                self._drawn(each),
                each.score,
                each.values,
                details | recorded(each.prepared),
            )

    def _drawn(self, evidence: Evidence) -> Picture:
        positive = evidence.map.relu()
        heat = scaled_to_one(positive - positive.min(), METHODS[evidence.method].outliers)
        return self.space.renderer.overlay(evidence.input, heat)


@documented("attribute")
def attribute(
    model: Model,
    image: Any,
    target: Any = None,
    *,
    method: str | Sequence[str] = "gradcam",
    cam_layer: str | None = None,
    region: Any = None,
    deletion: bool = False,
    seed: int = 0,
    device: str | torch.device | None = None,
    progress: ProgressCallback | None = None,
) -> Attribution:
    """Shows where in an input the evidence for a unit lies, in float32.

    Returns:
        An `Attribution`. After Ctrl-C, `Interrupted` holds the evidence found so far.

    Example:
        >>> net, picture = viz.load("digits"), torch.rand(1, 28, 28)
        >>> viz.attribute(net, picture, method=["gradcam", "occlusion"]).maps.shape
        torch.Size([2, 28, 28])
    """
    model = require_model(model)
    space = model.space
    methods = list(dict.fromkeys([method] if isinstance(method, str) else method))
    require(methods, "Name a method.")
    is_all = "all" in methods
    methods = list(METHODS) if is_all else methods
    for name in methods:
        require_choice("method", name, METHODS)
    require(cam_layer is None or "gradcam" in methods, "cam_layer is for Grad-CAM alone.")
    device = hardware.pick_device(device, model.module)
    is_brief = all(METHODS[name].passes == 1 for name in methods)
    with hardware.working(device, seed, is_brief=is_brief):
        objective = _bound_objective(target, region, model, device)
        area = None if objective else region_on(model.layer(LOGITS), model, region)
        read = list(objective.layers) if objective else [LOGITS]
        # Each item of a list has its own layers for Grad-CAM.
        asked, cam = [], list[Layer]()
        for part in objective.separate() if objective else [None]:
            own, layers = list(part.layers) if part else read, []
            is_local = area is not None or _is_local(model, part, own)
            if "gradcam" in methods:
                with _dropping("gradcam", methods, is_all and cam_layer is None):
                    layers = _cam_layers(model, own, cam_layer, is_local)
            units = range(len(part.units(model)) if part else 1)
            asked += [(part, unit, layers, is_local) for unit in units]
            cam += [layer for layer in layers if layer not in cam]
        several = isinstance(image, list | tuple) or getattr(image, "ndim", 0) > len(space.shape)
        is_data = isinstance(image, Normalized | DataLoader | Dataset)
        stream = Stream(image if is_data else list(image) if several else [image], space)
        total = (stream.total or 1) * len(asked) * sum(METHODS[name].passes for name in methods)
        names = read + [layer.name for layer in cam]
        # Only the optimized graph has a gradient where the model's own code cuts it.
        is_cut = model.graph.cuts_gradient or any(model.graph.source_of(x).is_spent for x in cam)
        optimize = total > WORTH_OPTIMIZING or is_cut
        extractor = Extractor(model, names, device, "fp32", optimize=optimize)
        settings = {"method": "attribute", **extractor.settings(space.size), "methods": methods}
        settings |= {"seed": int(seed)} | ({"cam_layers": names[len(read) :]} if cam else {})
        settings |= names_of(region=region)

        found: list[Evidence] = []
        spool = Spool()
        report, done = progress or (lambda _: None), 0
        report(Progress(done, total, settings))
        result = Attribution(
            settings=settings, problems=stream.problems, space=space, evidence=found
        )
        with keeping_work(lambda _: result if found else None):
            for number, ((item,), x) in enumerate(stream.batches(1), 1):
                if number % TIDY_EVERY == 0:
                    hardware.release_memory()
                kept, x = spool.keep(x), x.to(device)
                result.settings |= stream.settings()
                for about in asked:
                    question = Question(extractor, x, *about, area, seed)
                    answers = _answers(question, item, kept, spool, methods, is_all and not found)
                    for each in answers if deletion else ():
                        _ = each.deletion
                    found += answers
                    result.settings["methods"] = methods
                    done += sum(METHODS[name].passes for name in methods)
                    report(Progress(done, total, settings))
    return result


def _verdict(evidence: Evidence) -> str:
    return "empty: it found nothing" if evidence.is_empty else f"deletion {evidence.deletion:.3g}"


@contextmanager
def _dropping(method: str, methods: list[str], may_drop: bool) -> Iterator[None]:
    """Takes a method that does not suit the model out of `methods`, if it may."""
    try:
        yield
    except Unsuited as error:
        if not may_drop:
            raise
        methods.remove(method)
        warnings.warn(f"{error.cause} So {method} is left out.", Notice, stacklevel=4)


def _answers(
    question: Question,
    item: Item,
    kept: Callable[[], Tensor],
    spool: Spool,
    methods: list[str],
    may_drop: bool,
) -> list[Evidence]:
    found = {}
    for method in list(methods):
        with _dropping(method, methods, may_drop), differentiating():
            values = METHODS[method].explain(question).detach().float().cpu()
            found[method] = spool.keep(values)
            if method == "gradcam" and not values.any():
                warnings.warn(EMPTY, Notice, stacklevel=3)
        require(
            method not in found or values.isfinite().all(),
            f"The evidence for {item.name} overflowed or is NaN.",
        )
    assert question.objective is not None
    model = question.extractor.model
    unit, score = question.objective.units(model)[question.unit], question.score
    bare = replace(question, x=torch.empty(0))

    def shown() -> Tensor:
        return model.space.finish(kept()[0])

    def measure(importance: Tensor) -> float:
        return _deletion(replace(bare, x=kept().to(bare.extractor.device)), importance)

    return [
        Evidence(item.name, unit, method, score, shown, values, measure, item.changes)
        for method, values in found.items()
    ]


def _deletion(question: Question, importance: Tensor) -> float:
    """Petsiuk et al. (2018), of a class's probability. Other units give their gain in score."""
    x, objective = question.x, question.objective
    order = (
        importance.flatten().argsort(descending=True, stable=True).argsort().view(importance.shape)
    )
    cuts = torch.linspace(0, order.numel(), DELETION_STEPS + 1).view(-1, *[1] * (x.ndim - 1))
    inputs = torch.where((order < cuts).to(x.device), question.baseline_input, x)
    assert objective is not None
    with hardware.working(x.device, 0, is_brief=True), torch.no_grad():
        scores, probabilities = [], []
        for batch in inputs.split(question.batch_size):
            own = objective.select([question.unit] * len(batch), x.device)
            seen = Activations(question.extractor(batch), batch)
            scores.append(own.score(seen))
            if (found := own.probability(seen)) is not None:
                probabilities.append(found)
        curve = torch.cat(probabilities or scores)
        if not probabilities:
            curve = curve - curve[curve.isfinite()][-1:].sum()
        # A model that stretches its input's range has no answer for the baseline.
        curve = curve.nan_to_num(0, 0, 0)
    return torch.trapezoid(curve, dx=1 / DELETION_STEPS).item()


def _bound_objective(
    target: Any, region: Any, model: Model, device: torch.device
) -> Objective | None:
    if target is None:
        return None
    first = target[0] if isinstance(target, list | tuple) and target else target
    is_objective = isinstance(first, Objective) or callable(first)
    objective = as_objective(target) if is_objective else Class(target)
    if region is not None:
        if not isinstance(objective, Class):
            raise Error("A region goes with a segmenter's classes, not with another unit.")
        objective = replace(objective, region=region, head=None)
    return for_examples(objective, model, device)


def _is_local(model: Model, objective: Objective | None, read: Sequence[str]) -> bool:
    """A neuron in a map, a class in a region, or one that is a place, as a move on a board is."""
    if objective and objective.is_local(model):
        return True
    last = trunk.maps(model)[-1:] if LOGITS in read else []
    return any(
        each.channels == 1 and math.prod(each.size) == model.layer(LOGITS).channels for each in last
    )


def _cam_layers(model: Model, read: Sequence[str], name: str | None, is_local: bool) -> list[Layer]:
    targets = [model.layer(each) for each in read]
    if name is None:
        layers = trunk.cam_layers(model, targets, is_local)
    else:
        layers = (layer,) = [model.layer(name)]
        require(
            layer.strides and any(map(layer.leads_to, targets)),
            f"{name} is no feature map on the way to the unit.",
        )
        require(
            any(model.graph.grid_reaches(layer, each) for each in targets),
            f"After {name} the model reads only its class token, so the patches there count for "
            "nothing. Name a layer before the last attention.",
        )
    if any(layer.is_warped for layer in layers):
        raise Unsuited(
            "The model warps its input by amounts that it computes, so its maps do not lie over "
            "the input."
        )
    return layers
