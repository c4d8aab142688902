"""How far a synthetic picture speaks for its unit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from cnnviz.analysis.ranking import TopK, rescored, scan
from cnnviz.domains.datasets.streaming import Stream
from cnnviz.methods.constraints import Constraints
from cnnviz.models.backward_rules import BackwardRules
from cnnviz.models.extractor import Extractor
from cnnviz.objectives.base import Activations, Objective, gradient_of
from cnnviz.objectives.units import Filter
from cnnviz.results.result import Outcome
from cnnviz.tensors.resampling import blurred
from cnnviz.tensors.rng import SampleRNG
from cnnviz.tensors.transforms import viewed

VIEWS = 16
# Half precision may misplace near ties, so this many leaders are scored again in float32.
FINALISTS = 3
# The most important fifth of a picture is opaque.
OPAQUE_SHARE = 0.2


@dataclass(frozen=True)
class Examiner:
    """Looks at finished inputs, in 0..1, through views that no climb has seen."""

    extractor: Extractor
    #: Without penalties, and the way up that it was asked for.
    objective: Objective
    #: 1, or -1 where lower is better.
    sign: int
    #: The size of what a unit sees, which sets how far a view may move.
    field_size: Sequence[int]
    seed: int

    def trust(self, unit: int, x: Tensor, outcome: Outcome) -> dict[str, Any]:
        found: dict[str, Any] = {}
        if outcome.score != outcome.score_before and (views := self._views(x, outcome.unit)):
            found["survives"] = self.survival(unit, views, outcome)
        (weight, alone), *others = self.objective.terms
        if isinstance(alone, Filter) and not others:
            _, activations = rescored(self.extractor, alone, unit, x[None])
            peers = self.sign * weight * alone.peers(activations)[0]
            found |= {"rank": int((peers >= peers[alone.index[unit]]).sum()), "of": len(peers)}
        return found

    def survival(self, unit: int, batches: Sequence[Tensor], outcome: Outcome) -> float:
        """The share of the climb's gain that these versions of its input keep, on average."""
        scores = torch.cat([rescored(self.extractor, self.objective, unit, x)[0] for x in batches])
        gain = outcome.score - outcome.score_before
        return (scores.mean().item() - outcome.score_before) / gain if gain else 1.0

    def best_real(self, stream: Stream, units: int) -> list[dict[str, Any]]:
        leaders, found = TopK(FINALISTS, units), []
        everyone = self.objective.select(range(units), self.extractor.device)
        for items, activations in scan(self.extractor, stream):
            leaders.add(items, self.sign * everyone.table(activations, units).cpu())
        for unit in range(units):
            items = leaders.of(unit)
            x = torch.stack([stream.read(item) for item in items])
            scores, _ = rescored(self.extractor, self.objective, unit, x)
            best = int((self.sign * scores).argmax())
            found.append({"real": items[best].name, "real_score": scores[best].item()})
        return found

    def importance(self, unit: int, x: Tensor, name: str) -> Tensor:
        """(1, *size) in 0..1: how much the score hangs on each place, over many views."""
        free, total = x.to(self.extractor.device).requires_grad_(), torch.zeros(())
        views = self._views(free, name)
        for seen in [free[None]] if views is None else views:
            objective = self.objective.select([unit] * len(seen), seen.device)
            activations = Activations(self.extractor(seen, BackwardRules(softness=0.4)), seen)
            total = total + gradient_of(objective.score(activations), free, again=True).abs()
        spread = blurred(total.mean(0)[None, None], max(0.5, min(self.field_size) / 56))[0].cpu()
        full = spread.flatten().topk(int(OPAQUE_SHARE * torch.Size(self.field_size).numel()) + 1)
        return (spread / full.values[-1].clamp(min=1e-30)).clamp(max=1)

    def _views(self, x: Tensor, name: str) -> list[Tensor] | None:
        """Twice as far as a filter's climb goes: for pictures, 8 px, 10% and 12 degrees."""
        space, device = self.extractor.model.space, self.extractor.device
        usual = space.preset(self.field_size, "texture")
        limits = {key: 2 * usual[key] for key in ("jitter", "scale", "rotate") if key in usual}
        if not limits:
            return None
        rng = SampleRNG(self.seed, [f"{name}, examined"], device)
        views = Constraints(**limits).views(x.shape[1:], rng, VIEWS, space.baseline)
        return [viewed(x[None].to(device), views) for _ in range(VIEWS)]
