"""What is kept of any number of scores, in constant memory."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cnnviz.domains.datasets.items import Item

BINS = 96


class Histograms:
    """One for each unit. When a score falls outside, that unit's bins are merged to reach it."""

    def __init__(self) -> None:
        self.counts = self._centre = self._width = torch.empty(0)

    def add(self, table: Tensor) -> None:
        scores = table.T.nan_to_num(0, 0, 0)
        if not len(self.counts):
            self.counts = torch.zeros(len(scores), BINS)
            self._centre = scores.median(1, keepdim=True).values
            self._width = (self._centre.abs() * 2**-14).clamp(min=2**-100)
        reach = (scores - self._centre).abs().amax(1, keepdim=True) / self._width
        merged = (reach / (BINS / 2 - 1)).log2().ceil().clamp(min=0).exp2()
        if (merged > 1).any():
            places = ((torch.arange(BINS) - BINS // 2) / merged).floor().long() + BINS // 2
            self.counts = torch.zeros_like(self.counts).scatter_add_(1, places, self.counts)
            self._width = self._width * merged
        places = ((scores - self._centre) / self._width).floor().long() + BINS // 2
        self.counts.scatter_add_(1, places.clamp(0, BINS - 1), torch.ones_like(scores))

    def of(self, unit: int) -> tuple[Tensor, Tensor]:
        """The counts from the lowest score to the highest, and the edges of their bins."""
        first, last = self.counts[unit].nonzero()[[0, -1], 0].tolist()
        edges = self._centre[unit] + self._width[unit] * (torch.arange(first, last + 2) - BINS // 2)
        return self.counts[unit, first : last + 1].long(), edges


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
