"""Inputs that a model is sure of, and wrong about."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from PIL.Image import Image as Picture
from torch import Tensor

from cnnviz.domains.changes import noting_changes, recorded
from cnnviz.domains.discrete import require_continuous
from cnnviz.errors import require, require_count
from cnnviz.io import writing
from cnnviz.io.reading import names_of, require_eight_bits_do
from cnnviz.methods.constraints import Constraints
from cnnviz.methods.effort import shares
from cnnviz.models import hardware
from cnnviz.models.extractor import Extractor
from cnnviz.models.model import Model, require_model
from cnnviz.objectives.base import Activations, Objective
from cnnviz.objectives.units import Class, Indices
from cnnviz.optim.loop import Stage
from cnnviz.optim.optimizers import Gradient
from cnnviz.optim.run import Job, ProgressCallback
from cnnviz.results.result import Outcome, Result
from cnnviz.tensors.rng import SampleRNG

LEVEL = 1 / 255
# In log odds, so that another machine's rounding cannot undo the result.
MARGIN = 0.05
LOSSLESS = ("PNG", "TIFF", "BMP")


class Odds(Class):
    """The log odds of a class against all the others. Unlike a probability, it never levels off."""

    def score(self, activations: Activations) -> Tensor:
        output = activations.raw[self.layer]
        odds = self.head.log_odds(output, self.index)
        return self._own(
            self.pooled(odds.expand(-1, len(self.head.labels), *odds.shape[2:]), output)
        )


@dataclass(repr=False)
class Fooling(Result):
    """A result whose grid shows each input before, after, and the difference, magnified."""

    before: list[Tensor] = field(default_factory=list)
    columns: int | None = 3

    @property
    def fooled(self) -> list[bool]:
        return [outcome.details["fooled"] for outcome in self.outcomes]

    @property
    def confidences(self) -> Tensor:
        return torch.tensor([outcome.details["confidence"] for outcome in self.outcomes])

    def cells(self) -> list[tuple[Picture, str]]:
        def listed(top: list[tuple[str, float]]) -> str:
            return "".join(f"\n{percent(share)} {name}" for name, share in top)

        space, cells = self.space, []
        for outcome, before in zip(self.outcomes, self.before, strict=True):
            details, change = outcome.details, outcome.input - before
            magnified = 0.5 + 0.5 * change / change.abs().max().clamp(min=1e-12)
            verdict = "after: fooled" if details["fooled"] else "after: NOT fooled"
            size = f"at most {details['largest_change'] * 255:.3g}/255"
            cells += [
                (space.renderer.draw(before), "before" + listed(details["top_before"])),
                (space.renderer.draw(outcome.input), verdict + listed(details["top"])),
                (space.renderer.draw(space.finish(magnified)), f"change, magnified\n{size}"),
            ]
        return cells

    def save(self, path: writing.PathLike, *, spare: Sequence[writing.PathLike] = ()) -> Path:
        check_lossless(path)
        return super().save(path, spare=spare)


def fool(
    model: Model,
    target: Indices | Class,
    image: Any = None,
    *,
    epsilon: float = 0.3,
    confidence: float = 0.99,
    steps: int = 400,
    seed: int = 0,
    device: str | torch.device | None = None,
    precision: str = "auto",
    progress: ProgressCallback | None = None,
) -> Fooling:
    """Changes `image`, or else noise, until the model gives the `target` class this `confidence`.

    The change is allowed one 8-bit level at first, then more and more up to `epsilon`, and the
    climb stops as soon as the input, as it would be saved, fools the plain float32 model.
    """
    model = require_model(model)
    space = model.space
    require_continuous(space, "fool")
    require(0 < epsilon < 1, f"epsilon is a share of the range, such as 8/255; not {epsilon}.")
    require(0.5 <= confidence < 1, f"confidence must be from 0.5 to under 1, not {confidence}.")
    require_count("steps", steps)
    device = hardware.pick_device(device, model.module)
    with hardware.working(device, seed):
        logit = (target if isinstance(target, Class) else Class(target)).bind(model, device)
        require(
            logit.head.has_probabilities,
            f"{model.name}'s outputs are taken for plain values, so it is never sure of a class. "
            "If they are logits, say so with --task binary, multiclass or multilabel.",
        )
        units = logit.units(model)
        with noting_changes() as changes:
            photo = None if image is None else space.reader.read(image, space.size)
        if photo is not None and not (rounded := space.valid(photo)).allclose(photo):
            require_eight_bits_do(photo, image)
            changes.append("rounded to 8 bits")
            photo = rounded
        network = Extractor(model, logit.layers, device, precision)
        settings = {
            "method": "fool",
            **network.settings(space.size),
            **names_of(image=image),
            **recorded(changes),
            **{"epsilon": epsilon, "confidence": confidence, "steps": steps, "seed": int(seed)},
        }
        job, result = (
            Job(network, settings, steps, steps * len(units), progress),
            Fooling([], space, settings),
        )
        with job.until_interrupted():
            for sample, unit in enumerate(units):
                rng, one = SampleRNG(seed, [unit], device), logit.select([sample], device)
                noise = space.valid(rng.uniform(*space.shape) * 0.3 + 0.5)
                start = noise if photo is None else photo[None].to(device)
                result.outcomes.append(_fooled(job, one, unit, start, rng, epsilon, confidence))
                result.before.append(space.finish(start[0]).cpu())
    return job.concluded(result)


def _fooled(
    job: Job,
    logit: Class,
    unit: str,
    start: Tensor,
    rng: SampleRNG,
    epsilon: float,
    confidence: float,
) -> Outcome:
    model, latest, taken = job.network.model, start, itertools.count()
    is_fooled = start.new_zeros((), dtype=torch.bool)
    odds = Odds(logit.index, region=logit.region, layer=logit.layer, head=logit.head)
    needed = 1 / (1 + (1 / confidence - 1) * math.exp(-MARGIN))

    def probability(x: Tensor) -> Tensor:
        with torch.no_grad():
            return logit.response(Activations(job.network.exact(x), x))[0]

    def sure(x: Tensor) -> bool:
        """Keeps the first input that fools the model, even where that is asked only later."""
        nonlocal latest, is_fooled
        latest = torch.where(is_fooled, latest, model.space.valid(x))
        is_fooled = is_fooled | (probability(latest) > needed)
        return hardware.may_wait(x.device, next(taken), job.steps) and bool(is_fooled)

    def as_saved(x: Tensor) -> Tensor:
        return x + (model.space.valid(x.detach()) - x.detach())

    stages = _widening(odds, job.steps, epsilon, Constraints(transforms=[as_saved]))
    stages = [] if sure(start) else stages
    (outcome,) = job.climb(logit, [unit], stages, start, rng, until=sure, finish=lambda _: latest)
    reached = probability(latest).item()
    outcome.details = {
        "fooled": reached > confidence,
        "confidence": reached,
        "largest_change": (latest - start).abs().max().item(),
        "top_before": top_predictions(job.network, start),
        "top": top_predictions(job.network, latest),
    }
    outcome.input = model.space.finish(outcome.input)
    outcome.alive |= outcome.details["fooled"]
    return outcome


def _widening(odds: Objective, steps: int, epsilon: float, rules: Constraints) -> list[Stage]:
    """Radii of 1, 2, 3, 4, 6, 8, 11... levels. The widest gets the most steps."""
    most = math.floor(epsilon / LEVEL + 1e-6)
    levels = sorted({most, *(n for k in range(16) if (n := round(2 ** (k / 2))) < most)})
    weights = [1.0] * (len(levels) - 1) + [4.0]
    radii = [min(epsilon, max(level, 0.49) * LEVEL) for level in levels]
    return [
        Stage(odds, count, Gradient(radius / 4), replace(rules, epsilon=radius))
        for radius, count in zip(radii, shares(steps, weights), strict=True)
    ]


def top_predictions(network: Extractor, x: Tensor, count: int = 3) -> list[tuple[str, float]]:
    """The likeliest classes for a batch of one, with their probabilities."""
    with torch.no_grad():
        ((layer, output),) = network.exact(x).items()
        return network.model.head_at(layer).listed(output, count)


def percent(share: float) -> str:
    """Rounded down, so that nothing short of certainty reads as 100%."""
    return f"{min(math.floor(share * 1000), 999) / 10:.1f}%"


def check_lossless(path: writing.PathLike) -> None:
    require(
        writing.is_folder(path) or writing.picture_format(path) in LOSSLESS,
        f"{path} would be compressed with loss, which undoes the fooling. Use .png.",
    )
