"""Keeps a picture from turning garish. Most units would go on asking for contrast for ever."""

import torch
from torch import Tensor

from cnnviz.optim.parameterizations import EDGE

# At most this share of values may pass this multiple of the limit. At the default limit for
# pictures, those are the ones within 0.02 of black or white.
PEAK_SHARE, PEAK_RATIO = 0.022, 2.45
ENOUGH_VALUES = 12_000


def within_contrast(x: Tensor, start: Tensor, limit: float) -> Tensor:
    """Fades x's departure from `start`, in logits, until its root mean square is within the limit.

    Fading everything also makes room: what the unit no longer wants gives way to what it does.
    """
    origin = start.logit(EDGE)
    change = x.logit(EDGE).sub_(origin)
    sample = change.flatten(1)[:, :: change[0].numel() // ENOUGH_VALUES | 1].abs()
    peak = sample.topk(int(PEAK_SHARE * sample.shape[1]) + 1, sorted=False).values.amin(1)
    fade = limit / torch.maximum(sample.square().mean(1).sqrt(), peak / PEAK_RATIO)
    return origin.addcmul_(change, fade.clamp(max=1).view(-1, *[1] * (x.ndim - 1))).sigmoid_()
