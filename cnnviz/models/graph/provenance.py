"""Where in the input each element of a tensor comes from.

Every tensor of a trace gets fields of coordinates. Calls that only move values are replayed on the
coordinates, so any flip, crop, window or token order is followed exactly. A field has one value
along each dimension in which it does not vary, which keeps it small.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

#: (rows, *shape or 1). Along an input axis the rows are each element's centre, and the first and
#: last pixel that it sees. NaN stands for no place, as of a class token.
Field = np.ndarray[Any, np.dtype[Any]]

CENTRE, FIRST, LAST = range(3)
EVERYWHERE = 1e9


@dataclass(frozen=True)
class Provenance:
    #: One row: the sample of the batch, and the channel of the last layer that made channels.
    sample: Field
    channel: Field
    places: tuple[Field, ...]
    #: Along each input axis, the first and last pixel that no crop has cut off.
    seen: tuple[tuple[float, float], ...]
    #: The map was brought to a set size, so it does not grow with the input.
    is_rescaled: bool = False
    #: The model moved positions by amounts that it computed, so the centres are only nominal.
    is_warped: bool = False

    @classmethod
    def of_input(cls, shape: Sequence[int]) -> Provenance:
        sample, channel, *axes = (counting(shape, dim) for dim in range(len(shape)))
        places = tuple(each.repeat(3, 0) for each in axes)
        return cls(sample, channel, places, tuple((0, extent - 1) for extent in shape[2:]))

    @property
    def fields(self) -> tuple[Field, ...]:
        return self.sample, self.channel, *self.places

    @property
    def spread(self) -> float:
        """How much of the input the centres range over."""
        return sum(float(np.nan_to_num(_extent(each[CENTRE]))) for each in self.places)

    def with_fields(self, fields: Iterable[Field]) -> Provenance:
        sample, channel, *places = fields
        return replace(self, sample=sample, channel=channel, places=tuple(places))

    def mapped(self, change: Callable[[Field], Field]) -> Provenance:
        return self.with_fields(map(change, self.fields))

    def with_channels(self, shape: Sequence[int], dim: int) -> Provenance:
        return replace(self, channel=counting(shape, dim % len(shape)))

    def mixed(self, dims: Iterable[int]) -> Provenance:
        """Each element keeps its place, and sees all that any along these dimensions did."""
        dims = tuple(dims)
        return replace(self, places=tuple(_mixed(each, dims, keep=True) for each in self.places))

    def reduced(self, dims: Iterable[int]) -> Provenance:
        """These dimensions become one element each."""
        return self.mapped(functools.partial(_mixed, dims=tuple(dims), keep=False))

    def lost(self, rank: int, reach: float = EVERYWHERE) -> Provenance:
        """With no place, and seeing everything or, with a reach of NaN, nothing."""
        nowhere = np.array([np.nan, -reach, reach]).reshape(3, *[1] * rank)
        return self.mapped(lambda field: nowhere[: len(field)])

    def resampled(self, dim: int, centres: Field, first: Field, last: Field) -> Provenance:
        """Along `dim`, each new element lies at one fractional index and sees a range of them."""

        def resample(field: Field) -> Field:
            if field.shape[dim + 1] == 1:
                return field
            rows = np.moveaxis(field, dim + 1, -1)
            found = [_interpolated(rows[CENTRE], centres)]
            if len(field) > 1:
                one, other = _interpolated(rows[1:], first), _interpolated(rows[1:], last)
                found += [np.fmin(one[0], other[0]), np.fmax(one[1], other[1])]
            return np.moveaxis(np.stack(found), -1, dim + 1)

        return self.mapped(lambda field: resample(_without_holes(field)))

    def cropped(self) -> Provenance:
        """With `seen` cut down to what some element still sees."""
        ends = ((_least(each[FIRST]), -_least(-each[LAST])) for each in self.places)
        pairs = zip(self.seen, ends, strict=True)
        seen = tuple((np.fmax(old[0], new[0]), np.fmin(old[1], new[1])) for old, new in pairs)
        return replace(self, seen=seen)


def joined(branches: Sequence[Provenance]) -> Provenance:
    """Of elementwise operands of one rank. The one whose places vary most gives the centres."""
    if len(branches) == 1:
        return branches[0]
    main = max(branches, key=lambda each: round(each.spread, 3))
    places = []
    for own, *all_of in zip(main.places, *(each.places for each in branches), strict=True):
        first = functools.reduce(np.fmin, (each[FIRST] for each in all_of))
        last = functools.reduce(np.fmax, (each[LAST] for each in all_of))
        # What one place saw is handed to every other.
        is_shared = any(each[CENTRE].size == 1 and each[LAST] >= 0 for each in all_of)
        if is_shared and varying(own[CENTRE]):
            first, last = np.full_like(first, -EVERYWHERE), np.full_like(last, EVERYWHERE)
        places.append(compact(np.stack(np.broadcast_arrays(own[CENTRE], first, last))))
    sample = max((main, *branches), key=lambda each: each.sample.size > 1).sample
    channel = max((main, *branches), key=lambda each: each.channel.size > 1).channel
    return merged(branches).with_fields([sample, channel, *places])


def merged(branches: Sequence[Provenance]) -> Provenance:
    """The first branch's fields, with what holds for all of them together."""
    ends = zip(*(each.seen for each in branches), strict=True)
    return replace(
        branches[0],
        seen=tuple((min(a for a, _ in axis), max(b for _, b in axis)) for axis in ends),
        is_rescaled=any(each.is_rescaled for each in branches),
        is_warped=any(each.is_warped for each in branches),
    )


