"""What one pass over real inputs learns about each unit of an objective."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
from PIL.Image import Image as Picture
from torch import Tensor

from cnnviz.analysis.ranking import TopK
from cnnviz.domains.datasets.items import Item
from cnnviz.domains.datasets.streaming import Stream
from cnnviz.models.extractor import Extractor
from cnnviz.models.placement import Box, box_around, sees_input
from cnnviz.objectives.base import Activations, Objective

BINS = 96

Tag = TypeVar("Tag")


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


class Survey:
    def __init__(self, objective: Objective, units: int, count: int, device: torch.device) -> None:
        self.objective, self.units = objective, units
        self._everyone = objective.select(range(units), device)
        self.most, self.least = TopK(count, units), TopK(count, units)
        self.histograms = Histograms()

    def add(self, items: Sequence[Item], activations: Activations) -> None:
        table = self._everyone.table(activations, self.units).cpu()
        self.most.add(items, table)
        self.least.add(items, -table)
        self.histograms.add(table)


@dataclass(frozen=True)
class Example:
    name: str
    #: From the plain float32 model.
    score: float
    #: Slices of the input as the model saw it: around the unit's strongest place, or its weakest.
    box: Box
    picture: Picture


def examples(
    extractor: Extractor, stream: Stream, wanted: Iterable[tuple[Tag, Objective, int, Item, int]]
) -> Iterator[tuple[Tag, Example]]:
    """Reads each input once more, for all the units that want it.

    Each wish is a tag, an objective, a unit of it, an input, and 1 for strongest or -1 for weakest.
    """
    wishes = defaultdict(list)
    for tag, objective, unit, item, sign in wanted:
        wishes[item].append((tag, objective, unit, sign))
    space, layers, device = stream.space, extractor.layers_at(stream.size), extractor.device
    for items, x in stream.batches(extractor.capacity(stream.size), iter(wishes)):
        with torch.no_grad():
            seen = extractor.exact(x.to(device))
        for row, item in enumerate(items):
            own = Activations({k: v[row, None] for k, v in seen.items()}, x[row, None].to(device))
            for tag, objective, unit, sign in wishes[item]:
                one = objective.select([unit], device)
                box, places = tuple(slice(0, n) for n in stream.size), one.places(own)
                if places is not None and math.prod(layers[one.layers[0]].size) > 1:
                    layer = layers[one.layers[0]]
                    amounts = (sign * places[0].cpu()).where(sees_input(layer), torch.nan)
                    box = box_around(
                        layer, int(amounts.nan_to_num(-torch.inf).argmax()), stream.size
                    )
                picture = space.renderer.draw_part(space.finish(x[row]), box)
                yield tag, Example(item.name, one.score(own).item(), box, picture)
