"""The real inputs that most and least excite a unit, beside its synthetic one."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from cnnviz.analysis.scan import Scan, scan
from cnnviz.methods.maximize import maximize
from cnnviz.methods.presets import STEPS
from cnnviz.methods.schedule import steps_for
from cnnviz.models.model import Model, require_model
from cnnviz.objectives.base import ObjectiveLike
from cnnviz.options import documented
from cnnviz.progress import ProgressCallback, keeping_work
from cnnviz.results.folder import Entry
from cnnviz.results.result import Result


@dataclass(repr=False, kw_only=True)
class Exemplars(Scan):
    """What `exemplars` returns: a `Scan` whose figure begins each row with a synthetic picture.

    Attributes:
        synthetic: The `Result` of `maximize` for the same units, unless that was turned off.

    Example:
        >>> net, data = viz.load("digits"), torch.rand(10, 1, 28, 28)
        >>> viz.exemplars(net, data, viz.Class(3), steps=20).synthetic.units
        ['class 3']
    """

    synthetic: Result | None = None

    def _entries(self, unit: int) -> Iterator[Entry]:
        name, drawn = self.units[unit], self.synthetic
        # After Ctrl-C, only some units have been drawn.
        if drawn and (made := next((each for each in drawn.outcomes if each.unit == name), None)):
            made = drawn.outcomes[unit] if len(drawn) == len(self.units) else made
            details = made.record() | {"kind": "synthetic" if made.alive else "dead"}
            yield Entry(name, made.drawn(drawn.space), made.score, details=details)
        yield from super()._entries(unit)


@documented("exemplars")
def exemplars(
    model: Model,
    data: Any,
    objective: ObjectiveLike,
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
    """Finds each unit's strongest and weakest real inputs, and draws it as `maximize` does.

    Returns:
        An `Exemplars`. After Ctrl-C, `Interrupted` holds what was found so far.

    Example:
        >>> net, data = viz.load("digits"), torch.rand(10, 1, 28, 28)
        >>> found = viz.exemplars(net, data, viz.Filter("relu2", [3, 4]), count=2, steps=20)
        >>> [len(examples) for examples in found.most]
        [2, 2]
    """
    model = require_model(model)
    running: dict[str, Any] = {"seed": seed, "device": device, "precision": precision}
    running["progress"] = progress
    steps_for(quality, steps, STEPS)  # A mistake in these should not wait for the scan.
    found: Scan | None = None

    def result(latest: Any) -> Exemplars | None:
        """`latest` is of the scan until that is complete, and then of the drawing."""
        scanned, drawn = (found, latest) if found else (latest, None)
        if scanned is None:
            return None
        scanned.settings["method"] = "exemplars"
        return Exemplars(**vars(scanned), synthetic=drawn)

    with keeping_work(result):
        found = scan(model, data, objective, count=count, **running)
        effort: dict[str, Any] = {"quality": quality, "steps": steps, "diverse": 1}
        whole = result(maximize(model, objective, **effort, **running) if synthetic else None)
    assert whole
    return whole
