"""The inputs in whatever a user gives as real data."""

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from cnnviz.domains.changes import note
from cnnviz.domains.datasets.items import Item, held
from cnnviz.domains.datasets.loaders import input_of, samples_from
from cnnviz.domains.space import Space
from cnnviz.errors import Ambiguous, require

NORMALIZED = "normalized already"

Entries = Iterator[tuple[int, Callable[[], Any]]]


@dataclass(frozen=True)
class Normalized:
    """Says that these tensors have been through the model's mean and std.

    Args:
        data: A list, a `Dataset` or a `DataLoader`.

    Example:
        >>> net = viz.load("digits")
        >>> batch = (torch.rand(10, 1, 28, 28) - net.space.mean[0]) / net.space.std[0]
        >>> viz.scan(net, viz.Normalized(batch), viz.Class(3)).settings["normalized"]
        True
    """

    data: Any


def items_in(data: Any, space: Space, *, is_normalized: bool = False) -> Iterator[Item]:
    """The inputs in a folder and those under it, in a file, a list, a dataset or a loader."""
    if isinstance(data, str | os.PathLike):
        require(Path(data).exists(), f"There is no folder {data}.")
        return space.reader.items_at(Path(data))
    if isinstance(data, list | tuple) and all(isinstance(each, str | os.PathLike) for each in data):
        return itertools.chain.from_iterable(_named(each, space) for each in data)
    require(
        isinstance(data, Iterable) or hasattr(data, "__getitem__"),
        f"Real examples are a folder, a list or a torch Dataset, not a {type(data).__name__}.",
    )
    entries: Entries
    if isinstance(data, DataLoader):
        entries = ((n, held(each)) for n, each in samples_from(data, len(space.shape)))
    elif is_indexed(data):
        entries = ((n, functools.partial(data.__getitem__, n)) for n in range(len(data)))
    else:
        entries = enumerate(map(held, data))
    return _from_dataset(entries, space, is_normalized)


def is_indexed(data: Any) -> bool:
    return (
        hasattr(data, "__len__")
        and hasattr(data, "__getitem__")
        and not isinstance(data, IterableDataset)
    )


def _named(source: str | os.PathLike[str], space: Space) -> Iterable[Item]:
    """One input, or a folder's. Text too long for a file's name makes `Path.is_dir` raise."""
    if os.path.isdir(source) or space.reader.holds_several(Path(source)):  # noqa: PTH112
        return space.reader.items_at(Path(source))
    return [Item(space.reader.name_of(source), held(source))]


def _from_dataset(entries: Entries, space: Space, is_normalized: bool) -> Iterator[Item]:
    """Unless the user has said, the first input shows whether all are normalized."""

    def source(entry: Callable[[], Any]) -> Any:
        value = input_of(entry())
        if is_normalized:
            note(NORMALIZED)
            return space.reader.unnormalized(value)
        if space.reader.is_normalized(value):
            raise Ambiguous(
                "Some of the tensors lie in 0..1, and some seem to be normalized. If all are, "
                "wrap the data in viz.Normalized."
            )
        return value

    for count, (index, entry) in enumerate(entries):
        if not (count or is_normalized):
            is_normalized = space.reader.is_normalized(_tried(entry))
        yield Item(str(index), functools.partial(source, entry))


def _tried(entry: Callable[[], Any]) -> Any:
    try:
        return input_of(entry())
    except Exception:
        return None  # It is named when its turn comes.