def moved(field: Field, shape: Sequence[int], rank: int, move: Callable[[Tensor], Tensor]) -> Field:
    """The field of a tensor of `shape`, after a call that gives one of this rank."""
    if field[0].size == 1:
        return field.reshape(len(field), *[1] * rank)
    # Shifted, so that the zeros with which a call may pad stand out.
    rows = [move(row.expand(*shape)).numpy() for row in torch.from_numpy(field + 2 * EVERYWHERE)]
    found = np.stack(np.broadcast_arrays(*(compact(row[None])[0] for row in rows)))
    return np.where(found == 0, np.nan, found - 2 * EVERYWHERE)


def counting(shape: Sequence[int], dim: int) -> Field:
    sizes = [extent if each == dim else 1 for each, extent in enumerate(shape)]
    return np.arange(shape[dim], dtype=np.float64).reshape(1, *sizes)


def compact(field: Field) -> Field:
    for axis in range(1, field.ndim):
        if field.shape[axis] > 1:
            bits = np.moveaxis(field.view(np.int64), axis, 0)
            if not field.strides[axis] or ((bits[0] == bits[-1]).all() and (bits == bits[0]).all()):
                field = np.moveaxis(np.moveaxis(field, axis, 0)[:1], 0, axis)
    return field


def varying(centres: Field) -> list[int]:
    """The dimensions along which one row of a field changes."""
    dims = (dim for dim, extent in enumerate(centres.shape) if extent > 1)
    return [dim for dim in dims if (_extent(centres, dim) > 1e-3).any()]


def _least(values: Field) -> float:
    return float(np.fmin.reduce(values, None, initial=np.nan))


def _extent(values: Field, dim: int | None = None) -> Field:
    most, least = (each.reduce(values, dim, initial=np.nan) for each in (np.fmax, np.fmin))
    return most - least


def _mixed(field: Field, dims: Sequence[int], *, keep: bool) -> Field:
    dims = tuple({dim % (field.ndim - 1) for dim in dims if field.shape[1:][dim] != 1})
    if not dims:
        return field
    most, least = (
        each.reduce(field, tuple(dim + 1 for dim in dims), keepdims=True, initial=np.nan)
        for each in (np.fmax, np.fmin)
    )
    centre = (most[CENTRE] + least[CENTRE]) / 2
    if len(field) == 1:
        return centre[None]
    first, last = least[FIRST], most[LAST]
    if varying(field[CENTRE]) and not varying(centre):
        centre, first, last = (np.full_like(first, n) for n in (np.nan, -EVERYWHERE, EVERYWHERE))
    return np.stack(np.broadcast_arrays(field[CENTRE] if keep else centre, first, last))


def _interpolated(values: Field, at: Field, known: Field | None = None) -> Field:
    """Along the last dimension, whose indices are `known`. Past either end the line goes on."""
    known = np.arange(values.shape[-1], dtype=np.float64) if known is None else known
    below = np.clip(np.searchsorted(known, at, "right") - 1, 0, len(known) - 2)
    share = (at - known[below]) / (known[below + 1] - known[below])
    return values[..., below] + share * (values[..., below + 1] - values[..., below])


def _without_holes(field: Field) -> Field:
    """Padding that the model made itself gets the places that it would have in a larger input."""
    if not np.isnan(field[CENTRE]).any() or len(dims := varying(field[CENTRE])) != 1:
        return field
    line = _mixed(field, [dim for dim in range(field.ndim - 1) if dim != dims[0]], keep=False)
    rows = line.reshape(len(field), -1)
    at = np.arange(rows.shape[1], dtype=np.float64)
    is_known = ~np.isnan(rows[CENTRE])
    return _interpolated(rows[:, is_known], at, at[is_known]).reshape(line.shape)
