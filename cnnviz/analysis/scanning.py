"""The one pass over real inputs, which ranks them for all of an objective's units together."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from PIL.Image import Image as Picture
from torch import Tensor

from cnnviz.analysis.summaries import Histograms, TopK
from cnnviz.domains.datasets.items import Item
from cnnviz.domains.datasets.streaming import Stream
from cnnviz.models.extractor import Extractor
from cnnviz.models.placement import Box, box_around, sees_input
from cnnviz.objectives.base import Activations, Objective

# Half precision may misplace near ties, so more than are wanted are scored again in float32.
SPARE = 1


@dataclass(frozen=True)
class Example:
    name: str
    #: From the float32 model.
    score: float
    #: Slices of the input as the model saw it: around the unit's strongest place, or its weakest.
    box: Box
    picture: Picture


class Scanner:
    """Keeps each unit's `most` strongest inputs, its `least` weakest, and its histogram."""

    def __init__(
        self, extractor: Extractor, stream: Stream, objective: Objective, most: int, least: int
    ) -> None:
        self._extractor, self._stream = extractor, stream
        parts = [(each, len(each.units(extractor.model))) for each in objective.separate()]
        self._tables = [(each.select(range(n), extractor.device), n) for each, n in parts]
        self._units = [(each, unit) for each, count in parts for unit in range(count)]
        #: By sign: 1 for the strongest, and -1 for the weakest.
        self._counts = {sign: count for sign, count in ((1, most), (-1, least)) if count}
        self._top = {s: TopK(n + SPARE, len(self._units)) for s, n in self._counts.items()}
        self.histograms, self.count = Histograms(), 0

    def read(
        self,
        report: Callable[[int, int], None] = lambda *_: None,
        keep: Callable[[list[Item], Tensor], None] = lambda *_: None,
    ) -> None:
        """`report` gets the count and the total, and `keep` each batch's (inputs, units) scores."""
        extractor, stream = self._extractor, self._stream
        for items, x in stream.batches(extractor.capacity(stream.size), skim=True):
            x = x.to(extractor.device)
            with torch.no_grad():
                seen = Activations(extractor(x), x)
                table = torch.cat([each.table(seen, n) for each, n in self._tables], 1).cpu()
            for sign, top in self._top.items():
                top.add(items, sign * table)
            self.histograms.add(table)
            keep(items, table)
            self.count += len(items)
            done = self.count + len(stream.problems)
            report(done, stream.total or done + 1)

    def ranked(self) -> tuple[list[list[Example]], list[list[Example]]]:
        """For each unit, from the strongest down; and from the weakest up."""
        found = defaultdict(list)
        for unit, sign, example in self.examples(SPARE):
            found[unit, sign].append(example)

        def best(sign: int) -> list[list[Example]]:
            count, units = self._counts.get(sign, 0), range(len(self._units))
            return [sorted(found[u, sign], key=lambda e: -sign * e.score)[:count] for u in units]

        return best(1), best(-1)

    def examples(self, spare: int = 0) -> Iterator[tuple[int, int, Example]]:
        """Reads each winner once more, in full, for all the units and signs that want it."""
        extractor, stream, wishes = self._extractor, self._stream, defaultdict(list)
        for sign, top in self._top.items():
            for unit in range(len(self._units)):
                for item in top.of(unit)[: self._counts[sign] + spare]:
                    wishes[item].append((unit, sign))
        for items, x in stream.batches(extractor.capacity(stream.size), iter(wishes)):
            batch = x.to(extractor.device)
            with torch.no_grad():
                seen = Activations(extractor.exact(batch), batch)
            for row, item in enumerate(items):
                own = seen.sample(row)
                for unit, sign in wishes[item]:
                    objective, place = self._units[unit]
                    one = objective.select([place], extractor.device)
                    box = self._box(one, own, sign)
                    picture = stream.space.renderer.draw_part(stream.space.finish(x[row]), box)
                    yield unit, sign, Example(item.name, one.score(own).item(), box, picture)

    def _box(self, objective: Objective, activations: Activations, sign: int) -> Box:
        size, places = self._stream.size, objective.places(activations)
        if places is not None:
            layer = self._extractor.layers_at(size)[objective.layers[0]]
            if math.prod(layer.size) > 1:
                amounts = (sign * places[0].cpu()).where(sees_input(layer), torch.nan)
                return box_around(layer, int(amounts.nan_to_num(-torch.inf).argmax()), size)
        return tuple(slice(0, extent) for extent in size)
