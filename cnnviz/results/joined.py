"""Several results as one labelled sheet, to compare them."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cnnviz.drawing.lettering import remarks
from cnnviz.drawing.sheets import Group, Key, Sheet
from cnnviz.errors import Error, require
from cnnviz.io.reading import read_picture
from cnnviz.results.base import Analysis, BaseResult
from cnnviz.results.folder import FILE_KEYS, FORMAT, INDEX, Entry
from cnnviz.results.result import caption_of

LONGEST_ROW = 10

Joinable = BaseResult | str | os.PathLike[str]


@dataclass(repr=False, kw_only=True)
class Joined(Analysis):
    """What `join` returns.

    Attributes:
        parts: Each label with its result.

    Example:
        >>> net = viz.load("digits")
        >>> [label for label, _ in viz.join({"first": viz.kernels(net)}).parts]
        ['first']
    """

    parts: list[tuple[str, BaseResult]]

    def sheet(self) -> Sheet:
        groups, keys = list[Group](), list[Key]()
        for label, result in self.parts:
            sheet = result.sheet()
            first, *rest = (
                replace(each, columns=each.columns or min(len(each.cells), LONGEST_ROW) or None)
                for each in sheet.groups
            )
            heading = "\n".join(filter(None, [label, remarks(result.settings), first.heading]))
            groups += [replace(first, heading=heading), *rest]
            keys += sheet.keys
        return Sheet(groups, keys=list(dict.fromkeys(keys)))

    def entries(self) -> Iterator[Entry]:
        for label, result in self.parts:
            for entry in result.entries():
                settings = {**result.settings, **entry.settings}
                yield replace(entry, details=entry.details | {"label": label}, settings=settings)


@dataclass(repr=False, kw_only=True)
class _Saved(Analysis):
    """The pictures and records of a folder of results."""

    found: list[Entry]

    def sheet(self) -> Sheet:
        return Sheet([Group([(each.picture, caption_of(each.record())) for each in self.found])])

    def entries(self) -> Iterator[Entry]:
        return iter(self.found)


def join(results: Mapping[str, Joinable] | Sequence[Joinable]) -> Joined:
    """Sets results one above another in a single figure, each under its label.

    Args:
        results: A dict from labels to results of any kind, or to folders that they were saved in.
            In a list, a result is labelled with its model and weights, and a folder with its name.

    Example:
        >>> net = viz.load("digits")
        >>> one, other = (viz.maximize(net, viz.Class([3, 8]), seed=n, steps=20) for n in (0, 1))
        >>> viz.join({"seed 0": one, "seed 1": other}).save("seeds.pdf").name
        'seeds.pdf'
    """
    require(
        isinstance(results, Mapping | list | tuple) and results,
        "join takes a dict or a list of results, with one at least.",
    )
    pairs = results.items() if isinstance(results, Mapping) else ((_label(r), r) for r in results)
    parts = [(str(label), _opened(each)) for label, each in pairs]
    problems = [text for _, each in parts for text in each.problems]
    settings = {"method": "join", "labels": [label for label, _ in parts]}
    return Joined(settings=settings, problems=problems, parts=parts)


def _label(given: Any) -> str:
    if isinstance(given, BaseResult):
        return ", ".join(
            given.settings[key] for key in ("model", "weights") if key in given.settings
        )
    return Path(os.path.abspath(str(given))).name  # noqa: PTH100


def _opened(given: Any) -> BaseResult:
    if isinstance(given, BaseResult):
        return given
    require(isinstance(given, str | os.PathLike), f"A {type(given).__name__} is not a result.")
    try:
        index = json.loads(Path(given, INDEX).read_bytes())
        version, settings = index["format"], dict(index["settings"])
        records = [(each["unit"], Path(each["file"]).name, each) for each in index["results"]]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise Error(f"{given} is not a folder of results: it needs cnnviz's {INDEX}.") from error
    require(version == FORMAT, f"{given} is from a newer cnnviz (format {version}). Upgrade.")
    found = [
        Entry(
            unit,
            read_picture(Path(given, file)),
            record["score"],
            details={k: v for k, v in record.items() if k not in (*FILE_KEYS, "settings")},
            settings=record.get("settings", {}),
        )
        for unit, file, record in records
    ]
    return _Saved(settings=settings, found=found)
