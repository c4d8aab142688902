"""What feeds a unit and what it pushes, measured on its own picture."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from cnnviz.models.extractor import Extractor
from cnnviz.models.layers import LOGITS, Layer
from cnnviz.models.model import Model
from cnnviz.objectives.base import Activations
from cnnviz.objectives.gradients import gradient_of
from cnnviz.objectives.units import Class, Filter

LINKS = 6


class Wiring:
    def __init__(
        self,
        model: Model,
        layer: str,
        previous: Layer | None,
        device: torch.device,
        precision: str,
    ) -> None:
        self._layer, self._previous = layer, previous.name if previous else None
        self._pushes = model.has_classes and layer != LOGITS
        self._pushes = self._pushes and model.layer(layer).leads_to(model.layer(LOGITS))
        names = [layer, *filter(None, [self._previous]), *[LOGITS] * self._pushes]
        self._network = Extractor(model, names, device, precision)
        self._takes_batches = model.graph.batch_limits == (1, math.inf)

    def links(self, units: Sequence[int], x: Tensor) -> list[dict[str, Any]]:
        if len(x) > 1 and not self._takes_batches:
            return [self.links([unit], each[None])[0] for unit, each in zip(units, x, strict=True)]
        x, index = x.to(self._network.device), torch.tensor(units, device=self._network.device)
        found: list[dict[str, Any]] = [{} for _ in units]
        seen = None
        if self._previous:
            seen, shares = self._contributions(self._previous, index, x)
            for record, row in zip(found, shares.cpu(), strict=True):
                record |= {"previous": self._previous, "feeds": _strongest(row)}
        if self._pushes:
            for record, row in zip(found, self._effects(index, x, seen).cpu(), strict=True):
                record |= {"pushes": _strongest(row), "all_pushes": row.nan_to_num(0, 0, 0)}
        return found

    def _contributions(
        self, previous: str, index: Tensor, x: Tensor
    ) -> tuple[dict[str, Tensor], Tensor]:
        """Activation times gradient for each earlier unit, as a share of all that is positive."""
        given: list[Tensor] = []

        def keep(output: Tensor) -> Tensor:
            given.append(output)
            return output

        seen = self._network.through(x, previous, keep)
        unit = Class(index) if self._layer == LOGITS else Filter(self._layer, index)
        unit = unit.bind(self._network.model, x.device).select(range(len(index)), x.device)
        scores = unit.score(Activations(seen, x)) + 0 * given[0].sum()
        product = (gradient_of(scores, given[0]) * given[0].detach()).float()[: len(x)]
        parts = product.reshape(*product.shape[:2], -1).sum(2).relu()
        return seen, parts / parts.sum(1, keepdim=True).clamp(min=1e-30)

    def _effects(self, index: Tensor, x: Tensor, seen: dict[str, Tensor] | None) -> Tensor:
        """How far each logit falls when the unit is silenced."""

        def silence(output: Tensor) -> Tensor:
            others = torch.arange(output.shape[1], device=x.device) != index[:, None]
            return output * others.view(*others.shape, *[1] * (output.ndim - 2))

        with torch.no_grad():
            before = (seen or self._network(x))[LOGITS].detach()
            after = self._network.through(x, self._layer, silence)[LOGITS]
        head = self._network.model.head
        return head.pooled(head.scores(before), before) - head.pooled(head.scores(after), after)


def _strongest(values: Tensor) -> list[tuple[int, float]]:
    best = values.nan_to_num(0, 0, 0).topk(min(LINKS, len(values)))
    pairs = zip(best.indices.tolist(), best.values.tolist(), strict=True)
    return [(index, value) for index, value in pairs if value > 0]


def responses(extractor: Extractor, unit: Filter, x: Tensor) -> Tensor:
    """(samples, channels): every unit of the layer, measured as this one is."""
    x = x.to(extractor.device)
    with torch.no_grad():
        return unit.bind(extractor.model, x.device).peers(Activations(extractor(x), x)).cpu()
