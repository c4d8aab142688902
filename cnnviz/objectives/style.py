"""Style transfer's objective: a photo's activations, with a painting's filter statistics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from cnnviz.models.layers import Layer
from cnnviz.objectives.base import Read
from cnnviz.objectives.neighbours import FLATTEST, Bank, grids_for, on_grid
from cnnviz.objectives.tiled import TiledObjective
from cnnviz.objectives.tiles import Patch, Tiling
from cnnviz.objectives.units import by_position

# Half precision adds this many products at a time, and float32 adds up the rest.
CHUNK = 2048
# Keeps a covariance's square root smooth where a direction has no variance.
RIDGE = 1e-4
# The content loss is this power of its distance, so it is slack while the photo is in sight and
# stiff once it is not. One weight then suits a bold painting and a faint one.
CONTENT_POWER, USUAL_DISTANCE = 8, 0.54
TINY = 1e-30


@dataclass(frozen=True, eq=False)
class Moments:
    """A layer's channels over all positions: their mean, and the mean of their products."""

    mean: Tensor
    gram: Tensor

    @classmethod
    def of(cls, sums: Sequence[Tensor]) -> Moments:
        weight, first, second = sums
        return cls(first / weight.clamp(min=TINY), second / weight.clamp(min=TINY))

    @classmethod
    def mixed(cls, shares: Sequence[tuple[float, Moments]]) -> Moments:
        total = sum(share for share, _ in shares)
        mean = torch.stack([share / total * each.mean for share, each in shares]).sum(0)
        return cls(mean, torch.stack([share / total * each.gram for share, each in shares]).sum(0))

    @cached_property
    def covariance(self) -> Tensor:
        centred = self.gram - torch.outer(self.mean, self.mean)
        ridge = RIDGE * self.gram.diagonal().mean().detach()
        return centred + ridge * torch.eye(len(centred), device=centred.device)

    @cached_property
    def root(self) -> Tensor:
        """The square root of the covariance."""
        values, vectors = torch.linalg.eigh(_solvable(self.covariance))
        return (vectors * values.clamp(min=0).sqrt() @ vectors.T).to(self.gram.device)


def gram_loss(actual: Moments, wanted: Moments, normalize: bool) -> Tensor:
    """Gatys et al. (2015): the squared distance between Gram matrices."""
    # Scaled before squaring, or small activations would underflow at the fourth power.
    scale = wanted.gram.diagonal().mean().clamp(min=TINY) if normalize else len(wanted.gram)
    error = ((actual.gram - wanted.gram) / scale).square().mean()
    # Against the covariance: where features are never zero, their mean swamps the Gram matrix.
    yardstick = (
        (wanted.covariance / scale).square().mean().clamp(min=FLATTEST**2 / len(wanted.gram))
    )
    return error / yardstick if normalize else error


def wasserstein_loss(actual: Moments, wanted: Moments, normalize: bool) -> Tensor:
    """Mroueh (2019): the squared 2-Wasserstein distance between Gaussians with these moments."""
    energy = wanted.gram.trace().clamp(min=TINY)
    root = wanted.root / energy.sqrt()
    overlap = torch.linalg.eigvalsh(_solvable(root @ (actual.covariance / energy) @ root))
    spreads = actual.covariance.trace() + wanted.covariance.trace()
    distance = ((actual.mean - wanted.mean).square().sum() + spreads) / energy
    distance = distance - 2 * overlap.clamp(min=1e-14).sqrt().sum()
    if normalize:
        return distance / (wanted.covariance.trace() / energy).clamp(min=FLATTEST)
    return distance * energy / len(wanted.mean)


def _solvable(matrix: Tensor) -> Tensor:
    """MPS has no eigensolver."""
    return matrix.cpu() if matrix.is_mps else matrix


