"""Takes the units of one job through their climbs, a batch at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from cnnviz.methods.cropping import Crop
from cnnviz.methods.recipes import Recipe
from cnnviz.methods.starts import Start
from cnnviz.objectives.base import Activations, Objective, gradient_of
from cnnviz.objectives.blend import Blend
from cnnviz.objectives.priors import Diversity, Prior, profile
from cnnviz.optim.loop import Stage
from cnnviz.optim.run import Job
from cnnviz.results.result import Outcome
from cnnviz.tensors.rng import SampleRNG

# A class's picture falls apart sooner than a texture does.
UNLIKENESS, UNLIKENESS_OF_WHOLES = 0.6, 0.42


@dataclass
class Climber:
    job: Job
    crop: Crop
    recipe: Recipe
    start: Start
    units: Sequence[str]
    seed: int
    #: Pictures for each unit, and the layers in which each must be unlike those before it.
    variants: int = 1
    compared: Sequence[str] = ()
    #: For each unit of the batch in hand, its earlier inputs and their profiles by layer.
    _earlier: dict[int, list[tuple[Tensor, dict[str, Tensor]]]] = field(
        default_factory=dict, init=False
    )

    def all(self, units: Sequence[int], capacity: int) -> list[tuple[int, Outcome]]:
        """Each unit's number with each of its outcomes, whose inputs are still in 0..1."""
        found: dict[tuple[int, int], Outcome] = {}
        with self.job.until_interrupted():
            for batch in torch.tensor(units).tensor_split(math.ceil(len(units) / capacity)):
                self._earlier = {unit: [] for unit in batch.tolist()}
                for variant in range(self.variants):
                    self._draw(batch.tolist(), variant, found)
        return [(unit, outcome) for (unit, _), outcome in sorted(found.items())]

    def _draw(self, batch: list[int], variant: int, found: dict[tuple[int, int], Outcome]) -> None:
        for unit, outcome in zip(batch, self._climb(batch, variant), strict=True):
            found[unit, variant] = outcome
        faintest = self.job.network.model.space.faintest
        for fallback in self.recipe.fallbacks:
            failed = [
                u for u in batch if self.recipe.calls_for(fallback, found[u, variant], faintest)
            ]
            self.job.total += self.job.steps * len(failed)
            for unit, again in zip(failed, self._climb(failed, variant, fallback), strict=True):
                if again.alive and again.score > found[unit, variant].score:
                    found[unit, variant] = replace(again, details={"fallback": fallback})
        for unit in batch if variant + 1 < self.variants else ():
            x = found[unit, variant].input[None, :, *self.crop.window]
            with torch.no_grad():
                seen = self.job.network(x.to(self.job.network.device))
            self._earlier[unit].append(
                (x[0], {name: profile(seen[name])[0] for name in self.compared})
            )

    def _climb(self, batch: list[int], variant: int, fallback: str | None = None) -> list[Outcome]:
        if not batch:
            return []
        job, crop, space = self.job, self.crop, self.job.network.model.space
        names = [self.units[unit] + (f" ({variant + 1})" if variant else "") for unit in batch]
        # The pictures of a blend share their start and views, so that each leads to the next.
        is_blend = any(isinstance(term, Blend) for _, term in crop.objective.terms)
        streams = [f"blend {variant}"] * len(batch) if is_blend else names
        rng = SampleRNG(self.seed, streams, job.network.device)
        objective = crop.objective.select(batch, rng.device)
        whole, mask = self.start.batch(batch, rng), crop.mask(self.start.mask, rng.device)
        if self.recipe.search:
            whole = self.recipe.search.for_batch(objective).playable(whole)
        stages = self._stages(objective, batch, fallback)
        window = whole[:, :, *crop.window]
        outcomes = job.climb(objective.without_penalties(), names, stages, window, rng, mask)
        whole = space.valid(whole).cpu()
        for row, outcome in enumerate(outcomes):
            outcome.alive = outcome.alive or self._is_alive_unmoved(
                outcome, batch[row], window[row]
            )
            whole[row][:, *crop.window] = outcome.input
        return [replace(outcome, input=whole[row]) for row, outcome in enumerate(outcomes)]

    def _stages(self, objective: Objective, batch: list[int], fallback: str | None) -> list[Stage]:
        if not self.recipe.search:
            return self.recipe.stages(objective, fallback, self._unlikeness(batch))
        network, earlier = self.job.network, None
        if self._earlier[batch[0]]:
            inputs = [torch.stack([x for x, _ in self._earlier[unit]]) for unit in batch]
            earlier = torch.stack(inputs).to(network.device)
        search = self.recipe.search.for_batch(objective, earlier)
        return self.recipe.searched(objective, fallback, search)

    def _is_alive_unmoved(self, outcome: Outcome, unit: int, start: Tensor) -> bool:
        """A search may start at the best there is, and a ReLU hides a push from zero to below."""
        if not (self.recipe.search or self.recipe.steering.straight_through):
            return False
        if self.recipe.search and outcome.history.min() < outcome.history.max():
            return True
        x = start[None].clone().requires_grad_()
        objective = self.crop.objective.without_penalties().select([unit], x.device)
        scores = objective.score(Activations(self.job.network(x, self.recipe.steering), x))
        return bool(gradient_of(scores, x).any())

    def _unlikeness(self, batch: list[int]) -> list[Prior]:
        if not (self.compared and self._earlier[batch[0]]):
            return []
        targets = {
            name: torch.stack([torch.stack([e[name] for _, e in self._earlier[u]]) for u in batch])
            for name in self.compared
        }
        weight = UNLIKENESS_OF_WHOLES if self.recipe.guidance.shortcuts else UNLIKENESS
        return [(weight, Diversity(targets))]
