"""Reads any number of real inputs in batches, ahead of the network that takes them."""

import itertools
import math
import os
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from cnnviz.domains.changes import noting_changes, recorded
from cnnviz.domains.datasets.items import Item
from cnnviz.domains.datasets.loaders import expected_count, keeps_indices
from cnnviz.domains.datasets.sources import NORMALIZED, Normalized, is_indexed, items_in
from cnnviz.domains.space import Space
from cnnviz.errors import Ambiguous, Error, first_line, require

Batch = tuple[list[Item], Tensor]
#: The items that could be read, their inputs, and why each other one could not.
_Chunk = tuple[list[Item], Tensor, list[str]]

MOST_READERS = 16


class Stream:
    """Inputs at one size, in 0..1. One that cannot be read is left out and noted in `problems`."""

    def __init__(self, data: Any, space: Space, size: Sequence[int] | None = None) -> None:
        self._is_normalized = isinstance(data, Normalized)
        data = data.data if self._is_normalized else data
        self.data, self.space, self.size = data, space, size or space.size
        self.problems: list[str] = []
        self._changes: Counter[str] = Counter()
        self.is_path = isinstance(data, str | os.PathLike)
        self.name = Path(data).resolve().name if self.is_path else type(data).__name__
        #: None for a dataset that can only be iterated.
        self.total = expected_count(data) if isinstance(data, DataLoader) else None
        if self.is_path or is_indexed(data):
            self.total = sum(1 for _ in self.items())
        require(
            self.total != 0,
            f"Found no {space.noun} in {data if self.is_path else 'what was given'}.",
        )

    def items(self) -> Iterator[Item]:
        return items_in(self.data, self.space, is_normalized=self._is_normalized)

    def of_dataset(self) -> Stream:
        """A loader's data, in the dataset's own order."""
        dataset = self.data.dataset
        return Stream(
            Normalized(dataset) if self._is_normalized else dataset, self.space, self.size
        )

    def read(self, item: Item, *, skim: bool = False) -> Tensor:
        with noting_changes() as changes:
            x = (self.space.reader.skim if skim else self.space.reader.read)(
                item.source(), self.size
            )
        item.changes[:] = changes
        return x

    def settings(self) -> dict[str, Any]:
        """What reading did to the data so far, and to how many inputs."""
        kinds: Counter[str] = Counter()
        for change, count in self._changes.items():
            kinds[change.partition(" to ")[0]] += count
        counted = [f"{count:,} {kind}" for kind, count in kinds.items()]
        found: dict[str, Any] = recorded(list(self._changes) if self.total == 1 else counted)
        if isinstance(self.data, DataLoader) and not keeps_indices(self.data):
            found["named_by"] = "place in the loader's run"
        return found if self.is_path else found | {"normalized": NORMALIZED in kinds}

    def sample(self, count: int) -> Tensor:
        """At most `count` inputs, spread evenly over the data."""
        stride = math.ceil((self.total or 1) / count)
        items = itertools.islice(self.items(), 0, stride * count, stride)
        batches = list(self.batches(count, items))
        self._changes.update(text for some, _ in batches for item in some for text in item.changes)
        return torch.cat([x for _, x in batches])

    def glimpse(self) -> Tensor:
        """A few inputs, read in this thread, so that a dataset's random transforms repeat."""
        return self._read_all(list(itertools.islice(self.items(), 8)))[1]

    def batches(
        self, size: int, items: Iterator[Item] | None = None, *, skim: bool = False
    ) -> Iterator[Batch]:
        """Of all the data, or of some items of it."""
        is_all, items = items is None, items or self.items()
        readers, found = min(MOST_READERS, torch.get_num_threads()), False
        pending: deque[Future[_Chunk]] = deque()
        pool = ThreadPoolExecutor(readers)
        try:
            while True:
                while len(pending) <= readers and (chunk := list(itertools.islice(items, size))):
                    pending.append(pool.submit(self._read_all, chunk, skim))
                if not pending:
                    break
                good, x, problems = pending.popleft().result()
                self.problems += problems
                self._changes.update(change for item in good if is_all for change in item.changes)
                if good:
                    found = True
                    yield good, x
        finally:
            pool.shutdown(cancel_futures=True)
        require(found, " ".join([f"No {self.space.noun} could be read.", *self.problems[:1]]))

    def _read_all(self, items: Sequence[Item], skim: bool = False) -> _Chunk:
        good, inputs, problems = [], [], []
        for item in items:
            try:
                inputs.append(self.read(item, skim=skim).numpy())
                good.append(item)
            except Ambiguous:
                raise
            except Exception as error:  # A dataset's own code may raise anything.
                cause = str(error) if isinstance(error, Error) else first_line(error)
                is_named = Path(item.name).name in cause and not item.name.isdecimal()
                problems.append(cause if is_named else f"{item.name}: {cause}")
        # Stacked by numpy, since torch would start a team of threads that spin beside the readers.
        return good, torch.from_numpy(np.stack(inputs)) if good else torch.empty(0), problems
