"""Takes a `DataLoader`'s batches apart again, into just the samples that it yields."""

import copy
import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, default_collate

from cnnviz.errors import Error, first_line, require

INPUT_KEYS = ("pixel_values", "image", "img", "input", "text", "sentence", "x")


def input_of(value: Any) -> Any:
    """A sample or a batch without its labels."""
    if isinstance(value, Mapping):
        keys = [key for key in INPUT_KEYS if key in value]
        require(keys, f"It has none of the keys {', '.join(INPUT_KEYS)}.")
        return value[keys[0]]
    return value[0] if isinstance(value, tuple | list) else value


def expected_count(loader: DataLoader[Any]) -> int | None:
    """Without drawing from its sampler, which would change what it yields."""
    with suppress(TypeError):
        return min(len(loader.sampler), len(loader) * loader.batch_size)  # type: ignore[arg-type,operator]
    return None


def keeps_indices(loader: DataLoader[Any]) -> bool:
    """A `collate_fn` of the user's may sort a batch, or drop from it."""
    return loader.collate_fn is default_collate and not isinstance(loader.dataset, IterableDataset)


def samples_from(loader: DataLoader[Any], rank: int) -> Iterator[tuple[int, Any]]:
    """Each with its index in the dataset or, where that cannot be known, its place in the run."""
    drawn, places = deque[list[Any]](), itertools.count()
    twin = copy.copy(loader)
    vars(twin).update(_iterator=None, persistent_workers=False, in_order=True)
    if loader.batch_sampler is not None and keeps_indices(loader):
        vars(twin)["batch_sampler"] = _Noting(loader.batch_sampler, drawn)
    try:
        for batch in twin:
            indices, samples = drawn.popleft() if drawn else [], _unbatched(batch, loader, rank)
            for sample, index in zip(samples, indices or places, strict=False):
                # A view would keep its whole batch in memory.
                kept = sample.clone() if isinstance(sample, Tensor) else sample
                yield int(index) if isinstance(index, Tensor) else index, kept
    except Exception as error:
        raise Error(f"The DataLoader failed. {first_line(error)}") from error


def _unbatched(batch: Any, loader: DataLoader[Any], rank: int) -> Any:
    if loader.batch_sampler is None and getattr(input_of(batch), "ndim", 0) <= rank:
        return [batch]
    if not isinstance(batch, tuple | list):
        return input_of(batch)
    # A `collate_fn` may give a list of samples, all of a kind, where torch's gives columns.
    kinds = {_kind_of(each) for each in batch}
    (_, ndim, _), *others = kinds
    is_samples = not others and ndim <= rank and loader.collate_fn is not default_collate
    return batch if is_samples or isinstance(batch[0], str) else batch[0]


def _kind_of(value: Any) -> tuple[type, int, Any]:
    while isinstance(value, tuple | list) and value:
        value = value[0]
    kind = object if hasattr(value, "getbands") else type(value)
    return kind, getattr(value, "ndim", 0), getattr(value, "dtype", None)


class _Noting:
    def __init__(self, batches: Iterable[Any], drawn: deque[list[Any]]) -> None:
        self._batches, self._drawn = batches, drawn

    def __len__(self) -> int:
        return len(self._batches)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Any]:
        for indices in self._batches:
            self._drawn.append(list(indices))
            yield indices
