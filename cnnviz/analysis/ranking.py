"""Finds the real inputs that score highest and lowest, for all units in one pass."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from cnnviz.domains.datasets.items import Item
from cnnviz.domains.datasets.streaming import Stream
from cnnviz.models.extractor import Extractor
from cnnviz.objectives.base import Activations, Objective


class TopK:
    """For each unit, the `count` highest scores so far, and whose they are."""

    def __init__(self, count: int, units: int) -> None:
        self._count = count
        #: (rank, units).
        self.scores = torch.empty(0, units)
        self._serials = torch.empty(0, units, dtype=torch.long)
        self._items: dict[int, Item] = {}
        self.seen = 0

    def add(self, items: Sequence[Item], table: Tensor) -> None:
        serials = torch.arange(self.seen, self.seen + len(items))
        self._items.update(zip(serials.tolist(), items, strict=True))
        self.seen += len(items)
        scores = torch.cat([self.scores, table.nan_to_num(-torch.inf)])
        self.scores, order = scores.topk(min(self._count, len(scores)), dim=0)
        owners = torch.cat([self._serials, serials[:, None].expand_as(table)])
        self._serials = owners.gather(0, order)
        if len(self._items) > 2 * self._serials.numel():
            self._items = {each: self._items[each] for each in self._serials.unique().tolist()}

    def of(self, unit: int) -> list[Item]:
        return [self._items[serial] for serial in self._serials[:, unit].tolist()]


def scan(
    extractor: Extractor, stream: Stream, report: Callable[[int, int], None] = lambda *_: None
) -> Iterator[tuple[list[Item], Activations]]:
    """Each batch of the stream with its activations. `report` gets the count and the total."""
    done = 0
    for items, x in stream.batches(extractor.capacity(stream.size), skim=True):
        x = x.to(extractor.device)
        with torch.no_grad():
            activations = Activations(extractor(x), x)
        yield items, activations
        done += len(items)
        seen = done + len(stream.problems)
        report(seen, stream.total or seen + 1)


def rescored(
    extractor: Extractor, objective: Objective, unit: int, x: Tensor
) -> tuple[Tensor, Activations]:
    """One unit's scores for a few inputs, from the plain float32 model."""
    x = x.to(extractor.device)
    with torch.no_grad():
        activations = Activations(extractor.exact(x), x)
        return objective.select([unit] * len(x), x.device).score(activations).cpu(), activations
