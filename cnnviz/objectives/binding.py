"""Readies a user's objective for a job, so that a mistake in it is named before any work."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cnnviz.models import hardware
from cnnviz.models.extractor import Extractor
from cnnviz.models.model import Model
from cnnviz.objectives.base import Activations, Objective, ObjectiveLike
from cnnviz.objectives.composite import as_objective
from cnnviz.tensors.rng import SampleRNG


def for_examples(given: ObjectiveLike, model: Model, device: torch.device) -> Objective:
    """Bound, for real inputs of the model's own size."""
    return tried(as_objective(given).bind(model, device), model, device, model.space.size, 2)


def tried(
    bound: Objective, model: Model, device: torch.device, size: Sequence[int], batch: int
) -> Objective:
    """After a dry run on inputs of this size, in a batch of this many or as many as fit."""
    if not bound.is_one_batch:
        each = max(layer.footprint for layer in model.graph.layers.values())
        batch = min(batch, hardware.batch_capacity(4 * each, device))

    def noise(shape: Sequence[int]) -> Tensor:
        hardware.require_memory(12 * batch * torch.Size(shape).numel(), device, "Lower --size.")
        return SampleRNG(0, list(map(str, range(batch))), device).uniform(*shape).abs()

    class StandIns(dict[str, Tensor]):
        """Makes up the output of any layer that is asked for, and so lists those that were."""

        def __missing__(self, name: str) -> Tensor:
            layer = model.layer(name)
            if tuple(size) != model.space.size:
                layer = Extractor(model, [name], device, optimize=False).layers_at(size)[name]
            return self.setdefault(name, noise(layer.shape))

    return bound.dry_run(lambda: Activations(StandIns(), noise((model.space.channels, *size))))
