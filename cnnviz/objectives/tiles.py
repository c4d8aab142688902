"""Cuts a large picture into tiles whose feature maps join up into those of the whole."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from cnnviz.models.graph.grids import Span
from cnnviz.models.layers import Layer
from cnnviz.objectives.base import Activations, Read
from cnnviz.tensors.resampling import mirrored_to


@dataclass(frozen=True)
class Cut:
    """Along one axis: the pixels that a tile answers for, and those that it needs to see."""

    core_start: int
    #: None at the far edge, where the tile takes whatever is left of each map.
    core_stop: int | None
    window: slice

    def core_in_map(self, stride: int) -> slice:
        start = self.window.start
        stop = None if self.core_stop is None else (self.core_stop - start) // stride
        return slice((self.core_start - start) // stride, stop)


class Patch(Activations):
    """One tile's share of each feature map."""

    def __init__(self, raw: Mapping[str, Tensor], input: Tensor, core: Sequence[range]) -> None:
        super().__init__(raw, input)
        #: The pixel of the whole picture at which this share begins, and how many it stands for.
        self.corner = tuple(side.start for side in core)
        self.area = math.prod(map(len, core))

    def place(self, layer: Layer) -> tuple[slice, ...]:
        """Where this share lies in the layer's whole map."""
        starts = (pixel // stride for pixel, stride in zip(self.corner, layer.strides, strict=True))
        extents = self.raw[layer.name].shape[2:]
        return tuple(slice(start, start + n) for start, n in zip(starts, extents, strict=True))


@dataclass(frozen=True)
class Tiling:
    layers: Mapping[str, Layer]
    #: A tile answers for at most this many pixels, squared.
    side: int
    #: Anything narrower is mirrored out to this, the least that the layers take.
    least: int = 1
    #: The most context that a tile gets on each side. Tiles are exact for layers that see no
    #: further; for the rest, what lies beyond carries little weight.
    halo: int = 112
    #: A picture of up to this many pixels is one tile, whatever its shape.
    whole: int = 0

    def tiles(self, size: Sequence[int]) -> list[tuple[Cut, ...]]:
        # A strip has room to spare across, so its tiles can be longer.
        longest = max(self.side, self.side**2 // min(size))
        longest = max(size) if math.prod(size) <= self.whole else longest
        return list(
            itertools.product(*(self._cuts(axis, n, longest) for axis, n in enumerate(size)))
        )

    def patch(self, read: Read, window: Tensor, tile: Sequence[Cut]) -> Patch:
        """The activations of the tile's core, given the pixels of its window."""
        raw = dict(read(mirrored_to(window, self._padded(window.shape[2:], tile))))
        is_whole = all(cut.core_start == 0 and cut.core_stop is None for cut in tile)
        for name, layer in self.layers.items():
            if layer.strides and not is_whole:
                output = self._regular(raw[name], layer)
                raw[name] = output[:, :, *map(Cut.core_in_map, tile, layer.strides, strict=True)]
        return Patch(raw, window, [range(c.core_start, c.core_stop or c.window.stop) for c in tile])

    def patches(self, read: Read, x: Tensor) -> Iterator[Patch]:
        look = torch.no_grad()(self.patch)
        for tile in self.tiles(x.shape[2:]):
            yield look(read, x[:, :, *(cut.window for cut in tile)], tile)

    def whole_maps(
        self, read: Read, x: Tensor, names: Sequence[str], dtype: torch.dtype | None = None
    ) -> dict[str, Tensor]:
        shares: dict[str, dict[int, list[Tensor]]] = {name: {} for name in names}
        for patch in self.patches(read, x) if names else ():
            for name, rows in shares.items():
                rows.setdefault(patch.corner[0], []).append(patch.raw[name].to(dtype, copy=True))
        return {
            name: torch.cat([torch.cat(row, 3) for row in rows.values()], 2)
            for name, rows in shares.items()
        }

    def _regular(self, output: Tensor, layer: Layer) -> Tensor:
        """The map with one position for each stride of the window, upright."""
        return output

    def _stride(self, axis: int) -> int:
        return math.lcm(*(layer.strides[axis] for layer in self.layers.values() if layer.strides))

    def _padded(self, size: Sequence[int], tile: Sequence[Cut]) -> Sequence[int]:
        return [
            max(self.least, extent + (self._overhang if cut.core_stop is None else 0))
            for extent, cut in zip(size, tile, strict=True)
        ]

    @cached_property
    def _overhang(self) -> int:
        """Unpadded layers drop the last pixels, unless the picture is mirrored past its end."""
        spans = (s for layer in self.layers.values() for s in layer.spans if s and s.is_local)
        return max((round(2 * s.stride) for s in spans if _first_centre(s) > s.stride), default=0)

    def _cuts(self, axis: int, extent: int, longest: int) -> list[Cut]:
        """Each window is the picture less whole strides, so that layers sample as before."""
        stride = self._stride(axis)
        before, after = (math.ceil(halo / stride) * stride for halo in self._halo(axis))
        count = math.ceil(max(1, extent - before - after) / longest)
        edges = sorted({extent * number // count // stride * stride for number in range(count)})
        edges = [0, *(edge for edge in edges[1:] if edge + after + stride < extent)]
        return [
            Cut(start, stop, slice(max(0, start - before), end))
            for start, stop in zip(edges, [*edges[1:], None], strict=True)
            for end in [extent if stop is None else stop + after + extent % stride]
        ]

    def _halo(self, axis: int) -> tuple[int, int]:
        """How far before and after its own pixel a position looks. Unpadded layers look ahead."""
        before, after = 0, 0
        for layer in self.layers.values():
            span = next((s for s in layer.spans if s and s.axis == axis and s.is_local), None)
            centre = _first_centre(span) if span else 0
            reach = min(span.size // 2 + 1, self.halo) if span else self.halo
            before, after = max(before, reach - centre), max(after, reach + centre)
        return before, max(after, self.least)


def _first_centre(span: Span) -> int:
    field = span.at(0)
    return field.start + len(field) // 2


@dataclass(frozen=True)
class Windows(Tiling):
    """Side-by-side tiles of just one `size`, for layers whose maps do not grow with the picture."""

    size: tuple[int, ...] = ()

    def _regular(self, output: Tensor, layer: Layer) -> Tensor:
        if layer.is_aligned:
            return output
        pairs = zip(self.size, layer.strides, strict=True)
        return layer.sampled(output, [np.arange((s - 1) / 2, n, s) for n, s in pairs])

    def _padded(self, size: Sequence[int], tile: Sequence[Cut]) -> Sequence[int]:
        return self.size

    def _cuts(self, axis: int, extent: int, longest: int) -> list[Cut]:
        maps = [layer for layer in self.layers.values() if layer.strides]
        # Each core ends on a whole stride, and where every map still has positions.
        covered = [each.size[axis] * each.strides[axis] for each in maps if each.is_aligned]
        side, stride = min([self.size[axis], *covered]), self._stride(axis)
        edges = [*range(0, extent, side // stride * stride or side), extent]
        return [
            Cut(start, stop, slice(start, min(extent, start + self.size[axis])))
            for start, stop in itertools.pairwise(edges)
        ]
