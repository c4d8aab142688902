"""Each unit's strongest and weakest inputs in a dataset, and the spread of its scores."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from cnnviz.analysis.scanning import Example, Scanner
from cnnviz.domains.datasets.items import Item
from cnnviz.domains.datasets.streaming import Stream
from cnnviz.drawing.lettering import has_text
from cnnviz.drawing.sheets import Group, Sheet
from cnnviz.errors import require_count
from cnnviz.models import hardware
from cnnviz.models.extractor import Extractor
from cnnviz.models.model import Model, require_model
from cnnviz.objectives.base import ObjectiveLike
from cnnviz.objectives.binding import for_examples
from cnnviz.options import documented
from cnnviz.progress import Progress, ProgressCallback, keeping_work
from cnnviz.results.base import Analysis
from cnnviz.results.folder import Entry

MOST_UNITS_DRAWN, SIDE = 32, 126


@dataclass(repr=False, kw_only=True)
class Scan(Analysis):
    """What `scan` returns.

    Attributes:
        units: The caption of each unit.
        most: For each unit, its examples from the strongest down. Each has a `name`, a float32
            `score`, and a `picture` of the `box` in which the unit responds.
        least: The same, from the weakest up.
        histograms: For each unit, the counts of its scores and the edges of their bins.
        names: With `keep_scores`, the name of every input.
        scores: With `keep_scores`, (inputs, units), in the precision of the pass.

    Example:
        >>> net, data = viz.load("digits"), torch.rand(10, 1, 28, 28)
        >>> counts, edges = viz.scan(net, data, viz.Class(3)).histograms[0]
        >>> counts.sum().item() == len(data)
        True
    """

    units: list[str]
    most: list[list[Example]]
    least: list[list[Example]]
    histograms: list[tuple[Tensor, Tensor]] = field(default_factory=list)
    names: list[str] | None = None
    scores: Tensor | None = None

    def sheet(self) -> Sheet:
        groups = []
        for unit, name in enumerate(self.units[:MOST_UNITS_DRAWN]):
            cells = [
                (e.picture, f"{e.details['kind']} {e.score:.3g}\n{e.details.get('source', '')}")
                for e in self._entries(unit)
            ]
            columns = min(len(cells), 4 if any(has_text(picture) for picture, _ in cells) else 13)
            is_silent = not (self.most[unit][0].score or self.least[unit][0].score)
            groups.append(Group(cells, name + ": zero on every example" * is_silent, columns, SIDE))
        title = f"What excites each unit most and least, of {self.settings['examples']:,} examples"
        if left_out := len(self.units[MOST_UNITS_DRAWN:]):
            title += f"\n{left_out} more units are not shown. A folder as output holds all."
        return Sheet(groups, title)

    def entries(self) -> Iterator[Entry]:
        for unit in range(len(self.units)):
            yield from self._entries(unit)

    def _entries(self, unit: int) -> Iterator[Entry]:
        for kind, found in (("most", self.most[unit]), ("least", self.least[unit])):
            for each in found:
                box = [[side.start, side.stop] for side in each.box]
                details = {"kind": kind, "source": each.name, "box": box}
                yield Entry(self.units[unit], each.picture, each.score, details=details)


@documented("scan")
def scan(
    model: Model,
    data: Any,
    objective: ObjectiveLike,
    *,
    count: int = 6,
    keep_scores: bool = False,
    seed: int = 0,
    device: str | torch.device | None = None,
    precision: str = "auto",
    progress: ProgressCallback | None = None,
) -> Scan:
    """Scores every input of a dataset for all the objective's units, in one pass.

    Returns:
        A `Scan`. After Ctrl-C, `Interrupted` holds that of the inputs read so far.

    Example:
        >>> net, data = viz.load("digits"), torch.rand(10, 1, 28, 28)
        >>> units = [viz.Filter("relu2", [3, 4]), viz.Class(7)]
        >>> found = viz.scan(net, data, units, keep_scores=True)
        >>> found.scores.shape, len(found.most[0])
        (torch.Size([10, 3]), 6)
    """
    model = require_model(model)
    require_count("count", count, 100)
    device = hardware.pick_device(device, model.module)
    with hardware.working(device, seed):
        bound = for_examples(objective, model, device).without_penalties()
        units, stream = bound.units(model), Stream(data, model.space)
        extractor = Extractor(model, bound.layers, device, precision)
        settings = {"method": "scan", **extractor.settings(stream.size), "data": stream.name}
        scanner = Scanner(extractor, stream, bound, count, (count + 1) // 2)
        kept: list[tuple[list[str], Tensor]] = []

        def keep(items: list[Item], table: Tensor) -> None:
            kept.extend([([item.name for item in items], table)] * keep_scores)

        def report(done: int, total: int) -> None:
            if progress:
                progress(Progress(done, total, settings))

        def result() -> Scan:
            read = {"examples": scanner.count} | stream.settings()
            most, least = scanner.ranked()
            return Scan(
                settings=settings | read,
                problems=stream.problems,
                units=units,
                most=most,
                least=least,
                histograms=list(map(scanner.histograms.of, range(len(units)))),
                names=[name for names, _ in kept for name in names] if kept else None,
                scores=torch.cat([table for _, table in kept]) if kept else None,
            )

        report(0, stream.total or 1)
        with keeping_work(lambda _: result() if scanner.count else None):
            scanner.read(report, keep)
        return result()
