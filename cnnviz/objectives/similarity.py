"""The objective for an embedding, which has no classes to ask about."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from cnnviz.models.extractor import Extractor
from cnnviz.models.layers import LOGITS
from cnnviz.models.model import Model
from cnnviz.objectives.base import Activations, Objective
from cnnviz.objectives.units import by_position


@dataclass(frozen=True, eq=False)
class Similarity(Objective):
    """The cosine between an input's embedding and another's.

    Args:
        other: The input to compare with.
        layer: Where embeddings are read; by default, at the output. A map is averaged.

    Example:
        >>> net, picture = viz.load("digits"), torch.rand(1, 28, 28)
        >>> like_it = viz.Similarity(picture, "relu3")
        >>> bool(viz.maximize(net, like_it, steps=20).scores > 0)
        True
    """

    other: Any
    layer: str = LOGITS
    embedding: Any = field(default=None, kw_only=True, repr=False)

    @property
    def layers(self) -> tuple[str, ...]:
        return (self.layer,)

    def score(self, activations: Activations) -> Tensor:
        return F.cosine_similarity(embedding_of(activations[self.layer]), self.embedding)

    def bind(self, model: Model, device: torch.device) -> Self:
        space = model.space
        x = space.reader.read(self.other, space.size)[None].to(device)
        with torch.no_grad():
            seen = Extractor(model, self.layers, device, "fp32", optimize=False)(x)
        return replace(self, embedding=embedding_of(seen[self.layer]))

    def units(self, model: Model) -> list[str]:
        return [f"similarity to {model.space.reader.name_of(self.other)}"]

    def select(self, samples: Sequence[int], device: torch.device) -> Self:
        return replace(self, embedding=self.embedding.to(device))


def embedding_of(output: Tensor) -> Tensor:
    return by_position(output).float().mean(1)
