"""Keeps a picture plain where its objective asks for nothing.

Far from the object the gradient is faint, but it points the same way at every step. With nothing
to oppose it, it builds up the same speckled ground under every class.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from cnnviz.tensors.magnitudes import magnitude
from cnnviz.tensors.resampling import blurred, resized
from cnnviz.tensors.sizing import scaled

# The gradient's strength is mapped, and detail is told from ground, on a grid this long.
CELLS = 28
# Shares of the strongest place's gradient: where fading begins, and where it is at its full rate.
WANTED, UNWANTED = 0.5, 0.25
# Each step sees another view, so the map is a running mean.
NEWEST = 0.15


class Fade:
    """At each step, the detail that has been added loses up to `rate` of itself."""

    def __init__(self, rate: float) -> None:
        self._rate, self._strength = rate, torch.empty(0)

    def observe(self, gradient: Tensor) -> None:
        latest = _coarse((gradient / magnitude(gradient)).square().mean(1, keepdim=True).sqrt())
        self._strength = self._strength.lerp(latest, NEWEST) if self._strength.numel() else latest

    def __call__(self, x: Tensor, start: Tensor) -> Tensor:
        share = self._strength / self._strength.amax(tuple(range(2, x.ndim)), keepdim=True)
        unwanted = ((WANTED - share) / (WANTED - UNWANTED)).nan_to_num(0).clamp(0, 1)
        plain = resized(_coarse(x - start), x.shape[2:]).add_(start).clamp_(0, 1)
        return x.lerp(plain, self._rate * resized(unwanted, x.shape[2:]).clamp_(0, 1))


def _coarse(x: Tensor) -> Tensor:
    size = scaled(x.shape[2:], min(1, CELLS / max(x.shape[2:])))
    return blurred(F.interpolate(x, size, mode="area"), 1)
