"""The digit experiment: five figures from the bundled network, with nothing to download."""

import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from cnnviz.io import outputs
from cnnviz.methods.fool import percent, top_predictions
from cnnviz.methods.maximize import maximize
from cnnviz.models.extractor import Extractor
from cnnviz.models.hardware import CPU, isolated
from cnnviz.models.layers import LOGITS
from cnnviz.models.loading.load import load
from cnnviz.models.model import Model
from cnnviz.objectives.units import Class, Filter, Neuron
from cnnviz.options import documented
from cnnviz.results.result import Result

#: The constraints of the last three steps. Only the first two depart from the defaults.
CLASS_STEPS: dict[str, dict[str, Any]] = {
    "unconstrained": {"raw": True},
    "l1": {"raw": True, "l1": 0.8},
    "default": {},
}


@documented("demo")
def demo(folder: str | os.PathLike[str] = "demo", *, seed: int = 0) -> list[Path]:
    """Draws the digit experiment as five figures, from the bundled network.

    Returns:
        The figures' paths.

    Example:
        >>> [path.stem for path in viz.demo("demo")][:2]
        ['1-filters', '2-neurons']
    """
    outputs.check_writable(Path(folder, "1-filters.png"))
    with isolated(CPU):
        figures = _figures(load("digits"), seed)
        return [save(Path(folder, f"{name}.png")) for name, save in figures]


def _figures(model: Model, seed: int) -> Iterator[tuple[str, Callable[[Path], Path]]]:
    extractor = Extractor(model, [LOGITS], CPU)

    def units(result: Result, title: str) -> Callable[[Path], Path]:
        captions = [
            each.unit.partition(" ")[2] + ", dead" * (not each.alive) for each in result.outcomes
        ]
        return functools.partial(result.save, title=title, captions=captions, columns=10)

    def classes(step: str, title: str) -> Callable[[Path], Path]:
        result = maximize(model, Class(), seed=seed, **CLASS_STEPS[step])
        verdicts = (top_predictions(extractor, x[None])[0] for x in result.inputs)
        captions = [
            f"class {digit}\nread as {name}, {percent(chance)}"
            for digit, (name, chance) in enumerate(verdicts)
        ]
        return functools.partial(result.save, title=title, captions=captions, columns=5)

    yield "1-filters", units(
        maximize(model, Filter("relu2"), seed=seed),
        "1. What excites each filter of the second layer: textures\n"
        "A filter sees 8x8 pixels and is scored everywhere at once, so its small pattern repeats.",
    )  # fmt: skip
    yield "2-neurons", units(
        maximize(model, Neuron("relu3"), seed=seed),
        "2. What excites each hidden neuron: larger patterns\n"
        "A fully connected neuron sees the whole picture, so it can ask for strokes in set places.",
    )  # fmt: skip
    yield "3-classes-unconstrained", classes(
        "unconstrained",
        "3. What excites each class, with no constraint: noise\n"
        "The network is sure that these are digits. It never had to learn what is not one.",
    )  # fmt: skip
    yield "4-classes-l1", classes(
        "l1",
        "4. The same under L1 alone: strokes appear\n"
        "L1 charges for brightness, so pixels that add little to the score turn black.",
    )  # fmt: skip
    yield "5-classes-default", classes(
        "default",
        "5. The same under cnnviz's defaults: digits\n"
        "Strokes must also be smooth, and still work when shifted, scaled, turned and blurred.",
    )  # fmt: skip
