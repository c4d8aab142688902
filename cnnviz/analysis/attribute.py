"""Shows where in an input the evidence for a unit lies."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from matplotlib.figure import Figure
from PIL.Image import Image as Picture
from torch import Tensor

from cnnviz.analysis.evidence import METHODS, Question
from cnnviz.analysis.finding import Entry, Finding
from cnnviz.ascent.job import Progress, ProgressCallback
from cnnviz.ascent.objectives import Activations, Objective, as_objective, differentiating
from cnnviz.ascent.units import Class, Neuron, region_on
from cnnviz.errors import Error, Interrupted, require, require_choice
from cnnviz.media.figures import Key, Row, sheet
from cnnviz.media.heat import scaled_to_one
from cnnviz.media.reading import names_of
from cnnviz.network import hardware, trunk
from cnnviz.network.layers import LOGITS, Layer
from cnnviz.network.model import Model, require_model
from cnnviz.network.prepared import Network
from cnnviz.spaces import Space
from cnnviz.spaces.framing import recorded
from cnnviz.spaces.items import Item
from cnnviz.spaces.streaming import Stream

DELETION_STEPS = 16
# Simplifying a network costs about as much as it saves on this many passes.
WORTH_SIMPLIFYING = 15
MOST_ROWS = 24


@dataclass(repr=False)
class Evidence:
    """One method's answer, for one input and one unit."""

    image: str
    unit: str
    method: str
    #: As the model saw it, after resizing and cropping.
    input: Tensor
    score: float
    #: (1 or channels, *size): the method's own numbers, for an input in 0..1.
    values: Tensor
    _measure: Callable[[Tensor], float]
    #: What was done to the input to bring it to the model.
    prepared: Sequence[str] = ()

    @property
    def map(self) -> Tensor:
        """(*size): the importance of each place."""
        return METHODS[self.method].by_place(self.values)

    @functools.cached_property
    def deletion(self) -> float:
        """The unit's mean response, over its greatest, as places are blanked in this order.

        Lower is better: the map found what mattered. It is measured when first asked for.
        """
        return self._measure(self.map)


@dataclass(repr=False, kw_only=True)
class Attribution(Finding):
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
            cells = [(self.space.draw(one.input), f"{one.image}\nscore {one.score:.3g}")] + [
                (self._drawn(each), f"{METHODS[each.method].title}\ndeletion {each.deletion:.2f}")
                for each in answers
            ]
            rows.append(Row(cells, one.unit))
        left_out = len(self.evidence) // across - len(rows)
        title = "Where the evidence lies\nA lower deletion score is a truer map."
        if layers := self.settings.get("cam_layers"):
            title += f"\nGrad-CAM looks at {', '.join(layers)}."
        title += f" {left_out} more rows are in results.json." if left_out else ""
        return sheet(title, rows, inches=2.04, key=Key("evidence, from the least to the most"))

    def entries(self) -> Iterator[Entry]:
        for each in self.evidence:
            details = {"image": each.image, "method": each.method, "deletion": each.deletion}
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
        return self.space.overlay(evidence.input, heat)


def attribute(
    model: Model,
    image: Any,
    target: Any = None,
    *,
    method: str | Sequence[str] = "gradcam",
    cam_layer: str | None = None,
    region: Any = None,
    seed: int = 0,
    device: str | torch.device | None = None,
    progress: ProgressCallback | None = None,
) -> Attribution:
    """Shows where in an input the evidence for a unit lies, in float32.

    Args:
        model: From `load` or `Model`.
        image: An input, or a list or a folder of them.
        target: Any objective, or classes by position or name. By default, each input's top
            class, or what sets its embedding apart from a blank input's.
        method: One or several of gradcam, saliency, smoothgrad, guided, integrated and occlusion.
        cam_layer: Where Grad-CAM looks. By default, the last map on the way to the unit.
        region: For a segmenter, a mask that is white where the class's map counts.
        seed: For SmoothGrad's noise.
        device: Where to run. By default, the fastest there is.
        progress: Called with a `Progress` after each input.
    """
    model = require_model(model)
    space = model.space
    methods = list(dict.fromkeys([method] if isinstance(method, str) else method))
    require(methods, "Name a method.")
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
        cam = _cam_layers(model, read, cam_layer, is_local) if "gradcam" in methods else []
        several = isinstance(image, list | tuple) or getattr(image, "ndim", 0) > len(space.shape)
        stream = Stream(list(image) if several else [image], space)
        total = (stream.total or 0) * count * sum(METHODS[name].passes for name in methods)
        names = read + [layer.name for layer in cam]
        # Only the simplified network has a gradient where the model's own code cuts it.
        is_cut = model.graph.cuts_gradient or any(model.graph.source_of(x).is_spent for x in cam)
        simplify = total > WORTH_SIMPLIFYING or is_cut
        network = Network(model, names, device, "fp32", simplify=simplify)
        settings = {"method": "attribute", **network.settings(space.size), "methods": methods}
        settings |= {"seed": int(seed)} | ({"cam_layers": names[len(read) :]} if cam else {})
        settings |= names_of(region=region)

        found: list[Evidence] = []
        report, done = progress or (lambda _: None), 0
        report(Progress(done, total, settings))
        result = Attribution(
            settings=settings, problems=stream.problems, space=space, evidence=found
        )
        try:
            for (item,), x in stream.batches(1):
                x = space.valid(x).to(device)
                settings |= recorded(stream.changes)
                for unit in range(count):
                    question = Question(network, x, objective, unit, cam, is_local, area, seed)
                    found += [_answer(question, item, name) for name in methods]
                    done += sum(METHODS[name].passes for name in methods)
                    report(Progress(done, total, settings))
        except KeyboardInterrupt:
            if not found:
                raise
            settings["interrupted"] = True
            raise Interrupted(result) from None
    return result


def _answer(question: Question, item: Item, method: str) -> Evidence:
    with differentiating():
        values = METHODS[method].explain(question).detach().float().cpu()
    require(values.isfinite().all(), f"The evidence for {item.name} overflowed or is NaN.")
    model = question.network.model
    assert question.objective is not None
    unit = question.objective.units(model)[question.unit]
    shown = model.space.finish(question.x[0]).cpu()
    measure = functools.partial(_deletion, question)
    return Evidence(item.name, unit, method, shown, question.score, values, measure, item.changes)


def _deletion(question: Question, importance: Tensor) -> float:
    """After Petsiuk et al. (2018). A class's response is its probability; any other, its score."""
    x, objective = question.x, question.objective
    order = (
        importance.flatten().argsort(descending=True, stable=True).argsort().view(importance.shape)
    )
    cuts = torch.linspace(0, order.numel(), DELETION_STEPS + 1).view(-1, *[1] * (x.ndim - 1))
    inputs = torch.where((order < cuts).to(x.device), question.ground, x)
    with hardware.working(x.device, 0), torch.no_grad():
        if isinstance(objective, Class) and objective.head.has_probabilities:
            curve = torch.cat(
                [
                    objective.select([question.unit] * len(batch), x.device).response(
                        Activations(question.network(batch), batch)
                    )
                    for batch in inputs.split(question.batch_size)
                ]
            )
        else:
            curve = torch.cat([question(batch) for batch in inputs.split(question.batch_size)])
            curve = curve - curve[-1]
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
    require(
        not any(layer.is_warped for layer in layers),
        "The model warps its input by amounts that it computes, so its maps do not lie over the "
        "input. Choose another --method, such as occlusion.",
    )
    return layers
