"""The real inputs that most and least excite a unit, beside its synthetic one."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from matplotlib.figure import Figure

from cnnviz.analysis.ranking import scan
from cnnviz.analysis.survey import Example, Survey, examples
from cnnviz.domains.datasets.streaming import Stream
from cnnviz.drawing.figures import Row, in_rows, sheet
from cnnviz.drawing.lettering import has_text
from cnnviz.errors import Interrupted, require_count
from cnnviz.methods.maximize import maximize
from cnnviz.models import hardware
from cnnviz.models.extractor import Extractor
from cnnviz.models.model import Model, require_model
from cnnviz.objectives.base import Objective, ScoreFunction, as_objective
from cnnviz.optim.run import Progress, ProgressCallback
from cnnviz.results.base import BaseResult, Entry
from cnnviz.results.result import Result

MOST_UNITS_DRAWN = 32
# Half precision may misplace near ties, so a few more than are wanted are scored again in float32.
SPARE = 1


@dataclass(repr=False, kw_only=True)
class Exemplars(BaseResult):
    units: list[str]
    #: For each unit, from the strongest down, and from the weakest up.
    most: list[list[Example]]
    least: list[list[Example]]
    synthetic: Result | None = None

    def _figure(self) -> Figure:
        rows: list[Row] = []
        for unit, name in enumerate(self.units[:MOST_UNITS_DRAWN]):
            cells = [
                (
                    each.picture,
                    f"{each.details['kind']} {each.score:.3g}\n{each.details.get('source', '')}",
                )
                for each in self._entries(unit)
            ]
            is_wide = any(has_text(picture) for picture, _ in cells)
            first, *rest = in_rows(cells, 4 if is_wide else 13)
            is_silent = not (self.most[unit][0].score or self.least[unit][0].score)
            rows += [Row(first.cells, name + ": zero on every example" * is_silent), *rest]
        title = f"What excites each unit most and least, of {self.settings['examples']:,} examples"
        if left_out := len(self.units[MOST_UNITS_DRAWN:]):
            title += f"\n{left_out} more units are not shown. A folder as output holds all."
        return sheet(title, rows, inches=1.15)

    def entries(self) -> Iterator[Entry]:
        for unit in range(len(self.units)):
            yield from self._entries(unit)

    def _entries(self, unit: int) -> Iterator[Entry]:
        name = self.units[unit]
        if self.synthetic and unit < len(self.synthetic):
            made = self.synthetic.outcomes[unit]
            picture = made.drawn(self.synthetic.space, self.synthetic.crop)
            kind = "synthetic" if made.alive else "dead"
            yield Entry(name, picture, made.score, details=made.record() | {"kind": kind})
        for kind, found in (("most", self.most[unit]), ("least", self.least[unit])):
            for each in found:
                box = [[side.start, side.stop] for side in each.box]
                details = {"kind": kind, "source": each.name, "box": box}
                yield Entry(name, each.picture, each.score, details=details)


def exemplars(
    model: Model,
    data: Any,
    objective: Objective | ScoreFunction,
    *,
    count: int = 6,
    synthetic: bool = True,
    quality: str = "standard",
    steps: int | None = None,
    seed: int = 0,
    device: str | torch.device | None = None,
    precision: str = "auto",
    progress: ProgressCallback | None = None,
) -> Exemplars:
    """Scans a folder, a list or a torch Dataset once, for all the objective's units together.

    It keeps the `count` strongest for each and half as many weakest. After Ctrl-C, `Interrupted`
    holds those among the inputs read so far.
    """
    model = require_model(model)
    space = model.space
    require_count("count", count, 100)
    device = hardware.pick_device(device, model.module)
    with hardware.working(device, seed):
        bound = as_objective(objective).bind(model, device).without_penalties()
        units, stream = bound.units(model), Stream(data, space)
        extractor = Extractor(model, bound.layers, device, precision)
        settings = {"method": "exemplars", **extractor.settings(space.size), "data": stream.name}
        survey = Survey(bound, len(units), count + SPARE, device)

        def report(done: int, total: int) -> None:
            if progress:
                progress(Progress(done, total, settings))

        report(0, stream.total or 1)
        try:
            for batch in scan(extractor, stream, report):
                survey.add(*batch)
        except KeyboardInterrupt:
            if not survey.most.seen:
                raise
            settings["interrupted"] = True
        settings |= {"examples": survey.most.seen} | stream.settings()
        kept = {1: count, -1: (count + 1) // 2}
        found: dict[tuple[int, int], list[Example]] = {}
        wanted = [
            ((unit, sign), bound, unit, item, sign)
            for sign, leaders in ((1, survey.most), (-1, survey.least))
            for unit in range(len(units))
            for item in leaders.of(unit)[: kept[sign] + SPARE]
        ]
        for tag, example in examples(extractor, stream, wanted):
            found.setdefault(tag, []).append(example)

    def ranked(sign: int) -> list[list[Example]]:
        each = (found[unit, sign] for unit in range(len(units)))
        return [sorted(some, key=lambda one: -sign * one.score)[: kept[sign]] for some in each]

    most, least = ranked(1), ranked(-1)
    result = Exemplars(
        settings=settings, problems=stream.problems, units=units, most=most, least=least
    )
    if synthetic and "interrupted" not in settings:
        effort: dict[str, Any] = {"quality": quality, "steps": steps, "seed": seed, "diverse": 1}
        try:
            result.synthetic = maximize(
                model, objective, device=device, precision=precision, progress=progress, **effort
            )
        except KeyboardInterrupt as interruption:
            result.synthetic, settings["interrupted"] = getattr(interruption, "result", None), True
    if "interrupted" in settings:
        raise Interrupted(result)
    return result
