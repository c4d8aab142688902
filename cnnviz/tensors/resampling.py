"""Resizing and blurring of batches with one, two or three spatial axes."""

import math
import operator
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

# CUDA's antialiasing runs out of shared memory at a reduction of about 47 times.
REDUCTION = 32
WIDEST_BELL = 8


def resized(x: Tensor, size: Sequence[int]) -> Tensor:
    if x.shape[2:] == tuple(size):
        return x
    if (
        len(size) == 2
        and not x.is_cpu
        and max(map(operator.truediv, x.shape[2:], size, strict=True)) > REDUCTION
    ):
        return resized(x.cpu(), size).to(x.device)
    if len(size) == 2:
        return F.interpolate(x, tuple(size), mode="bicubic", antialias=True)
    return F.interpolate(x, tuple(size), mode="linear" if len(size) == 1 else "trilinear")


def blurred(x: Tensor, sigma: float) -> Tensor:
    """A Gaussian blur of `sigma` pixels along every spatial axis, with the edges held."""
    if sigma > WIDEST_BELL:  # The cost would grow with the width, and a smaller copy loses nothing.
        smaller = [math.ceil(extent / 2) for extent in x.shape[2:]]
        return resized(blurred(resized(x, smaller), sigma / 2), x.shape[2:])
    radius = math.ceil(3 * sigma)
    bell = torch.exp(-0.5 * (torch.arange(-radius, radius + 1, device=x.device) / sigma) ** 2)
    kernel = (bell / bell.sum()).view(1, 1, -1)
    for _ in x.shape[2:]:
        rows = F.pad(x.reshape(-1, 1, x.shape[-1]), (radius, radius), mode="replicate")
        x = F.conv1d(rows, kernel).view(x.shape).movedim(-1, 2)
    return x.contiguous()


def mirrored_to(x: Tensor, size: Sequence[int]) -> Tensor:
    """Extends each axis to the length given, by mirroring past its end."""
    for dim, (extent, wanted) in enumerate(zip(x.shape[2:], size, strict=True), 2):
        if extent < wanted:
            folded = torch.arange(wanted, device=x.device) % (2 * extent)
            x = x.index_select(dim, torch.minimum(folded, 2 * extent - 1 - folded))
    return x


def zoomed(x: Tensor, factor: float) -> Tensor:
    """A batch of pictures magnified about the centre, at the same size."""
    view = torch.eye(2, 3, device=x.device).expand(len(x), 2, 3) / factor
    grid = F.affine_grid(view, list(x.shape), align_corners=False)
    return F.grid_sample(x, grid, "bicubic", "border", align_corners=False).clamp_(0, 1)
