"""Random augmentations. A pattern that scores well under all is no accident of the pixel grid."""

import functools
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from cnnviz.errors import require
from cnnviz.tensors.rng import SampleRNG

Transform = Callable[[Tensor], Tensor]


class Augmentation(ABC):
    @abstractmethod
    def draws(self, shape: Sequence[int], rng: SampleRNG, steps: int) -> Iterator[Transform]:
        """For each step, a transform of a batch of (channels, *size), its randomness fixed."""


def composed(
    augmentations: Sequence[Augmentation], shape: Sequence[int], rng: SampleRNG, steps: int
) -> Iterator[Transform]:
    """For each step, one draw of each augmentation, applied in turn."""

    def in_turn(transforms: Sequence[Transform], x: Tensor) -> Tensor:
        for transform in transforms:
            before, x = x.shape, transform(x)
            require(
                isinstance(x, Tensor) and x.ndim == len(before) and x.shape[:2] == before[:2],
                "A transform must return a batch with the samples and channels that it was given.",
            )
        return x

    draws = [each.draws(shape, rng, steps) for each in augmentations]
    for _ in range(steps):
        yield functools.partial(in_turn, [next(each) for each in draws])


@dataclass(frozen=True)
class Fixed(Augmentation):
    """The same function at every step. It may have randomness of its own."""

    function: Transform

    def draws(self, shape: Sequence[int], rng: SampleRNG, steps: int) -> Iterator[Transform]:
        return itertools.repeat(self.function)


@dataclass(frozen=True)
class Affine(Augmentation):
    """Shifts, scales and rotates in one resampling.

    `jitter` is in pixels, `scale` a fraction, and `rotate` degrees in the last two axes.
    `crop` is the most that is cut from the side, as a share, before the rest is magnified.
    What comes in from beyond the edge is `fill`, or without one a reflection.
    """

    jitter: float = 0
    scale: float = 0
    rotate: float = 0
    crop: float = 0
    fill: float | None = 0

    def draws(self, shape: Sequence[int], rng: SampleRNG, steps: int) -> Iterator[Transform]:
        # grid_sample lists axes last first, and wants two at least.
        rank = len(shape) - 1
        sides = [*reversed(shape[1:]), 1][: max(rank, 2)]
        extents = torch.tensor(sides, device=rng.device)
        draws = rng.uniform(steps, 2 + len(extents)).transpose(0, 1)
        linear = torch.eye(len(extents), device=rng.device).repeat(*draws.shape[:2], 1, 1)
        if rank > 1:
            angle = draws[..., 0] * math.radians(self.rotate)
            turn = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], -1)
            linear[..., :2, :2] = turn.unflatten(-1, (2, 2))
        linear /= 1 + self.scale * draws[..., 1, None, None]
        shift = self.jitter * draws[..., None, 2:]
        if self.crop:
            boxes = rng.uniform(steps, 1 + len(extents)).transpose(0, 1)[..., None, :]
            cut = self.crop * (boxes[..., :1] + 1) / 2
            linear, shift = linear * (1 - cut), shift + cut * boxes[..., 1:] * (extents - 1) / 2
        centred = [torch.arange(n, device=rng.device) - (n - 1) / 2 for n in sides]
        axes = torch.meshgrid(*reversed(centred), indexing="ij")[::-1]
        points = torch.stack([*axes, torch.ones_like(axes[0])], -1)
        for matrices in torch.cat([linear, shift], -2) * 2 / extents:
            yield functools.partial(self._resampled, points, matrices)

    def _resampled(self, points: Tensor, matrices: Tensor, x: Tensor) -> Tensor:
        layout, fill = points.shape[:-1], self.fill or 0
        grid = points.flatten(0, -2).expand(len(x), -1, -1) @ matrices
        seen = F.grid_sample(
            (x - fill).reshape(*x.shape[:2], *layout),
            grid.unflatten(1, layout),
            padding_mode="reflection" if self.fill is None else "zeros",
            align_corners=False,
        )
        return seen.reshape(x.shape) + fill


@dataclass(frozen=True)
class Roll(Augmentation):
    """Shifts by whole pixels, wrapping around. On a large photo it is far lighter than `Affine`."""

    jitter: float

    def draws(self, shape: Sequence[int], rng: SampleRNG, steps: int) -> Iterator[Transform]:
        dims = tuple(range(2, len(shape) + 1))
        for shifts in (self.jitter * rng.uniform(steps, len(dims))[0]).round().long().tolist():
            yield functools.partial(torch.roll, shifts=shifts, dims=dims)


class Flip(Augmentation):
    def draws(self, shape: Sequence[int], rng: SampleRNG, steps: int) -> Iterator[Transform]:
        def flipped(chosen: Tensor, x: Tensor) -> Tensor:
            return torch.where(chosen, x.flip(-1), x)

        while True:
            yield functools.partial(flipped, rng.uniform(*[1] * len(shape)) > 0)


@dataclass(frozen=True)
class ColourJitter(Augmentation):
    """Changes each channel's contrast and level, so that only true colours pay at every step."""

    strength: float

    def draws(self, shape: Sequence[int], rng: SampleRNG, steps: int) -> Iterator[Transform]:
        column = (shape[0], *[1] * (len(shape) - 1))
        while True:
            gain, level = (self.strength * rng.uniform(2, *column)).unbind(1)
            offset = 0.5 + level / 4 - gain.exp() / 2
            yield functools.partial(torch.addcmul, offset, tensor2=gain.exp())


@dataclass(frozen=True)
class Noise(Augmentation):
    spread: float

    def draws(self, shape: Sequence[int], rng: SampleRNG, steps: int) -> Iterator[Transform]:
        while True:
            yield (self.spread * rng.normal(*shape)).add
