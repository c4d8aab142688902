"""Where an optimization begins, and what it may change."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from cnnviz.domains.discrete import Discrete
from cnnviz.errors import require, require_within
from cnnviz.io.colour import greyed
from cnnviz.objectives.units import rows
from cnnviz.optim.parameterizations import ModuleCanvas
from cnnviz.spaces import Space
from cnnviz.tensors.resampling import blurred
from cnnviz.tensors.rng import SampleRNG

WIDEST_FEATHER = 2000


@dataclass(frozen=True)
class Start:
    space: Space
    size: Sequence[int]
    #: One input for all samples or one for each; without any, faint noise.
    inputs: Tensor | None = None
    mask: Tensor | None = None
    #: A canvas that gives the inputs itself.
    module: ModuleCanvas | None = None

    @classmethod
    def read(
        cls,
        space: Space,
        sources: Sequence[Any],
        mask: Any,
        size: Sequence[int],
        feather: float,
        *,
        grey: bool,
    ) -> Start:
        inputs = (
            torch.stack([space.reader.read(source, size) for source in sources])
            if sources
            else None
        )
        mask = None if mask is None else read_mask(space, mask, size, feather)
        if grey and inputs is not None:
            inputs = greyed(inputs, mask)
        return cls(space, size, inputs, mask)

    def batch(self, samples: Sequence[int], rng: SampleRNG) -> Tensor:
        if self.module:
            return self.module.start()
        if self.inputs is not None:
            return rows(self.inputs, samples).to(rng.device)
        x = self.space.start(self.size, rng)
        if self.mask is None or not self.space.is_resizable:
            return x
        return (self.space.baseline + (x - 0.5) * self.mask.to(x)).clamp(0, 1)


def read_mask(space: Space, source: Any, size: Sequence[int], feather: float = 0) -> Tensor:
    mask = space.reader.read_mask(source, size)
    require(mask.any(), "A mask is all black, so it selects nothing. White selects.")
    require(
        not (feather and isinstance(space, Discrete)), f"A {space.noun}'s mask has no soft edge."
    )
    return blurred(mask[None], feather / 2)[0].clamp(0, 1) if feather else mask


def require_feather(feather: float, has_mask: bool) -> None:
    require_within("feather", feather, WIDEST_FEATHER)
    require(has_mask or not feather, "feather softens a mask's edge, so it needs a mask.")


def sources_in(given: Any, space: Space) -> list[Any]:
    """Nothing, one input or several, as a list."""
    several = isinstance(given, list | tuple) or getattr(given, "ndim", 0) > len(space.shape)
    return [] if given is None else list(given) if several else [given]
