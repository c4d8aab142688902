"""Rebuilds an input from one layer's activations (Mahendran and Vedaldi 2015)."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cnnviz.domains.changes import noting_changes, recorded
from cnnviz.domains.discrete import require_continuous
from cnnviz.drawing.sheets import Cell
from cnnviz.errors import require
from cnnviz.io.reading import name_of, names_of
from cnnviz.methods.constraints import Constraints
from cnnviz.methods.guidance import Guidance, GuidanceLayers
from cnnviz.methods.method import Method
from cnnviz.methods.presets import phases_for
from cnnviz.methods.schedule import Schedule, steps_for
from cnnviz.methods.starts import Start
from cnnviz.models import trunk
from cnnviz.models.backward_rules import BackwardRules
from cnnviz.models.extractor import Extractor
from cnnviz.models.layers import Layer
from cnnviz.models.model import Model
from cnnviz.objectives.inversion import FeatureMatch
from cnnviz.optim.optimizers import RMSprop
from cnnviz.optim.plan import Found, Plan
from cnnviz.optim.run import Plans
from cnnviz.options import documented, options_of
from cnnviz.results.result import Result
from cnnviz.tensors.rng import SampleRNG
from cnnviz.tensors.sizing import resolve_size

STEPS = {"draft": 60, "standard": 200, "best": 600}
# A late layer leaves so much open that it needs the help that a class does.
EARLY, LATE = Guidance(shortcuts=0.3), Guidance(coarse=0.5, shortcuts=0.45, statistics=0.1)
LATE_CONTRAST = 1.3


@dataclass(repr=False)
class Inversion(Result):
    """What `invert` returns: a `Result` whose figure begins with the input.

    Attributes:
        original: (*shape): the input as the model saw it.

    Example:
        >>> net, picture = viz.load("digits"), torch.rand(1, 28, 28)
        >>> viz.invert(net, picture, "relu1", steps=20).original.shape
        torch.Size([1, 28, 28])
    """

    original: Tensor = field(default_factory=lambda: torch.empty(0))

    def cells(self) -> list[Cell]:
        return [(self.space.renderer.draw(self.original), "original"), *super().cells()]


@dataclass(eq=False, repr=False)
class Inverter(Method):
    image: Any
    layer: str | Sequence[str]

    def __call__(self) -> Inversion:
        def plans() -> Plans:
            for plan in self._plans:  # noqa: UP028 (a list cannot be sent outcomes)
                yield plan

        return self._run(plans(), sum(each.steps for each in self._plans), self._assembled).finish()

    def _prepare(self) -> None:
        model, space, module = self._model, self._model.space, self._overrides.module
        require_continuous(space, "invert")
        names = [self.layer] if isinstance(self.layer, str) else self.layer
        self._layers = [model.layer(name) for name in names]
        require(self._layers, "Name a layer to rebuild the input from.")
        size = space.size
        if self.size is not None:
            size = resolve_size(self.size, space.reader.size_of(self.image))
        if module:
            require(len(names) == 1, "A module as the canvas serves one layer at a time.")
            module.require_one_of(size)
        deepest = max(self._layers, key=lambda each: each.footprint).name
        Extractor(model, [deepest], self._device, optimize=False).require_room(size)
        with noting_changes() as self._changes:
            self._original = space.reader.read(self.image, size)[None].to(self._device)
        self._plans = [self._plan(*each) for each in enumerate(self._layers)]

    def _plan(self, slot: int, layer: Layer) -> Plan:
        model, space, x = self._model, self._model.space, self._original
        size, is_late = x.shape[2:], trunk.is_late(model, layer)
        usual = space.preset(size, "texture")
        preset: dict[str, Any] = {"canvas": usual.get("canvas", "pixel")}
        if "jitter" in usual:
            # The input may shift by a fraction of the layer's stride, which the layer barely tells.
            stride = max(layer.strides, default=min(size) / 7)
            preset |= {"jitter": stride // 8 * 1.5, "tv": 0.02}
        if usual.get("decorrelate"):
            preset |= {"decorrelate": True, "contrast": LATE_CONTRAST * is_late}
        constraints = self._overrides.chosen(Constraints, preset)
        guidance = self._overrides.chosen(
            Guidance, vars(LATE if is_late and constraints.contrast else EARLY)
        )
        guides = GuidanceLayers.chosen(model, [layer], guidance, like=False, diverse=False)
        extractor = Extractor(model, [layer.name, *guides.names], x.device, self.precision)
        extractor.layers_at(size)
        with torch.no_grad():
            target = extractor.exact(x)[layer.name]
        require(target.any(), f"{layer.name} is all zero for this input, so it keeps nothing.")
        # There is a true answer to settle on, so steps are smaller than in `maximize`.
        phases = [
            replace(phase, optimizer=phase.optimizer.rescaled(3, 1), slowest=3)
            for phase in phases_for(
                constraints.canvas, guidance.coarse, softness=1 if is_late else 0.5
            )
            if isinstance(phase.optimizer, RMSprop)
        ]
        schedule = Schedule(
            space,
            x.device,
            size,
            steps_for(self.quality, self.steps, STEPS),
            phases,
            constraints,
            self._overrides,
            # In a sparse layer, the units that should fire are nearly all shut at the start.
            BackwardRules(shortcuts=guidance.shortcuts, straight_through=True),
            guides.priors(extractor, guidance.statistics, None),
            enlarges=True,
        )
        objective, rng = (
            FeatureMatch(layer.name, target),
            SampleRNG(self.seed, [layer.name], x.device),
        )
        name, mark, number = name_of(self.image).partition("#")
        inputs = names_of(image=self.image) | recorded(self._changes)
        return Plan(
            extractor=extractor,
            start=Start(space, size, module=self._overrides.module).batch([0], rng),
            stages=schedule.stages(lambda _: objective),
            rng=rng,
            objective=objective,
            units=[f"{Path(name).stem}{mark}{number} from {layer.name}"],
            slots=[slot],
            options=self._options("invert") | inputs | vars(constraints) | vars(guidance),
        )

    def _assembled(self, found: Found, _has_time: bool) -> Inversion:
        for slot, outcome in found.items():
            outcome.details["layer"] = self._layers[slot].name
        space = self._model.space
        return Inversion.of(found.values(), space, original=space.finish(self._original[0]).cpu())


@documented("invert")
@options_of(Inverter)
def invert(model: Model, image: Any, layer: str | Sequence[str], **options: Any) -> Inversion:
    """Finds, from noise, an input that gives the same activations as `image` at each `layer`.

    What comes back is what the layer keeps, since the optimizer sees nothing else of the image.

    Returns:
        An `Inversion`, whose scores are 1 for a perfect match.

    Example:
        >>> net, picture = viz.load("digits"), torch.rand(1, 28, 28)
        >>> viz.invert(net, picture, ["relu1", "fc1"], steps=20).inputs.shape
        torch.Size([2, 1, 28, 28])
    """
    return Inverter(model, image, layer, **options)()
