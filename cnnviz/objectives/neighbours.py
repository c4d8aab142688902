"""The nearest-neighbour style loss: each place is drawn toward the painting's most similar one.

After Kolkin et al. (2022). Places are compared by their hypercolumns, the features of all style
layers side by side. Here that is done on each layer's own grid, so that no target is blurred.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cnnviz.models.layers import Layer
from cnnviz.objectives.tiles import Patch
from cnnviz.objectives.units import by_position

# Finer layers are averaged onto a grid of this stride. Matching costs its fourth power.
FINEST_STRIDE = 4
# Matching compares this many of a painting's places, along each layer's principal axes.
MOST_PLACES, MOST_AXES = 8000, 80
ROWS_AT_ONCE = 1024
GOLDEN = (math.sqrt(5) - 1) / 2
# A painting of one flat colour has no variance to measure against.
FLATTEST = 0.1


def grids_for(layers: Sequence[Layer]) -> dict[Layer, list[Layer]]:
    """Each layer on whose grid places are matched, and the layers that take their targets there."""
    ordered = sorted(layers, key=lambda layer: layer.strides)
    fine = [layer for layer in ordered if max(layer.strides) <= FINEST_STRIDE]
    grids = {fine[-1]: fine} if fine else {}
    for layer in ordered[len(fine) :]:
        same = next((grid for grid in grids if grid.strides == layer.strides), layer)
        grids.setdefault(same, []).append(layer)
    return grids


def on_grid(patch: Patch, layer: Layer, grid: Layer) -> Tensor:
    """(places, channels): a layer's map, averaged or repeated to lie on another's positions."""
    output, size = patch.raw[layer.name], patch.raw[grid.name].shape[2:]
    if not (output.numel() and size.numel()):  # A sliver of a tile can be thinner than a stride.
        return output.new_zeros(size.numel(), output.shape[1])
    ratios = [ours / own for ours, own in zip(grid.strides, layer.strides, strict=True)]
    if max(ratios) > 1:
        output = F.avg_pool2d(output, [max(1, round(each)) for each in ratios], ceil_mode=True)
    if min(ratios) < 1:
        factors = [float(max(1, round(1 / each))) for each in ratios]
        output = F.interpolate(output, scale_factor=factors, mode="bilinear")
    if output.shape[2:] != size:
        short = (0, size[1] - output.shape[3], 0, size[0] - output.shape[2])
        output = F.pad(output, [max(0, each) for each in short], "replicate")
    return by_position(output[:, :, : size[0], : size[1]])[0]


class _Frame(NamedTuple):
    mean: Tensor
    #: The root mean square distance from the mean.
    spread: Tensor
    #: (channels, axes), the principal ones.
    axes: Tensor

    @classmethod
    def of(cls, features: Tensor) -> _Frame:
        variance, mean = torch.var_mean(features, 0, correction=0)
        spread = variance.sum().sqrt().maximum(FLATTEST * mean.norm() + 1e-15)
        centred = (features - mean) / spread
        axes = torch.linalg.eigh((centred.T @ centred).nan_to_num().cpu()).eigenvectors
        return cls(mean, spread, axes[:, -MOST_AXES:].to(features.device))


@dataclass(frozen=True, eq=False)
class Bank:
    """Places in a painting, on one grid."""

    #: For each layer, (places, channels).
    features: Mapping[Layer, Tensor]

    @classmethod
    def sampled(cls, patch: Patch, layers: Sequence[Layer], grid: Layer, pixels: int) -> Bank:
        """One tile's part of the bank of a painting of this many pixels."""
        share = MOST_PLACES * math.prod(grid.strides) / pixels
        return cls({layer: _sample(on_grid(patch, layer, grid), share) for layer in layers})

    @classmethod
    def joined(cls, banks: Sequence[Bank], shares: Iterable[float] = ()) -> Bank:
        """With `shares`, only as much of each."""
        parts = list(zip(banks, list(shares) or [1] * len(banks), strict=True))
        return cls(
            {
                layer: torch.cat([_sample(bank.features[layer], share) for bank, share in parts])
                for layer in banks[0].features
            }
        )

    def or_blank(self) -> Bank:
        """A painting thinner than the grid's stride has no places, and gets one of zeros."""
        features = self.features.items()
        return Bank({k: v if len(v) else v.new_zeros(1, v.shape[1]) for k, v in features})

    def nearest(self, patch: Patch, grid: Layer) -> Tensor:
        """For each place in the patch, the row whose centred hypercolumn is at the least angle."""
        with torch.no_grad():
            own = self._hypercolumns({each: on_grid(patch, each, grid) for each in self.features})
            return torch.cat([(rows @ self._keys.T).argmax(1) for rows in own.split(ROWS_AT_ONCE)])

    def errors(self, actual: Tensor, layer: Layer, rows: Tensor) -> Tensor:
        """(places,): the squared distance to each row, as a share of the bank's own variance."""
        difference = (actual - self.features[layer][rows]).float()
        return (difference / self._frames[layer].spread).square().sum(1)

    def _hypercolumns(self, features: Mapping[Layer, Tensor]) -> Tensor:
        """At unit length, with an equal say for each layer."""
        parts = [
            (features[layer] - mean) / spread @ axes
            for layer, (mean, spread, axes) in self._frames.items()
        ]
        return F.normalize(torch.cat(parts, 1)).to(next(iter(self.features.values())).dtype)

    @cached_property
    def _keys(self) -> Tensor:
        return self._hypercolumns(self.features)

    @cached_property
    def _frames(self) -> dict[Layer, _Frame]:
        return {layer: _Frame.of(each.float()) for layer, each in self.features.items()}


def _sample(rows: Tensor, share: float) -> Tensor:
    """One at least. Steps of the golden ratio never fall in with a map's width."""
    if share >= 1:
        return rows
    turns = torch.arange(math.ceil(share * len(rows)), device=rows.device) * GOLDEN % 1
    return rows[(turns * len(rows)).long().clamp(max=len(rows) - 1)]
