"""Turns the text of an option into the value that the library takes."""

import ast
import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

import click


class Parsed(click.ParamType):  # type: ignore[type-arg]
    """A value read by `parse`, which raises ValueError on anything unlike `example`."""

    def __init__(self, name: str, parse: Callable[[str], Any], example: str) -> None:
        self.name, self._parse, self._example = name, parse, example

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except ValueError, SyntaxError, ZeroDivisionError:
            self.fail(f"{value!r} should look like {self._example}.", param, ctx)


class Units:
    """Numbers, ranges and names. Ranges unfold lazily, so an absurd one is refused at once."""

    def __init__(self, text: str, *, names: bool = False) -> None:
        self._groups: list[Iterable[int | str]] = []
        self._names = names
        for item in filter(None, map(str.strip, text.split(","))):
            if bounds := re.fullmatch(r"(\d+)(?:\s*-\s*(\d+))?", item):
                self._groups.append(range(int(bounds[1]), int(bounds[2] or bounds[1]) + 1))
            elif names:
                self._groups.append([item])
            else:
                raise ValueError(item)
        if not self._groups or not all(self._groups):
            raise ValueError(text)

    def __iter__(self) -> Any:
        """Where there are names, a number may be one, so it stays text."""
        units = itertools.chain.from_iterable(self._groups)
        return map(str, units) if self._names else units


#: Stands for every unit of a layer.
ALL = object()


def _units(names: bool) -> Callable[[str], object]:
    return lambda text: ALL if text == "all" else Units(text, names=names)


def _numbers(kind: Callable[[str], Any], separators: str) -> Callable[[str], tuple[Any, ...]]:
    return lambda text: tuple(map(kind, re.split(separators, text.strip("()[] "))))


def _extra_input(text: str) -> object:
    return Path(text) if text.endswith(".npy") else ast.literal_eval(text)


def _weighted(text: str) -> tuple[str, float]:
    """Only a number after the last colon is a weight, so a drive letter's colon is safe."""
    match = re.fullmatch(r"(.+):(-?[\d.]+(?:[eE][-+]?\d+)?)", text)
    return (match[1], float(match[2])) if match else (text, 1.0)


def some_of(choices: Sequence[str]) -> Parsed:
    def parse(text: str) -> list[str]:
        names = map(str.strip, text.split(","))
        return [text] if text == "all" else [choices[choices.index(name)] for name in names]

    return Parsed("names", parse, f"{', '.join(choices)} or all")


WEIGHTED = Parsed("weighted", _weighted, "name or name:0.5")
EXTRA_INPUT = Parsed("value", _extra_input, "age.npy, 0.5 or True")
SHARE = Parsed("share", lambda text: float(Fraction(text)), "0.03 or 8/255")
INDICES = Parsed("list", _units(names=False), "7, 0-15,40 or all")
CLASSES = Parsed("list", _units(names=True), "flamingo, 0-9,130 or all")
SHAPE = Parsed("CxHxW", _numbers(int, "[xX,]"), "1x28x28")
POSITION = Parsed("Y,X", _numbers(int, ","), "3,5")
FLOATS = Parsed("numbers", _numbers(float, ","), "0.5 or 0.485,0.456,0.406")


def is_several(units: Any) -> bool:
    return units is ALL or len(list(itertools.islice(units, 2))) > 1


def chosen(units: object) -> Any:
    """The library takes no index to mean all."""
    return None if units is ALL else units
