"""A layer's output as (samples, channels, *grid), and where that grid lies on the input."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cnnviz.models.graph.provenance import (
    CENTRE,
    EVERYWHERE,
    FIRST,
    LAST,
    Field,
    Provenance,
    varying,
)


@dataclass(frozen=True, eq=False)
class Span:
    """How one dimension of a grid runs along one axis of the input."""

    axis: int
    #: For each position: its centre, and the first and last pixel that it sees.
    field: Field
    #: The pixels that the model does not crop away.
    seen: range

    @cached_property
    def stride(self) -> float:
        """Input pixels from one position to the next; negative where the map is mirrored."""
        steps = np.sort(np.diff(self.field[CENTRE]))
        is_rolled = steps[0] < 0 < steps[-1]
        return float(steps[len(steps) // 2] if is_rolled else steps.mean())

    @property
    def is_local(self) -> bool:
        return bool(np.abs(self.field).max() < EVERYWHERE / 2)

    @property
    def size(self) -> int:
        return max(len(self.at(position)) for position in (0, self.field.shape[1] // 2))

    @cached_property
    def centres(self) -> Field:
        """Where to draw each position.

        Padded strides put the true centres half a cell off. A map that covers the input is spread
        evenly over it instead, as everywhere in the literature.
        """
        true, step, cover = self.field[CENTRE], abs(self.stride), len(self.seen)
        ranks = true.argsort(kind="stable").argsort()
        even = self.seen.start + (ranks + 0.5) * cover / len(true) - 0.5
        covers = abs(len(true) * step - cover) < step and np.abs(even - true).max() <= step
        return even if covers else true

    def at(self, position: int) -> range:
        first, last = self.field[FIRST:, position].round(3)
        return range(math.floor(first), math.ceil(last) + 1)


@dataclass(frozen=True, eq=False)
class Layout:
    """How to read a tensor as the model lays it out."""

    batch_dim: int = 0
    #: Frames or windows share the batch's dimension: 0 if each sample's lie together, else 1.
    folded: int | None = None
    #: Counted once the batch is unfolded and moved first. None for a map with no channels.
    channel_dim: int | None = 1
    #: For tokens, the indices of those that have a place, each shaped as their grid.
    tokens: tuple[Any, ...] = ()
    _copies: dict[torch.device, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def is_usual(self) -> bool:
        return not self.batch_dim and self.folded is None and not self.tokens

    def read(self, output: Tensor, samples: int) -> Tensor:
        view = self._view(output, samples)
        tokens = self._tokens_on(output.device)
        return view.movedim(1, -1)[:, *tokens].movedim(-1, 1) if tokens else view

    def write(self, output: Tensor, samples: int, values: Tensor) -> None:
        """Puts back, in place, values shaped as `read` gives them."""
        view = self._view(output, samples)
        if self.tokens:
            view.movedim(1, -1)[:, *self._tokens_on(output.device)] = values.movedim(1, -1)
        else:
            view.copy_(values)

    def _tokens_on(self, device: torch.device) -> tuple[Any, ...]:
        if device not in self._copies:
            self._copies[device] = tuple(each.to(device) for each in self.tokens)
        return self._copies[device]

    def _view(self, output: Tensor, samples: int) -> Tensor:
        if self.batch_dim:
            output = output.movedim(self.batch_dim, 0)
        if self.folded is not None:
            output = output.unflatten(0, (-1, samples) if self.folded else (samples, -1))
            output = output.movedim(self.folded, 0)
        return output[:, None] if self.channel_dim is None else output.movedim(self.channel_dim, 1)


@dataclass(frozen=True)
class Grid:
    layout: Layout
    shape: tuple[int, ...]
    #: One for each dimension after the channels; None for one that runs along no input axis.
    spans: tuple[Span | None, ...]
    #: Pixels seen along each input axis; None for all of it.
    field: tuple[int | None, ...]


def grid_of(shape: Sequence[int], source: Provenance, samples: int) -> Grid | None:
    """None for a tensor that has no part of its own for each sample."""
    if not (layout := _batch_layout(shape, source, samples)):
        return None

    def viewed(field: Field) -> Field:
        rows = torch.from_numpy(field.copy())
        views = [layout._view(row.expand(*shape), samples)[:1].numpy() for row in rows]
        kept = tuple(slice(None if stride else 1) for stride in views[0].strides)
        return np.stack([view[kept] for view in views])

    if not layout.is_usual:
        stand_in = layout._view(torch.empty(tuple(shape), device="meta"), samples)
        source, shape = source.mapped(viewed), stand_in.shape
    channel_dim = _channel_dim(shape, source)
    source = source.reduced([0] if channel_dim is None else [0, channel_dim])
    rest = [dim for dim in range(1, len(shape)) if dim != channel_dim]
    size = [shape[dim] for dim in rest]
    places = [each.reshape(3, *(each.shape[dim + 1] for dim in rest)) for each in source.places]
    field = tuple(_field_size(each) if size else None for each in places)
    tokens = _tokens(places, size)
    if tokens:
        places = [np.broadcast_to(each, (3, *size))[:, *tokens] for each in places]
        size = list(tokens[0].shape)
    return Grid(
        replace(layout, channel_dim=channel_dim, tokens=tuple(map(torch.from_numpy, tokens))),
        (1 if channel_dim is None else shape[channel_dim], *size),
        _spans(places, source.seen),
        field,
    )


def _batch_layout(shape: Sequence[int], source: Provenance, samples: int) -> Layout | None:
    if not shape or 0 in shape:
        return None
    dims = varying(source.sample[0])
    if samples == 1 and shape[0] > 1 and not np.isnan(source.sample).any():
        dims = [0] if len(shape) > 2 and 0 not in varying(source.channel[0]) else []
    if len(dims) != 1:
        return Layout() if shape[0] == samples else None
    (dim,) = dims
    if shape[dim] == samples:
        return Layout(dim)
    order = np.broadcast_to(source.sample[0], shape).swapaxes(dim, -1)[(0,) * (len(shape) - 1)]
    frames = shape[dim] // samples
    each = np.arange(samples)
    for folded, expected in enumerate((each.repeat(frames), np.tile(each, frames))):
        if np.array_equal(order, expected):
            return Layout(dim, folded)
    return None


def _channel_dim(shape: Sequence[int], source: Provenance) -> int | None:
    if len(shape) <= 2:
        return 1 if len(shape) == 2 else None
    placed = {dim for each in source.places for dim in varying(each[CENTRE])}
    free = [dim for dim in range(1, len(shape)) if dim not in placed]
    counted = [dim for dim in varying(source.channel[0]) if dim]
    likeliest = [dim for dim in counted if dim in free] or counted
    return likeliest[-1] if likeliest else next(iter(free), None)


def _field_size(place: Field) -> int | None:
    sizes = np.ceil(place[LAST].round(3)) - np.floor(place[FIRST].round(3)) + 1
    size = np.fmax.reduce(sizes, None)
    return int(size) if size < EVERYWHERE / 2 else None


def _tokens(places: Sequence[Field], size: Sequence[int]) -> tuple[Any, ...]:
    """The indices that sort positions into a grid, if they are not one already and can be."""
    dims = [varying(each[CENTRE]) for each in places]
    used = [dim for some in dims for dim in some]
    axes = [np.broadcast_to(p[CENTRE], size) for p, some in zip(places, dims, strict=True) if some]
    is_placed = ~np.isnan(sum(axes, np.zeros(size)))
    if len(axes) == len(used) == len(set(used)) and is_placed.all():
        return ()
    indices = np.nonzero(is_placed)
    others = [indices[dim] for dim in range(len(size)) if dim not in used]
    coordinates = [*others, *(each[is_placed].round(2) for each in axes)]
    ranks = tuple(np.unique(each, return_inverse=True)[1] for each in coordinates)
    extents = [each.max() + 1 for each in ranks]
    if math.prod(extents) != len(ranks[0]):
        return ()
    order = np.full(extents, -1)
    order[ranks] = np.arange(order.size)
    return tuple(each[order] for each in indices) if order.min() >= 0 else ()


def _spans(places: Sequence[Field], seen: Sequence[tuple[float, float]]) -> tuple[Span | None, ...]:
    rank, spans = places[0].ndim - 1, {}
    for axis, (place, (first, last)) in enumerate(zip(places, seen, strict=True)):
        dims = varying(place[CENTRE])
        if len(dims) > 1 or any(dim in spans or np.isnan(place).any() for dim in dims):
            return (None,) * rank
        for dim in dims:
            line = np.moveaxis(place, dim + 1, 1).reshape(3, place.shape[dim + 1], -1)
            field = np.stack([line[CENTRE, :, 0], line[FIRST].min(1), line[LAST].max(1)])
            spans[dim] = Span(axis, field, range(round(first), round(last) + 1))
    return tuple(map(spans.get, range(rank)))
