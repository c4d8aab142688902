"""How a user's files and values become inputs."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cnnviz.domains.datasets.items import Item, held
from cnnviz.errors import require
from cnnviz.io.folders import files_at
from cnnviz.io.reading import name_of
lazy from cnnviz.domains.space import Space


@dataclass(frozen=True)
class Reader(ABC):
    """Reads the inputs of one space."""

    space: Space

    def preparing(
        self, fit: str | None, invert: bool | None, levels: Sequence[float] | None = None
    ) -> Reader:
        """This reader, preparing its inputs as a user has asked."""
        require(
            fit is None and levels is None and not invert,
            f"fit, invert and levels are for pictures, not a {self.space.noun}.",
        )
        return self

    def preparation(self) -> dict[str, Any]:
        """What was asked of `preparing`, for the record."""
        return {}

    def name_of(self, source: Any) -> str:
        return name_of(source)

    def size_of(self, source: Any) -> tuple[int, ...]:
        """The size that a user's input has as it is."""
        return self.space.size

    def is_normalized(self, value: Any) -> bool:
        """Whether a dataset's value has been through the model's mean and std."""
        return False

    def unnormalized(self, value: Any) -> Tensor:
        gain, offset = self.space.normalization()
        return self.space.finish((torch.as_tensor(value).detach().cpu() - offset) / gain)

    def items_at(self, path: Path) -> Iterator[Item]:
        """The inputs in a file, or in a folder and those under it."""
        for name, file in files_at(path, self.suffixes()):
            yield Item(name, held(file))

    def holds_several(self, path: Path) -> bool:
        """Whether a file that is named among other inputs stands for many."""
        return False

    def suffixes(self) -> Collection[str]:
        """Of the files that hold this kind of input."""
        return {self.space.renderer.data_suffix}

    @abstractmethod
    def read(self, source: Any, size: Sequence[int]) -> Tensor:
        """A user's input as (channels, *size) values in 0..1."""

    def skim(self, source: Any, size: Sequence[int]) -> Tensor:
        """As `read`, or nearly so where that is far faster. It serves to rank many inputs."""
        return self.read(source, size)

    @abstractmethod
    def read_mask(self, source: Any, size: Sequence[int]) -> Tensor:
        """A user's mask as (1 or channels, *size) weights in 0..1."""
