"""Activation maximization: the input that most excites a unit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from cnnviz.ascent.constraints import require_count
from cnnviz.ascent.job import FRAMES, Job, ProgressCallback
from cnnviz.ascent.objectives import Objective, ScoreFunction, as_objective
from cnnviz.ascent.result import Outcome, Result
from cnnviz.canvas.dice import Dice
from cnnviz.media.reading import names_of
from cnnviz.methods.cropping import Crop, plan_crop
from cnnviz.methods.effort import steps_for
from cnnviz.methods.recipes import Recipe, default_steps
from cnnviz.methods.sizing import Size, resolve_size
from cnnviz.methods.starts import Start, sources_in
from cnnviz.network import hardware
from cnnviz.network.model import Model, require_model
from cnnviz.network.prepared import Network


def maximize(
    model: Model,
    objective: Objective | ScoreFunction,
    *,
    size: Size | None = None,
    quality: str = "standard",
    steps: int | None = None,
    seed: int = 0,
    start: Any = None,
    mask: Any = None,
    frames: bool = False,
    device: str | torch.device | None = None,
    precision: str = "auto",
    batch_size: int | None = None,
    progress: ProgressCallback | None = None,
    **constraints: Any,
) -> Result:
    """Finds, for each unit of the objective, an input that excites it as much as it can.

    The climb begins at `start` (one picture, or one for each unit) or else at faint noise, and
    changes only what is white in `mask`. `constraints` are the fields of `Constraints`, and
    `raw=True` turns off all that are not named. `frames` keeps the climb for
    `Result.save_frames`. Ctrl-C raises `Interrupted`, which holds the result so far.
    """
    space = require_model(model).space
    device = hardware.pick_device(device, model.module)
    with hardware.working(device, seed):
        objective = as_objective(objective).bind(model, device)
        units = objective.units(model)
        layers = [model.layer(name) for name in objective.layers]
        steps = steps_for(quality, steps, default_steps(space, layers))
        network = Network(model, objective.layers, device, precision)
        sources = sources_in(start, space, len(units))
        if size is None:
            size = space.size
        else:
            size = resolve_size(size, space.size_of(sources[0]) if sources else space.size)
        _require_room(network, size, len(units) * (1 + frames * FRAMES // 4))
        crop = plan_crop(objective, network, size)
        recipe = Recipe.chosen(space, objective, layers, crop.field_size, steps, constraints)
        settings = {
            "method": "maximize",
            **network.settings(size),
            **{"quality": quality, "steps": steps, "seed": int(seed)},
            **names_of(start=start, mask=mask),
            **recipe.constraints.settings(),
        }
        job = Job(network, settings, steps, steps * len(units), progress)
        if frames:
            job.draw_frame = lambda x: space.draw(space.finish(x[:, *crop.field_in_window]))
        begin = Start.read(space, sources, mask, size, grey=recipe.constraints.grey)
        capacity = hardware.batch_capacity(network.bytes_for(crop.window_size), device)
        outcomes = _Climber(job, crop, recipe, begin, units, seed).all(
            capacity if batch_size is None else batch_size
        )
    return job.concluded(Result(outcomes, space, settings, crop.field))


@dataclass(frozen=True)
class _Climber:
    job: Job
    crop: Crop
    recipe: Recipe
    start: Start
    units: Sequence[str]
    seed: int

    def all(self, capacity: int) -> list[Outcome]:
        require_count("batch_size", capacity)
        outcomes: list[Outcome] = []
        batches = torch.arange(len(self.units)).tensor_split(math.ceil(len(self.units) / capacity))
        with self.job.until_interrupted():
            for batch in batches:
                outcomes += self._climb(batch.tolist())
                for fallback in self.recipe.fallbacks:
                    self._try_again(fallback, batch.tolist(), outcomes)
        return outcomes

    def _try_again(self, fallback: str, batch: list[int], outcomes: list[Outcome]) -> None:
        failed = [sample for sample in batch if self.recipe.calls_for(fallback, outcomes[sample])]
        if not failed:
            return
        self.job.total += self.job.steps * len(failed)
        for sample, again in zip(failed, self._climb(failed, fallback), strict=True):
            if again.alive and again.score > outcomes[sample].score:
                outcomes[sample] = replace(again, details={"fallback": fallback})

    def _climb(self, samples: list[int], fallback: str | None = None) -> list[Outcome]:
        job, crop = self.job, self.crop
        units = [self.units[sample] for sample in samples]
        dice = Dice(self.seed, units, job.network.device)
        objective = crop.objective.select(samples, dice.device)
        whole, mask = self.start.batch(samples, dice), crop.mask(self.start.mask, dice.device)
        outcomes = job.climb(
            objective.without_penalties(),
            units,
            self.recipe.stages(objective, fallback),
            whole[:, :, *crop.window],
            dice,
            mask,
        )
        space = job.network.model.space
        whole = space.finish(space.valid(whole)).cpu()
        for row, outcome in enumerate(outcomes):
            whole[row][:, *crop.window] = outcome.input
        return [replace(outcome, input=whole[row]) for row, outcome in enumerate(outcomes)]


def _require_room(network: Network, size: Sequence[int], count: int) -> None:
    hardware.require_memory(network.bytes_for(size), network.device, "Choose a smaller --size.")
    results = 12 * count * network.model.space.channels * math.prod(size)
    hardware.require_memory(
        results, torch.device("cpu"), "Ask for fewer units or a smaller --size."
    )