def content_sums(a: Tensor, b: Tensor) -> Tensor:
    """Of two (positions, channels) maps, each channel's sums of 1, a, b, ab, aa and bb."""
    count = a.new_full(a.shape[1:], len(a))
    return torch.stack([count, *(each.sum(0) for each in (a, b, a * b, a.square(), b.square()))])


def content_loss(sums: Tensor, normalize: bool) -> Tensor:
    a, b, ab, aa, bb = sums[1:] / sums[0]
    if not normalize:
        return (aa - 2 * ab + bb).mean()
    # A correlation over positions is blind to gain and offsets, which are the painting's to set.
    own, photos = (
        (square - mean**2).sum().maximum(RIDGE * square.sum() + TINY).sqrt()
        for mean, square in ((a, aa), (b, bb))
    )
    distance = 1 - (ab - a * b).sum() / own / photos
    return (distance / USUAL_DISTANCE) ** CONTENT_POWER / CONTENT_POWER


@dataclass(frozen=True, eq=False)
class Style:
    """What is kept of a painting."""

    moments: Mapping[str, Moments]
    #: For the `nearest` loss, by the layer on whose grid they lie.
    banks: Mapping[Layer, Bank] = field(default_factory=dict)

    @classmethod
    def of(
        cls, tiling: Tiling, read: Read, names: Sequence[str], x: Tensor, *, with_banks: bool
    ) -> Style:
        layers = [tiling.layers[name] for name in names]
        banks: dict[Layer, list[Bank]] = {grid: [] for grid in grids_for(layers) if with_banks}
        sums: dict[str, list[Tensor]] = {}
        for patch in tiling.patches(read, x):
            for name in names:
                parts = moment_sums(by_position(patch.raw[name])[0], None)
                sums[name] = (
                    list(map(torch.add, sums[name], parts, strict=True)) if name in sums else parts
                )
            for grid, found in banks.items():
                found.append(Bank.sampled(patch, layers, grid, x[0, 0].numel()))
        moments = {name: Moments.of(each) for name, each in sums.items()}
        return cls(moments, {grid: Bank.joined(found).or_blank() for grid, found in banks.items()})

    @classmethod
    def mixed(cls, shares: Sequence[tuple[float, Style]]) -> Style:
        (_, first), most = shares[0], max(share for share, _ in shares)
        moments = {
            name: Moments.mixed([(share, each.moments[name]) for share, each in shares])
            for name in first.moments
        }
        parts = [share / most for share, _ in shares]
        banks = {g: Bank.joined([each.banks[g] for _, each in shares], parts) for g in first.banks}
        return cls(moments, banks)


@dataclass(frozen=True, eq=False)
class Region:
    """A part of the picture, and the style that it should have."""

    style: Style
    #: (height, width) weights; None for everywhere.
    mask: Tensor | None = None
    share: float = 1.0
    _coarse: dict[tuple[int, ...], Tensor] = field(default_factory=dict, repr=False)

    def weights(self, layer: Layer, place: Sequence[slice]) -> Tensor | None:
        if self.mask is None:
            return None
        if layer.strides not in self._coarse:
            pool = torch.nn.functional.avg_pool2d
            self._coarse[layer.strides] = pool(self.mask[None], layer.strides, ceil_mode=True)[0]
        coarse = self._coarse[layer.strides]
        rows, columns = (
            torch.arange(side.start, side.stop, device=coarse.device).clamp(max=extent - 1)
            for side, extent in zip(place, coarse.shape, strict=True)
        )
        return coarse[rows[:, None], columns].flatten()


