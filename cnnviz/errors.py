"""The errors that cnnviz raises on purpose."""

import difflib
import importlib
import math
import numbers
from collections.abc import Iterable
from typing import Any


class Error(ValueError):
    """A request that cannot be met. The message names the cause and the way out.

    Example:
        >>> net = viz.load("digits")
        >>> try:
        ...     viz.maximize(net, viz.Filter("relu2", 50))
        ... except viz.Error as error:
        ...     print(error)
        There is no filter 50: relu2 has 50, numbered 0-49.
    """


class Ambiguous(Error):
    """Data that can be read in two ways. Leaving out one input would not settle it for the rest."""


class Notice(UserWarning):
    """Something that cnnviz did for good reason, and that its user should know of."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a long call.

    Attributes:
        result: The work as it stood.

    Example:
        >>> net = viz.load("digits")
        >>> try:
        ...     result = viz.maximize(net, viz.Class(3), steps=20)
        ... except viz.Interrupted as interruption:
        ...     result = interruption.result
    """

    def __init__(self, result: Any) -> None:
        super().__init__()
        self.result = result


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence with the known names most like `name`, or nothing if none comes close."""
    spellings = {candidate.lower(): candidate for candidate in known}
    close = difflib.get_close_matches(name.lower(), spellings, n=4)
    close += [candidate for candidate in spellings if name.lower() in candidate][:4]
    names = [spellings[candidate] for candidate in dict.fromkeys(close)]
    return f" Nearest: {', '.join(names[:5])}." if names else ""


def require(condition: object, message: str) -> None:
    if not condition:
        raise Error(message)


def require_choice(what: str, value: str, choices: Iterable[str]) -> None:
    require(value in choices, f"Unknown {what} {value!r}. Choose from {', '.join(choices)}.")


def require_count(name: str, value: object, limit: int = 1_000_000, least: int = 1) -> None:
    require(
        isinstance(value, numbers.Integral) and least <= int(value) <= limit,
        f"{name} must be a whole number from {least} to {limit:,}, not {value}.",
    )


def require_within(name: str, value: Any, limit: float = math.inf, least: float = 0) -> None:
    require(
        isinstance(value, numbers.Real) and least <= float(value) < limit,
        f"{name} must be at least {least}"
        + (f" and under {limit}" if limit < math.inf else "")
        + f", not {value}.",
    )


def from_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise Error(
            f"This needs {module.partition('.')[0]}, from cnnviz's {extra} extra. In cnnviz's "
            f"folder, run: pip install '.[{extra}]'"
        ) from error


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote."""
    return f"{type(error).__name__}: {next(iter(str(error).strip().splitlines()), '')[:300]}"


def damaged(path: object, error: Exception | None) -> Error:
    detail = f" {first_line(error)}" if error else ""
    return Error(f"Cannot read {path}: it is truncated, or not a checkpoint.{detail}")


def shape_text(shape: Iterable[int]) -> str:
    return "x".join(map(str, shape))
