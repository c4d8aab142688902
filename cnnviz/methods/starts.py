"""Where a climb begins, and what it may change."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from cnnviz.errors import require
from cnnviz.io.colour import greyed
from cnnviz.objectives.units import rows
from cnnviz.spaces import Space
from cnnviz.tensors.rng import SampleRNG


@dataclass(frozen=True)
class Start:
    space: Space
    size: Sequence[int]
    #: One input for all samples or one for each; without any, faint noise.
    inputs: Tensor | None = None
    mask: Tensor | None = None

    @classmethod
    def read(
        cls, space: Space, sources: Sequence[Any], mask: Any, size: Sequence[int], *, grey: bool
    ) -> "Start":
        inputs = (
            torch.stack([space.reader.read(source, size) for source in sources])
            if sources
            else None
        )
        mask = None if mask is None else read_mask(space, mask, size)
        if grey and inputs is not None:
            inputs = greyed(inputs, mask)
        return cls(space, size, inputs, mask)

    def batch(self, samples: Sequence[int], rng: SampleRNG) -> Tensor:
        if self.inputs is not None:
            return rows(self.inputs, samples).to(rng.device)
        x = self.space.start(self.size, rng)
        return (
            x
            if self.mask is None or not self.space.is_resizable
            else 0.5 + (x - 0.5) * self.mask.to(x)
        )


def read_mask(space: Space, source: Any, size: Sequence[int]) -> Tensor:
    mask = space.reader.read_mask(source, size)
    require(mask.any(), "A mask is all black, so it selects nothing. White selects.")
    return mask


def sources_in(start: Any, space: Space, count: int) -> list[Any]:
    """A user's `start` as a list: it may be nothing, one input, or one for each unit."""
    several = isinstance(start, list | tuple) or getattr(start, "ndim", 0) > len(space.shape)
    sources = [] if start is None else list(start) if several else [start]
    require(
        len(sources) in (0, 1, count),
        f"There are {len(sources)} starts for {count} units. Give one, or one for each.",
    )
    return sources
