"""One call under several values of its options, as a contact sheet."""

import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any

from PIL.Image import Image

from cnnviz.errors import require
from cnnviz.progress import keeping_work
from cnnviz.results.result import Result

MOST_CASES = 100


def cases_of(sweep: Mapping[str, Sequence[Any]]) -> dict[str, dict[str, Any]]:
    """Every combination of the values, by its label."""
    if isinstance(sweep, Mapping):  # An array stands for a list.
        sweep = {k: v.tolist() if hasattr(v, "tolist") else v for k, v in sweep.items()}
    require(
        isinstance(sweep, Mapping)
        and all(isinstance(values, list | tuple | range) and values for values in sweep.values()),
        'sweep takes a list of values for each option, such as {"seed": [0, 1, 2]}.',
    )
    combinations = list(itertools.islice(itertools.product(*sweep.values()), MOST_CASES + 1))
    require(len(combinations) <= MOST_CASES, f"A sweep has at most {MOST_CASES} cases.")
    cases = (dict(zip(sweep, values, strict=True)) for values in combinations)
    names = itertools.product(*(_names(option, values) for option, values in sweep.items()))
    labelled = dict(zip(map(", ".join, names), cases, strict=True))
    require(len(labelled) == len(combinations), "A sweep's values must differ.")
    return labelled


def _names(option: str, values: Sequence[Any]) -> list[str]:
    """A file goes by its name if that tells it from the rest, and a picture by its place."""

    def name(place: int, value: Any) -> str:
        if isinstance(value, Image) or getattr(value, "ndim", 0) > 0:
            return f"#{place + 1}"
        return f"{value:.6g}" if isinstance(value, float) else str(value)

    whole = [name(*each) for each in enumerate(values)]
    short = [PurePath(each).name if os.path.isfile(each) else each for each in whole]  # noqa: PTH113
    return [f"{option}={each}" for each in (short if len(set(short)) == len(whole) else whole)]


def contact_sheet(methods: Mapping[str, Callable[..., Result]], columns: int, *args: Any) -> Result:
    """Each unit or photo gets its cases side by side, `columns` to a row."""
    require(
        not any(getattr(each, "zoom", None) for each in methods.values()),
        "A zoom cannot be swept, since a contact sheet is a still. Sweep the dream without it.",
    )
    done: list[Result] = []

    def so_far(interrupted: Result | None) -> Result | None:
        results = [*done, interrupted] if interrupted else done
        labelled = [
            [replace(each, details=each.details | {"sweep": label}) for each in result.outcomes]
            for label, result in zip(methods, results, strict=False)
        ]
        outcomes = [each for row in itertools.zip_longest(*labelled) for each in row if each]
        return replace(results[0], outcomes=outcomes, columns=columns) if results else None

    with keeping_work(so_far):
        done.extend(method(*args) for method in methods.values())
    whole = so_far(None)
    assert whole
    return whole
