"""Shows where in an input the evidence for a unit lies."""

import functools
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from matplotlib.figure import Figure
from PIL.Image import Image as Picture
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from cnnviz.analysis.evidence import METHODS, Question, Unsuited
from cnnviz.domains.changes import recorded
from cnnviz.domains.datasets.items import Item
from cnnviz.domains.datasets.sources import Normalized
from cnnviz.domains.datasets.streaming import Stream
from cnnviz.drawing.figures import Key, Row, sheet
from cnnviz.drawing.heat import scaled_to_one
from cnnviz.errors import Error, Interrupted, Notice, require, require_choice
from cnnviz.io.reading import names_of
from cnnviz.io.spool import Spool
from cnnviz.models import hardware, trunk
from cnnviz.models.extractor import Extractor
from cnnviz.models.layers import LOGITS, Layer
from cnnviz.models.model import Model, require_model
from cnnviz.objectives.base import Activations, Objective, as_objective, differentiating
from cnnviz.objectives.units import Class, Neuron, region_on
from cnnviz.optim.run import Progress, ProgressCallback
from cnnviz.results.base import BaseResult, Entry
from cnnviz.spaces import Space

DELETION_STEPS = 16
# Simplifying a network costs about as much as it saves on this many passes.
WORTH_SIMPLIFYING = 15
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
        """The unit's mean response, over its greatest, as places are blanked in this order.

        Lower is better: the map found what mattered. It is measured when first asked for.
        """
        return self._measure(self.map)


@dataclass(repr=False, kw_only=True)
class Attribution(BaseResult):
    space: Space
    #: By input, then by unit, then by method.
    evidence: list[Evidence]

    @property
    def maps(self) -> Tensor:
        return torch.stack([each.map for each in self.evidence])

    def _figure(self) -> Figure:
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
            rows.append(Row(cells, one.unit))
        left_out = len(self.evidence) // across - len(rows)
        title = "Where the evidence lies\nA lower deletion score is a truer map."
        if layers := self.settings.get("cam_layers"):
            title += f"\nGrad-CAM looks at {', '.join(layers)}."
        title += f"\n{left_out:,} more rows are not shown. A folder as output holds all." * bool(
            left_out
        )
        return sheet(title, rows, inches=2.04, key=Key("evidence, from the least to the most"))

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

    Args:
        model: From `load` or `Model`.
        image: An input, or a list, a folder or a dataset of them.
        target: Any objective, or classes by position or name. By default, each input's top
            class, or what sets its embedding apart from a blank input's.
        method: One or several of gradcam, saliency, smoothgrad, guided, integrated and occlusion.
            "all" is those that the model allows.
        cam_layer: Where Grad-CAM looks. By default, the last map on the way to the unit.
        region: For a segmenter, a mask that is white where the class's map counts.
        deletion: Measure each deletion score along the way, and not when it is first asked for.
        seed: For SmoothGrad's noise.
        device: Where to run. By default, the fastest there is.
        progress: Called with a `Progress` after each input.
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
        count = len(objective.units(model)) if objective else 1
        read = list(objective.layers) if objective else [LOGITS]
        area = None if objective else region_on(model.layer(LOGITS), model, region)
        is_local = area is not None or _is_local(model, objective, read)
        cam = []
        if "gradcam" in methods:
            with _dropping("gradcam", methods, is_all and cam_layer is None):
                cam = _cam_layers(model, read, cam_layer, is_local)
        several = isinstance(image, list | tuple) or getattr(image, "ndim", 0) > len(space.shape)
        is_data = isinstance(image, Normalized | DataLoader | Dataset)
        stream = Stream(image if is_data else list(image) if several else [image], space)
        total = (stream.total or 1) * count * sum(METHODS[name].passes for name in methods)
        names = read + [layer.name for layer in cam]
        # Only the simplified network has a gradient where the model's own code cuts it.
        is_cut = model.graph.cuts_gradient or any(model.graph.source_of(x).is_spent for x in cam)
        simplify = total > WORTH_SIMPLIFYING or is_cut
        extractor = Extractor(model, names, device, "fp32", simplify=simplify)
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
        try:
            for number, ((item,), x) in enumerate(stream.batches(1), 1):
                if number % TIDY_EVERY == 0:
                    hardware.release_memory()
                kept, x = spool.keep(x), x.to(device)
                settings |= stream.settings()
                for unit in range(count):
                    question = Question(extractor, x, objective, unit, cam, is_local, area, seed)
                    answers = _answers(question, item, kept, spool, methods, is_all and not found)
                    for each in answers if deletion else ():
                        _ = each.deletion
                    found += answers
                    done += sum(METHODS[name].passes for name in methods)
                    report(Progress(done, total, settings))
        except KeyboardInterrupt:
            if not found:
                raise
            settings["interrupted"] = True
            raise Interrupted(result) from None
    return result


def _verdict(evidence: Evidence) -> str:
    return "empty: it found nothing" if evidence.is_empty else f"deletion {evidence.deletion:.2f}"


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
    """After Petsiuk et al. (2018). A class's response is its probability; any other, its score."""
    x, objective = question.x, question.objective
    order = (
        importance.flatten().argsort(descending=True, stable=True).argsort().view(importance.shape)
    )
    cuts = torch.linspace(0, order.numel(), DELETION_STEPS + 1).view(-1, *[1] * (x.ndim - 1))
    inputs = torch.where((order < cuts).to(x.device), question.baseline_input, x)
    with hardware.working(x.device, 0, is_brief=True), torch.no_grad():
        if isinstance(objective, Class) and objective.head.has_probabilities:
            curve = torch.cat(
                [
                    objective.select([question.unit] * len(batch), x.device).response(
                        Activations(question.extractor(batch), batch)
                    )
                    for batch in inputs.split(question.batch_size)
                ]
            )
        else:
            curve = torch.cat([question(batch) for batch in inputs.split(question.batch_size)])
            curve = curve - curve[curve.isfinite()][-1]
        # A model that stretches its input's range has no answer for a blank.
        curve = curve.nan_to_num(0, 0, 0)
    return (torch.trapezoid(curve, dx=1 / DELETION_STEPS) / (curve.abs().max() or 1)).item()


def _bound_objective(
    target: Any, region: Any, model: Model, device: torch.device
) -> Objective | None:
    if target is None:
        return None
    is_objective = isinstance(target, Objective) or callable(target)
    objective = as_objective(target) if is_objective else Class(target)
    if region is not None:
        if not isinstance(objective, Class):
            raise Error("A region goes with a segmenter's classes, not with another unit.")
        objective = replace(objective, region=region, head=None)
    return objective.bind(model, device)


def _is_local(model: Model, objective: Objective | None, read: Sequence[str]) -> bool:
    """A neuron in a map, a class in a region, or one that is a place, as a move on a board is."""
    if isinstance(objective, Neuron) and math.prod(model.layer(objective.layer).size) > 1:
        return True
    if isinstance(objective, Class) and objective.region is not None:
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