@dataclass(frozen=True, eq=False)
class StyleLoss(TiledObjective):
    """Minus the weighted sum of the content and style losses, for a batch of one.

    Normalized, each loss is a share of its target's own size, and so alike on every network.
    `nearest` comes with the Gram loss, which sees to it that all of the painting is used.
    """

    style_weights: Mapping[str, float]
    regions: Sequence[Region]
    content_weights: Mapping[str, float] = field(default_factory=dict)
    #: The photo's feature maps.
    content: Mapping[str, Tensor] = field(default_factory=dict)
    loss: str = "gram"
    normalize: bool = True
    #: By region, grid and tile. Each is found at first sight and then held, as L-BFGS needs.
    _matches: dict[tuple[Any, ...], Tensor] = field(default_factory=dict, init=False, repr=False)

    def pool(self, patch: Patch) -> list[Tensor]:
        """For each region, three sums for each layer, then one for its matches; then content's."""
        sums, layers = [], self.tiling.layers
        for region in self.regions:
            for name in self.style_weights:
                weights = region.weights(layers[name], patch.place(layers[name]))
                features = by_position(patch.raw[name])[0]
                sums += moment_sums(features, weights, self.loss == "wasserstein")
            if self.loss == "nearest":
                sums.append(self._mismatch(patch, region))
        for name in self.content_weights:
            wanted = self.content[name][:, :, *patch.place(layers[name])].float()
            sums.append(content_sums(by_position(patch[name])[0], by_position(wanted)[0]))
        return sums

    def combine(self, sums: list[Tensor]) -> Tensor:
        taken, losses = iter(sums), []
        of_moments = wasserstein_loss if self.loss == "wasserstein" else gram_loss
        for region in self.regions:
            for name, weight in self.style_weights.items():
                actual = Moments.of([next(taken) for _ in range(3)])
                loss = of_moments(actual, region.style.moments[name], self.normalize)
                losses.append(region.share * weight * loss)
            if self.loss == "nearest":
                errors, counts = next(taken)
                losses.append(region.share * (errors / counts.clamp(min=TINY)).sum())
        for weight in self.content_weights.values():
            losses.append(weight * content_loss(next(taken), self.normalize))
        return -torch.stack(losses).sum()[None]

    def _mismatch(self, patch: Patch, region: Region) -> Tensor:
        """(2, grids): the places' weighted distances from their matches, and their number."""
        sums = []
        for grid, layers in grids_for([self.tiling.layers[n] for n in self.style_weights]).items():
            bank, place = region.style.banks[grid], patch.place(grid)
            if (key := (region, grid, patch.corner)) not in self._matches:
                self._matches[key] = bank.nearest(patch, grid)
            errors = torch.stack(
                [
                    self.style_weights[layer.name]
                    * bank.errors(on_grid(patch, layer, grid), layer, self._matches[key])
                    for layer in layers
                ]
            ).sum(0)
            weights = region.weights(grid, place)
            weights = torch.ones_like(errors) if weights is None else weights
            sums.append(torch.stack([errors.dot(weights), weights.sum()]))
        return torch.stack(sums, 1)


def moment_sums(features: Tensor, weights: Tensor | None, with_mean: bool = True) -> list[Tensor]:
    """Of (positions, channels): the total weight, and the weighted sums of values and products."""
    if weights is None:
        total, root = torch.full((), float(len(features)), device=features.device), None
    else:
        total, root = weights.sum(), weights.sqrt().to(features.dtype)[:, None]
        features = features * root
    first = total.new_zeros(features.shape[1])
    if with_mean:
        first = (features if root is None else features * root).sum(0, dtype=torch.float32)
    return [total, first, _Products.apply(features)]


class _Products(torch.autograd.Function):
    """features.T @ features in float32. By its symmetry the backward pass is a single product."""

    @staticmethod
    def forward(ctx: Any, features: Tensor) -> Tensor:
        ctx.save_for_backward(features)
        if features.dtype == torch.float16:
            features = features.float()  # The sums would overflow.
        whole = len(features) // CHUNK * CHUNK
        chunks, rest = features[:whole].unflatten(0, (-1, CHUNK)), features[whole:]
        return (chunks.mT @ chunks).sum(0, dtype=torch.float32) + rest.T @ rest

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        (features,), both = ctx.saved_tensors, gradients[0] + gradients[0].T
        if features.dtype == torch.float16:
            return (features.float() @ both).half()
        return features @ both.to(features.dtype)
