"""Reads options.toml, where each option is described once, and fills docstrings from it.

It needs no torch, so that the command line's help starts at once.
"""

import inspect
import re
import textwrap
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple


class Option(NamedTuple):
    meaning: str
    #: As Python source.
    example: str
    default: str | None = None


OPTIONS = {
    name: Option(**entry)
    for name, entry in tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8")).items()
}


def described(call: str, name: str) -> Option:
    return OPTIONS.get(f"{call}.{name}") or OPTIONS[name]


def documented[Documented: Callable[..., Any]](call: str) -> Callable[[Documented], Documented]:
    """Adds to a docstring's Args each parameter that it lacks, as `call` takes it."""

    def decorate(thing: Documented) -> Documented:
        text = inspect.cleandoc(thing.__doc__ or "")
        entries = "".join(
            f"\n{_entry(call, parameter)}"
            for name, parameter in inspect.signature(thing).parameters.items()
            if name != "self" and f"\n    {name}: " not in text
        )
        prose, rest = re.split(r"(?=\n\n(?:Returns|Example):)|$", text, maxsplit=1)
        thing.__doc__ = prose + "\n\nArgs:" * ("\nArgs:" not in prose) + entries + rest
        return thing

    return decorate


def options_of[**Arguments, Returned](
    method: Callable[Arguments, Any],
) -> Callable[[Callable[..., Returned]], Callable[Arguments, Returned]]:
    """Spells out a function's `**options`, for help() and completion, as those of a class."""

    def decorate(function: Any) -> Any:
        own = inspect.signature(function)
        *named, _ = own.parameters.values()
        theirs = inspect.signature(method).parameters.values()
        keywords = [each for each in theirs if each.kind is each.KEYWORD_ONLY]
        function.__signature__ = own.replace(parameters=[*named, *keywords])
        return function

    return decorate


def _entry(call: str, parameter: inspect.Parameter) -> str:
    option, default = described(call, parameter.name), parameter.default
    text = f"{parameter.name}: {option.meaning}"
    if default is not parameter.empty:
        text += f" Default: {option.default if default in (None, ()) else repr(default)}."
    # An example is kept on one line, so that it can be copied.
    text += f" Example: `{parameter.name}={option.example}`.".replace(" ", "\0").replace(
        "\0", " ", 1
    )
    indents: dict[str, Any] = {"initial_indent": " " * 4, "subsequent_indent": " " * 8}
    return textwrap.fill(
        text, 92, break_long_words=False, break_on_hyphens=False, **indents
    ).replace("\0", " ")
