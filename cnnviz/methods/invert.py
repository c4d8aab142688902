"""Rebuilds an input from one layer's activations (Mahendran and Vedaldi 2015)."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from PIL.Image import Image as Picture
from torch import Tensor

from cnnviz.domains.changes import noting_changes, recorded
from cnnviz.domains.discrete import require_continuous
from cnnviz.errors import require
from cnnviz.io.reading import name_of, names_of
from cnnviz.methods.constraints import Constraints
from cnnviz.methods.effort import steps_for
from cnnviz.methods.guidance import Guidance, Taps
from cnnviz.methods.phases import PHASES
from cnnviz.methods.recipes import Recipe
from cnnviz.methods.starts import Start
from cnnviz.models import hardware, trunk
from cnnviz.models.backward_rules import BackwardRules
from cnnviz.models.extractor import Extractor
from cnnviz.models.layers import Layer
from cnnviz.models.model import Model, require_model
from cnnviz.objectives.base import Activations, Objective
from cnnviz.optim.run import Job, ProgressCallback
from cnnviz.results.result import Result
from cnnviz.tensors.resampling import resized
from cnnviz.tensors.rng import SampleRNG
from cnnviz.tensors.sizing import Size, resolve_size

STEPS = {"draft": 60, "standard": 200, "best": 600}
# A late layer leaves so much open that it needs the help that a class does.
EARLY, LATE = Guidance(shortcuts=0.3), Guidance(coarse=0.5, shortcuts=0.45, statistics=0.1)
LATE_CONTRAST = 1.3


@dataclass(frozen=True, eq=False)
class Resemblance(Objective):
    """1 - |a - target|^2 / |target|^2: the share of a layer's activations that is rebuilt."""

    layer: str
    target: Tensor

    @property
    def layers(self) -> tuple[str, ...]:
        return (self.layer,)

    def score(self, activations: Activations) -> Tensor:
        error = (activations[self.layer] - self.target) / self.target.norm()
        return 1 - error.square().flatten(1).sum(1)


@dataclass(repr=False)
class Inversion(Result):
    """A result whose grid begins with the input as the model saw it."""

    original: Tensor = field(default_factory=lambda: torch.empty(0))

    def cells(self) -> list[tuple[Picture, str]]:
        return [(self.space.renderer.draw(self.original), "original"), *super().cells()]


def invert(
    model: Model,
    image: Any,
    layer: str | Sequence[str],
    *,
    size: Size | None = None,
    quality: str = "standard",
    steps: int | None = None,
    seed: int = 0,
    frames: bool = False,
    device: str | torch.device | None = None,
    precision: str = "auto",
    progress: ProgressCallback | None = None,
    **constraints: Any,
) -> Inversion:
    """Finds, from noise, an input that gives the same activations as `image` at each `layer`.

    What comes back is what the layer keeps. The climb sees nothing of the image but those.
    """
    model = require_model(model)
    space = model.space
    require_continuous(space, "invert")
    layers = [model.layer(name) for name in ([layer] if isinstance(layer, str) else layer)]
    require(layers, "Name a layer to rebuild the input from.")
    steps = steps_for(quality, steps, STEPS)
    size = space.size if size is None else resolve_size(size, space.reader.size_of(image))
    device = hardware.pick_device(device, model.module)
    with hardware.working(device, seed):
        deepest = max(layers, key=lambda each: each.footprint).name
        Extractor(model, [deepest], device, simplify=False).require_room(size)
        with noting_changes() as changes:
            original = space.reader.read(image, size)[None].to(device)
        plans = [_plan(model, each, original, steps, precision, constraints) for each in layers]
        settings = {
            "method": "invert",
            **plans[0].network.settings(size),
            **{"quality": quality, "steps": steps, "seed": int(seed)},
            **names_of(image=image),
            **recorded(changes),
        }
        job = Job(plans[0].network, settings, steps, steps * len(layers), progress)
        if frames:
            job.draw_frame = lambda x: space.renderer.draw(
                space.finish(resized(x[None], size)[0]).cpu()
            )
        result = Inversion([], space, settings, original=space.finish(original[0]).cpu())
        with job.until_interrupted():
            for job.network, objective, recipe in plans:
                rng = SampleRNG(seed, [objective.layer], device)
                unit = f"{Path(name_of(image)).stem} from {objective.layer}"
                start = Start(space, size).batch([0], rng)
                (outcome,) = job.climb(objective, [unit], recipe.stages(objective), start, rng)
                outcome.input = space.finish(outcome.input)
                outcome.details = {"layer": objective.layer, "settings": recipe.settings()}
                result.outcomes.append(outcome)
    return job.concluded(result)


class _Plan(NamedTuple):
    network: Extractor
    objective: Resemblance
    recipe: Recipe


def _plan(
    model: Model, layer: Layer, x: Tensor, steps: int, precision: str, options: dict[str, Any]
) -> _Plan:
    size, is_late = x.shape[2:], trunk.is_late(model, layer)
    usual = model.space.preset(size, "texture")
    defaults: dict[str, Any] = {"canvas": usual.get("canvas", "pixel")}
    if "jitter" in usual:
        # A view may move by a fraction of the layer's stride, which the layer can barely tell.
        stride = max(layer.strides, default=min(size) / 7)
        defaults |= {"jitter": stride // 8 * 1.5, "tv": 0.02}
    if usual.get("decorrelate"):
        defaults |= {"decorrelate": True, "contrast": LATE_CONTRAST * is_late}
    rules = Constraints.chosen(defaults, options)
    guidance = Guidance() if options.get("raw") else LATE if is_late and rules.contrast else EARLY
    taps = Taps.chosen(model, [layer], guidance, like=False, diverse=False)
    network = Extractor(model, [layer.name, *taps.names], x.device, precision)
    network.layers_at(size)
    with torch.no_grad():
        target = network.exact(x)[layer.name]
    require(target.any(), f"{layer.name} is all zero for this input, so it keeps nothing.")
    # There is a true answer to settle on, so steps are smaller than in a free climb.
    phases = [
        replace(
            phase,
            rate=phase.rate / 3,
            final_rate=phase.final_rate / 3,
            slowest=3,
            softness=phase.softness * (1 if is_late else 0.5),
        )
        for phase in PHASES[rules.canvas]
    ]
    # In a sparse layer, the units that should fire are nearly all shut at the start.
    steering = BackwardRules(straight_through=True)
    priors = taps.priors(network, guidance.statistics, None)
    recipe = Recipe(steps, rules, guidance, phases, {}, size, steering=steering, priors=priors)
    return _Plan(network, Resemblance(layer.name, target), recipe)
