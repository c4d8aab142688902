"""Deep Dream's objectives: more of whatever the layers already see, or of something chosen."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from cnnviz.models.heads import Head
from cnnviz.objectives.tiled import TiledObjective
from cnnviz.objectives.tiles import Patch
from cnnviz.objectives.units import by_position

LOUD_QUANTILE = 0.95


@dataclass(frozen=True, eq=False)
class DreamObjective(TiledObjective):
    """The layers' energy, so that whatever is strong grows fastest.

    With `channels`, their activation instead. With a `guide`, each position's agreement with the
    guide's feature that it most resembles. Each layer's mean is weighted by `weights`.
    """

    weights: Mapping[str, float]
    #: The area of the whole picture.
    pixels: int
    channels: Tensor | None = None
    #: For each layer, (features, channels) of unit length.
    guide: Mapping[str, Tensor] | None = None
    #: For each layer, the weight of each channel's energy in the mean.
    damping: Mapping[str, Tensor] = field(default_factory=dict)
    #: If the channels are classes, what the outputs mean.
    head: Head | None = None
    additive: ClassVar[bool] = True

    def pool(self, patch: Patch) -> list[Tensor]:
        shares = []
        for name, weight in self.weights.items():
            strides = self.tiling.layers[name].strides
            output = self.head.scores(patch.raw[name]) if self.head else patch.raw[name]
            excitement = self._excitement(name, by_position(output))
            # A position stands for its stride's pixels; a layer with none, for its tile's.
            area = strides[0] * strides[1] if strides else patch.area / excitement.shape[1]
            shares.append(excitement.sum(1) * (weight * area / self.pixels))
        return [torch.stack(shares).sum(0)]

    def _excitement(self, name: str, features: Tensor) -> Tensor:
        if self.channels is not None:
            return features[..., self.channels].float().mean(2)
        if self.guide is not None:
            return (features.float() @ self.guide[name].T).amax(2)
        energy = features.float().square()
        return energy @ self.damping[name] if name in self.damping else energy.mean(2)


def damping_for(output: Tensor) -> Tensor:
    """Some networks have a few channels that dwarf the rest and mean little. This quiets them."""
    energy = by_position(output)[0].float().square().mean(0)
    ceiling = energy.quantile(LOUD_QUANTILE).clamp(min=1e-30)
    return (ceiling / energy.clamp(min=ceiling)) ** 2 / len(energy)


def guide_features(output: Tensor) -> Tensor:
    return F.normalize(by_position(output)[0].float(), dim=1)
