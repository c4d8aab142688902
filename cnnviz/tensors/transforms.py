"""Random views. A pattern that scores well in all of them is not an accident of the pixel grid."""

import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from cnnviz.tensors.rng import SampleRNG

Transform = Callable[[Tensor], Tensor]


class Warp:
    """Shifts, scales and rotates in one resampling, with every step's view drawn beforehand.

    `jitter` is in pixels, `scale` a fraction, and `rotate` degrees in the last two axes.
    `crop` is the most that is cut from the side, as a share, before the rest is magnified.
    What comes into view from beyond the edge is `fill`, or without one a reflection.
    """

    def __init__(
        self,
        size: Sequence[int],
        rng: SampleRNG,
        steps: int,
        *,
        fill: float | None = 0,
        jitter: float = 0,
        scale: float = 0,
        rotate: float = 0,
        crop: float = 0,
    ) -> None:
        self._fill, rank = fill, len(size)
        # grid_sample lists axes last first, and wants two at least.
        sides = [*reversed(size), 1][: max(rank, 2)]
        extents = torch.tensor(sides, device=rng.device)
        draws = rng.uniform(steps, 2 + len(extents)).transpose(0, 1)
        linear = torch.eye(len(extents), device=rng.device).repeat(*draws.shape[:2], 1, 1)
        if rank > 1:
            angle = draws[..., 0] * math.radians(rotate)
            turn = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], -1)
            linear[..., :2, :2] = turn.unflatten(-1, (2, 2))
        linear /= 1 + scale * draws[..., 1, None, None]
        shift = jitter * draws[..., None, 2:]
        if crop:
            boxes = rng.uniform(steps, 1 + len(extents)).transpose(0, 1)[..., None, :]
            cut = crop * (boxes[..., :1] + 1) / 2
            linear, shift = linear * (1 - cut), shift + cut * boxes[..., 1:] * (extents - 1) / 2
        self._views = iter(torch.cat([linear, shift], -2) * 2 / extents)

        centred = [torch.arange(n, device=rng.device) - (n - 1) / 2 for n in sides]
        points = torch.meshgrid(*reversed(centred), indexing="ij")[::-1]
        self._points = torch.stack([*points, torch.ones_like(points[0])], -1)

    def __call__(self, x: Tensor) -> Tensor:
        layout = self._points.shape[:-1]
        grid = self._points.flatten(0, -2).expand(len(x), -1, -1) @ next(self._views)
        fill = self._fill or 0
        seen = F.grid_sample(
            (x - fill).reshape(*x.shape[:2], *layout),
            grid.unflatten(1, layout),
            padding_mode="reflection" if self._fill is None else "zeros",
            align_corners=False,
        )
        return seen.reshape(x.shape) + fill


def viewed(x: Tensor, views: Sequence[Transform]) -> Tensor:
    for view in views:
        x = view(x)
    return x


def rolls(jitter: float, rng: SampleRNG, steps: int, rank: int) -> Transform:
    """Shifts by whole pixels, wrapping around. On a large photo it is far lighter than a warp."""
    shifts = iter((jitter * rng.uniform(steps, rank)[0]).round().long().tolist())
    return lambda x: x.roll(next(shifts), tuple(range(2, x.ndim)))


def flips(rng: SampleRNG) -> Transform:
    return lambda x: torch.where(rng.uniform(*[1] * (x.ndim - 1)) > 0, x.flip(-1), x)


def tints(strength: float, rng: SampleRNG) -> Transform:
    """Changes each channel's contrast and level, so that only true colours pay in every view."""

    def tinted(x: Tensor) -> Tensor:
        gain, level = (strength * rng.uniform(2, x.shape[1], *[1] * (x.ndim - 2))).unbind(1)
        return torch.addcmul(0.5 + level / 4 - gain.exp() / 2, x, gain.exp())

    return tinted


def noise(spread: float, rng: SampleRNG) -> Transform:
    return lambda x: x + spread * rng.normal(*x.shape[1:])
