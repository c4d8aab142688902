"""Inputs that a model is sure of, and wrong about."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cnnviz.domains.changes import noting_changes, recorded
from cnnviz.domains.discrete import require_continuous
from cnnviz.drawing.sheets import Cell
from cnnviz.errors import require, require_count
from cnnviz.io import writing
from cnnviz.io.reading import names_of, require_eight_bits_do
from cnnviz.methods.constraints import Constraints
from cnnviz.methods.schedule import Phase, Schedule
from cnnviz.models import hardware
from cnnviz.models.extractor import Extractor
from cnnviz.models.model import Model, require_model
from cnnviz.objectives.base import Activations
from cnnviz.objectives.units import Class, Indices
from cnnviz.optim.loop import Stage
from cnnviz.optim.optimizers import NormalizedGradient
from cnnviz.optim.plan import Found, Plan
from cnnviz.optim.projections import EpsilonBall
from cnnviz.optim.run import Plans, Run
from cnnviz.options import documented
from cnnviz.progress import ProgressCallback
from cnnviz.results.base import Layout
from cnnviz.results.result import Outcome, Result
from cnnviz.tensors.rng import SampleRNG

LEVEL = 1 / 255
# In log odds, so that another machine's rounding cannot undo the result.
MARGIN = 0.05
LOSSLESS = ("PNG", "TIFF", "BMP")


class LogOdds(Class):
    """The log odds of a class against all the others. Unlike a probability, it never levels off."""

    def score(self, activations: Activations) -> Tensor:
        output = activations.raw[self.layer]
        odds = self.head.log_odds(output, self.index)
        return self._own(
            self.pooled(odds.expand(-1, len(self.head.labels), *odds.shape[2:]), output)
        )


@dataclass(repr=False)
class Fooling(Result):
    """What `fool` returns: a `Result` whose figure shows before, after, and the change magnified.

    Attributes:
        before: Each input as it began.

    Example:
        >>> net = viz.load("digits")
        >>> viz.fool(net, 5).fooled
        [True]
    """

    before: list[Tensor] = field(default_factory=list)
    columns: int | None = 3

    @property
    def fooled(self) -> list[bool]:
        """Whether the model became as sure of each class as was asked."""
        return [outcome.details["fooled"] for outcome in self.outcomes]

    @property
    def confidences(self) -> Tensor:
        """(samples,): the probability that it gives each class in the end."""
        return torch.tensor([outcome.details["confidence"] for outcome in self.outcomes])

    def cells(self) -> list[Cell]:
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

    def _write(self, path: Path, layout: Layout, spare: Sequence[writing.PathLike]) -> None:
        check_lossless(path)
        super()._write(path, layout, spare)


class _Judge:
    """Keeps the first input that fools the model, even where the host asks only later."""

    def __init__(
        self, extractor: Extractor, logit: Class, start: Tensor, confidence: float
    ) -> None:
        self._extractor, self._logit, self.latest = extractor, logit, start
        self.confidence, self.asked = confidence, itertools.count()
        self._is_fooled = start.new_zeros((), dtype=torch.bool)

    def probability(self) -> Tensor:
        with torch.no_grad():
            found = self._logit.probability(
                Activations(self._extractor.exact(self.latest), self.latest)
            )
        assert found is not None
        return found[0]

    def is_fooled_by(self, x: Tensor) -> Tensor:
        needed = 1 / (1 + (1 / self.confidence - 1) * math.exp(-MARGIN))
        self.latest = torch.where(self._is_fooled, self.latest, x)
        self._is_fooled = self._is_fooled | (self.probability() > needed)
        return self._is_fooled


@dataclass(frozen=True, kw_only=True, eq=False)
class _FoolingPlan(Plan):
    judge: _Judge

    def is_done(self, x: Tensor) -> bool:
        is_fooled = self.judge.is_fooled_by(self.space.valid(x))
        return hardware.may_wait(x.device, next(self.judge.asked), self.steps) and bool(is_fooled)

    def retouched(self, x: Tensor) -> Tensor:
        return self.judge.latest

    def outcomes(self, x: Tensor, before: Tensor, history: Sequence[Tensor]) -> list[Outcome]:
        (outcome,), reached = super().outcomes(x, before, history), self.judge.probability().item()
        outcome.details = {
            "fooled": reached > self.judge.confidence,
            "confidence": reached,
            "largest_change": (x - self.start).abs().max().item(),
            "top_before": top_predictions(self.extractor, self.start),
            "top": top_predictions(self.extractor, x),
        }
        outcome.alive |= outcome.details["fooled"]
        return [outcome]


@documented("fool")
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
    run stops as soon as the input, as it would be saved, fools the float32 model.

    Returns:
        A `Fooling`.

    Example:
        >>> net = viz.load("digits")
        >>> bool(viz.fool(net, 5, confidence=0.9).confidences > 0.9)
        True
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
        extractor = Extractor(model, logit.layers, device, precision)
    options: dict[str, Any] = {"method": "fool", **names_of(image=image), **recorded(changes)}
    options |= {"epsilon": epsilon, "confidence": confidence}
    starts: list[Tensor] = []

    def plans() -> Plans:
        for slot, (unit, stream) in enumerate(zip(units, logit.streams(model), strict=True)):
            rng, one = SampleRNG(seed, [stream], device), logit.select([slot], device)
            noise = space.valid(rng.uniform(*space.shape) * 0.3 + 0.5)
            start = noise if photo is None else photo[None].to(device)
            starts.append(space.finish(start[0]).cpu())
            yield _FoolingPlan(
                extractor=extractor,
                start=start,
                stages=_widening(extractor, one, steps, epsilon),
                rng=rng,
                objective=one,
                units=[unit],
                slots=[slot],
                options=options,
                judge=_Judge(extractor, one, start, confidence),
            )

    def assembled(found: Found, _has_time: bool) -> Fooling:
        return Fooling.of(found.values(), space, before=starts[: len(found)])

    total = steps * len(units)
    return Run(plans(), total, assembled, device=device, seed=seed, progress=progress).finish()


def _widening(extractor: Extractor, logit: Class, steps: int, epsilon: float) -> list[Stage]:
    """Radii of 1, 2, 3, 4, 6, 8, 11... levels. The widest gets the most steps."""
    space, most = extractor.model.space, math.floor(epsilon / LEVEL + 1e-6)

    def as_saved(x: Tensor) -> Tensor:
        return x + (space.valid(x.detach()) - x.detach())

    levels = sorted({most, *(n for k in range(16) if (n := round(2 ** (k / 2))) < most)})
    radii = [min(epsilon, max(level, 0.49) * LEVEL) for level in levels]
    phases = [Phase(1 + 3 * (r == radii[-1]), NormalizedGradient(r / 4, r / 4)) for r in radii]
    constraints = Constraints(transforms=[as_saved])
    odds = LogOdds(logit.index, region=logit.region, layer=logit.layer, head=logit.head)
    schedule = Schedule(space, extractor.device, space.size, steps, phases, constraints)
    stages = zip(schedule.stages(lambda _: odds), radii, strict=True)
    return [replace(stage, projections=[EpsilonBall(radius)]) for stage, radius in stages]


def top_predictions(extractor: Extractor, x: Tensor, count: int = 3) -> list[tuple[str, float]]:
    """The likeliest classes for a batch of one, with their probabilities."""
    with torch.no_grad():
        ((layer, output),) = extractor.exact(x).items()
        return extractor.model.head_at(layer).listed(output, count)


def percent(share: float) -> str:
    """Rounded down, so that nothing short of certainty reads as 100%."""
    return f"{min(math.floor(share * 1000), 999) / 10:.1f}%"


def check_lossless(path: writing.PathLike) -> None:
    require(
        writing.is_folder(path)
        or writing.is_vector(path)
        or writing.picture_format(path) in LOSSLESS,
        f"{path} would be compressed with loss, which undoes the fooling. Use .png.",
    )
