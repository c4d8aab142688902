"""The size of each sample of a batch."""

import torch
from torch import Tensor

TINY = torch.finfo(torch.float32).tiny


def magnitude(values: Tensor) -> Tensor:
    """Each sample's root mean square, even where the squares would leave float32's range."""
    flat = values.flatten(1)
    peak = torch.maximum(flat.amax(1), -flat.amin(1)).clamp(min=TINY)
    size = peak * (flat / peak[:, None]).square_().mean(1).sqrt()
    return size.clamp(min=TINY).view(-1, *[1] * (values.ndim - 1))
