"""How far a synthetic picture speaks for its unit."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from cnnviz.analysis.scanning import Scanner
from cnnviz.domains.datasets.streaming import Stream
from cnnviz.io.pixels import to_picture
from cnnviz.methods.planner import Planner
from cnnviz.models.backward_rules import BackwardRules
from cnnviz.objectives.base import Activations
from cnnviz.objectives.gradients import gradient_of
from cnnviz.results.result import Outcome
from cnnviz.tensors.resampling import blurred
from cnnviz.tensors.rng import SampleRNG
from cnnviz.tensors.transforms import Affine

AUGMENTATIONS, SOFTNESS = 16, 0.4
# The most important fifth of a picture is opaque.
OPAQUE_SHARE = 0.2

#: Outcomes, whose inputs are in 0..1, each with its unit's number in the planner.
Numbered = Sequence[tuple[int, Outcome]]


class Diagnostics:
    """Adds to finished outcomes, through augmentations that no optimization has seen."""

    def __init__(self, planner: Planner) -> None:
        self._planner, self._objective = planner, planner.objective.without_penalties()
        self._extractor, self._space = planner.extractor, planner.extractor.model.space

    def describe(self, found: Numbered) -> None:
        """What needs no pass through the network."""
        for unit, outcome in found:
            value, renderer = self._space.finish(outcome.input), self._space.renderer
            outcome.details |= renderer.describe(value)
            if len(classes := self._objective.classes(unit)) == 1:
                outcome.picture = renderer.draw_class(value, *classes[0])

    def examine(
        self, found: Numbered, real: Stream | None, *, trust: bool, transparent: bool
    ) -> None:
        best, field = self._best_real(real) if real else [{}], self._planner.crop.field
        for unit, outcome in found:
            x = outcome.input
            if outcome.alive and (saved := self._space.renderer.round_trip(x)) is not None:
                outcome.details["round_trip"] = self._survival(unit, [saved[None]], outcome)
            if transparent and outcome.alive:
                outcome.picture = to_picture(x[:, *field]).convert("RGB")
                outcome.picture.putalpha(to_picture(self._importance(unit, outcome)[:, *field]))
            if trust or real:
                outcome.details["trust"] = self._trust(unit, outcome) | best[unit % len(best)]

    def _trust(self, unit: int, outcome: Outcome) -> dict[str, Any]:
        found: dict[str, Any] = {}
        x = outcome.input[None].to(self._extractor.device)
        if outcome.score != outcome.score_before and (copies := self._augmented(x, unit)):
            found["survives"] = self._survival(unit, copies, outcome)
        with torch.no_grad():
            seen = Activations(self._extractor.exact(x), x)
        rank = self._objective.select([unit], x.device).rank(seen, self._planner.sign)
        return found | (dict(zip(("rank", "of"), rank, strict=True)) if rank else {})

    def _survival(self, unit: int, copies: Sequence[Tensor], outcome: Outcome) -> float:
        """The share of the gain in score that these batches of one keep, on average."""
        device, gain = self._extractor.device, outcome.score - outcome.score_before
        objective = self._objective.select([unit], device)
        with torch.no_grad():
            scores = [objective.measure(self._extractor.exact, x.to(device)) for x in copies]
        return (torch.cat(scores).mean().item() - outcome.score_before) / gain if gain else 1.0

    def _best_real(self, stream: Stream) -> list[dict[str, Any]]:
        counts = (1, 0) if self._planner.sign > 0 else (0, 1)
        scanner = Scanner(self._extractor, stream, self._objective, *counts)
        scanner.read()
        most, least = scanner.ranked()
        best = ((high + low)[0] for high, low in zip(most, least, strict=True))
        return [{"real": each.name, "real_score": each.score} for each in best]

    def _importance(self, unit: int, outcome: Outcome) -> Tensor:
        """(1, *size) in 0..1: how much the score hangs on each place, over many augmentations."""
        leaf = outcome.input[None].to(self._extractor.device, copy=True).requires_grad_()
        objective, total = self._objective.select([unit], leaf.device), torch.zeros(())
        rules = BackwardRules(SOFTNESS * self._planner.schedule.overrides.surrogate)
        for x in self._augmented(leaf, unit) or [leaf]:
            scores = objective.score(Activations(self._extractor(x, rules), x))
            total = total + gradient_of(scores, leaf, again=True).abs()
        field = torch.Size(self._planner.crop.field_size)
        spread = blurred(total.mean(1, keepdim=True), max(0.5, min(field) / 56))[0].cpu()
        full = spread.flatten().topk(int(OPAQUE_SHARE * field.numel()) + 1)
        return (spread / full.values[-1].clamp(min=1e-30)).clamp(max=1)

    def _augmented(self, x: Tensor, unit: int) -> list[Tensor]:
        """Twice as far as a filter's transforms go: for pictures, 8 px, 10% and 12 degrees."""
        usual = self._space.preset(self._planner.crop.field_size, "texture")
        limits = {key: 2 * usual[key] for key in ("jitter", "scale", "rotate") if key in usual}
        rng = SampleRNG(self._planner.seed, [f"{self._planner.streams[unit]}, examined"], x.device)
        draws = Affine(**limits, fill=self._space.baseline).draws(x.shape[1:], rng, AUGMENTATIONS)
        return [transform(x) for transform in draws] if limits else []
