"""Numbers as colours: feature maps, weights and evidence."""

import torch
from PIL import Image
from torch import Tensor
lazy import matplotlib

from cnnviz.io.pixels import to_picture, to_pixels

#: For amounts from 0 to 1, and for values from -1 to 1.
AMOUNTS, SIGNS = "inferno", "RdBu_r"


def coloured(values: Tensor, *, signed: bool = False) -> Tensor:
    """(3, *shape) colours in 0..1."""
    levels = (values + 1) / 2 if signed else values
    colours = matplotlib.colormaps[SIGNS if signed else AMOUNTS](levels.clamp(0, 1).numpy())
    return torch.from_numpy(colours[..., :3]).float().movedim(-1, 0)


def heat_picture(values: Tensor, *, signed: bool = False) -> Image.Image:
    """A map of any rank. A line of values is a strip, and a volume is seen at its strongest."""
    if values.ndim == 3:
        values = values.gather(0, values.abs().argmax(0, keepdim=True))[0]
    values = torch.atleast_2d(values)
    for dim, extent in enumerate(values.shape):
        if extent == 1:
            values = values.repeat_interleave(max(1, values.numel() // 4), dim)
    return to_picture(coloured(values, signed=signed))


def overlaid(picture: Image.Image, heat: Tensor) -> Image.Image:
    """Heat in 0..1, of the picture's own size, glowing through its brightness."""
    grey, weight = to_pixels(picture.convert("L")), 0.4 + 0.35 * heat
    return to_picture(grey * (1 - weight) + coloured(heat) * weight)


def scaled_to_one(values: Tensor, outliers: float = 0.0) -> Tensor:
    """Divided by the greatest size, after leaving out this share of the greatest."""
    sizes = values.abs().flatten()
    limit = sizes.topk(int(outliers * len(sizes)) + 1).values[-1]
    return (values / (limit or sizes.max() or 1)).clamp(-1, 1)
