"""One call under several values of its options, as a contact sheet."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from cnnviz.errors import require
from cnnviz.progress import keeping_work
from cnnviz.results.result import Result

MOST_CASES = 100


def cases_of(sweep: Mapping[str, Sequence[Any]]) -> dict[str, dict[str, Any]]:
    """Every combination of the values, by its label."""
    require(
        isinstance(sweep, Mapping)
        and all(isinstance(values, list | tuple | range) and values for values in sweep.values()),
        'sweep takes a list of values for each option, such as {"seed": [0, 1, 2]}.',
    )
    combinations = list(itertools.islice(itertools.product(*sweep.values()), MOST_CASES + 1))
    require(len(combinations) <= MOST_CASES, f"A sweep has at most {MOST_CASES} cases.")
    cases = (dict(zip(sweep, values, strict=True)) for values in combinations)
    labelled = {", ".join(f"{k}={v}" for k, v in case.items()): case for case in cases}
    require(len(labelled) == len(combinations), "A sweep's values must differ.")
    return labelled


def contact_sheet(calls: Mapping[str, Callable[[], Result]], columns: int) -> Result:
    """Each unit or photo gets its cases side by side, `columns` to a row."""
    done: list[Result] = []

    def so_far(interrupted: Result | None) -> Result | None:
        results = [*done, interrupted] if interrupted else done
        labelled = [
            [replace(each, details=each.details | {"sweep": label}) for each in result.outcomes]
            for label, result in zip(calls, results, strict=False)
        ]
        outcomes = [each for row in itertools.zip_longest(*labelled) for each in row if each]
        return replace(results[0], outcomes=outcomes, columns=columns) if results else None

    with keeping_work(so_far):
        done.extend(call() for call in calls.values())
    whole = so_far(None)
    assert whole
    return whole
