"""Where a layer's positions lie on the input."""

import functools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from cnnviz.models.layers import Layer

Box = tuple[slice, ...]


def over_input(values: Tensor, layer: Layer, size: Sequence[int]) -> Tensor:
    """One value for each of the layer's positions, spread smoothly over an input of this size.

    What the model crops away gets zero.
    """
    pixels = [np.arange(extent) for extent in size]
    spread = layer.sampled(values.reshape(layer.size), pixels).clone()
    for span in filter(None, layer.spans):
        lines = spread.movedim(span.axis, 0)
        lines[: span.seen.start], lines[span.seen.stop :] = 0, 0
    return spread


def upright(values: Tensor, layer: Layer) -> Tensor:
    """Values whose last dimensions are the layer's, turned as the user's input is."""
    spans = [span for span in layer.spans if span]
    if len(spans) < len(layer.spans):
        return values
    dims = range(-len(spans), 0)
    values = values.flip([dim for dim, span in zip(dims, spans, strict=True) if span.stride < 0])
    order = sorted(dims, key=lambda dim: spans[dim].axis)
    return values.movedim(order, list(dims))


@functools.lru_cache(maxsize=32)
def sees_input(layer: Layer) -> Tensor:
    """For each position of the flattened map, False if it lies wholly in padding."""
    inside = torch.ones(layer.size, dtype=torch.bool)
    for dim, span in enumerate(layer.spans):
        if span:
            fields = enumerate(map(span.at, range(layer.size[dim])))
            out = [at for at, f in fields if f.stop <= span.seen.start or f.start >= span.seen.stop]
            inside.movedim(dim, 0)[out] = False
    return inside.flatten()


def box_around(layer: Layer, position: int, size: Sequence[int]) -> Box:
    """What a position, counted through the flattened map, mostly looks at.

    That is its whole field while it is small. Of a large one, only the middle counts for much.
    """
    box = [slice(0, extent) for extent in size]
    for span, at in zip(layer.spans, np.unravel_index(position, layer.size), strict=True):
        if span and not layer.is_warped:
            extent, field = size[span.axis], span.at(int(at))
            usual = round(
                1.7 * math.sqrt((len(field) if span.is_local else extent) * abs(span.stride))
            )
            side = min(len(field), extent, max(extent // 2, usual))
            first = field.start if side == len(field) else round(span.centres[at] - (side - 1) / 2)
            first = max(0, min(first, extent - side))
            box[span.axis] = slice(first, first + side)
    return tuple(box)
