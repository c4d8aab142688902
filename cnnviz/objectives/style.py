"""Style transfer's objective: a photo's activations, with a painting's filter statistics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from cnnviz.models.layers import Layer
from cnnviz.objectives.tiled import TiledObjective
from cnnviz.objectives.tiles import Patch
from cnnviz.objectives.units import by_position

# Half precision adds this many products at a time, and float32 adds up the rest.
CHUNK = 2048
# Keeps a covariance's square root smooth where a direction has no variance.
RIDGE = 1e-4
# A painting of one flat colour has no covariance to measure against.
FLATTEST = 0.1
TINY = 1e-30


@dataclass(frozen=True, eq=False)
class Moments:
    """A layer's channels over all positions: their mean, and the mean of their products."""

    mean: Tensor
    gram: Tensor

    @classmethod
    def of(cls, sums: Sequence[Tensor]) -> "Moments":
        weight, first, second = sums
        return cls(first / weight.clamp(min=TINY), second / weight.clamp(min=TINY))

    @classmethod
    def mixed(cls, shares: Sequence[tuple[float, "Moments"]]) -> "Moments":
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


LOSSES = {"gram": gram_loss, "wasserstein": wasserstein_loss}


@dataclass(frozen=True, eq=False)
class Region:
    """A part of the picture, and each style layer's statistics as they should be there."""

    wanted: Mapping[str, Moments]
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
    """

    style_weights: Mapping[str, float]
    regions: Sequence[Region]
    content_weights: Mapping[str, float] = field(default_factory=dict)
    #: The photo's feature maps.
    content: Mapping[str, Tensor] = field(default_factory=dict)
    loss: str = "gram"
    normalize: bool = True

    def pool(self, patch: Patch) -> list[Tensor]:
        """Three sums for each region's each layer, then one of three for each content layer."""
        sums, layers = [], self.tiling.layers
        for region in self.regions:
            for name in self.style_weights:
                weights = region.weights(layers[name], patch.place(layers[name]))
                sums += moment_sums(by_position(patch.raw[name])[0], weights, self.loss != "gram")
        for name in self.content_weights:
            wanted = self.content[name][:, :, *patch.place(layers[name])]
            actual, wanted = patch[name], wanted.float()
            sums.append(
                torch.stack([(actual * wanted).sum(), actual.square().sum(), wanted.square().sum()])
            )
        return sums

    def combine(self, sums: list[Tensor]) -> Tensor:
        taken, losses = iter(sums), []
        for region in self.regions:
            for name, weight in self.style_weights.items():
                actual = Moments.of([next(taken) for _ in range(3)])
                loss = LOSSES[self.loss](actual, region.wanted[name], self.normalize)
                losses.append(region.share * weight * loss)
        for name, weight in self.content_weights.items():
            shared, actual, wanted = next(taken)
            if self.normalize:
                # Blind to overall gain, which is the painting's to set.
                loss = 2 - 2 * shared / ((actual + TINY).sqrt() * (wanted + TINY).sqrt())
            else:
                loss = (actual - 2 * shared + wanted) / self.content[name].numel()
            losses.append(weight * loss)
        return -torch.stack(losses).sum()[None]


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
