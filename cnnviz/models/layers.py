"""The table of a model's layers: every tensor that an objective can read."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cnnviz.models.graph.fields import Known, window_of
from cnnviz.models.graph.grids import Grid, Layout, Span, grid_of
from cnnviz.models.graph.provenance import Field
from cnnviz.models.graph.tracing import Node, Trace, depths_of
from cnnviz.models.hooked import ROOT, Site
from cnnviz.models.ops import MOVES, RESHAPES

#: The name under which objectives read the model's logits.
LOGITS = "(logits)"

PLUMBING = ("conv", "norm", "pool", "pad", "linear", "clone", "interpolate")


@dataclass(frozen=True, eq=False)
class Layer:
    """One tensor that an objective can read.

    Attributes:
        name: What objectives call it.
        kind: The torch class of its module.
        shape: (channels, *size), however the model lays them out.
        parameters: How many its module has.
        receptive_field: The pixels that one position sees along each axis, or "global".
        strides: The pixels from one position to the next. Empty for a layer with no map.
        kernel: Of a convolution or a pooling, along each axis. So are `stride`, `padding` and
            `dilation`.
        dense_parameters: What a fully connected layer between the same shapes would take.

    Example:
        >>> net = viz.load("digits")
        >>> layer = net.layer("conv2")
        >>> layer.shape, layer.receptive_field
        ((50, 11, 11), (8, 8))
    """

    name: str
    kind: str
    shape: tuple[int, ...]
    parameters: int
    receptive_field: tuple[int, ...] | str
    site: Site = field(repr=False)
    layout: Layout = field(repr=False)
    #: For each of the layer's own spatial axes, where it lies on the input, if anywhere.
    spans: tuple[Span | None, ...] = field(repr=False)
    strides: tuple[int, ...]
    #: Whether its map has the input's axes in their order and direction, and grows with them.
    is_aligned: bool = field(repr=False)
    #: Whether the model has moved positions by amounts that it computed, on the way here.
    is_warped: bool = field(repr=False)
    #: Its tensor's place in the order of execution, which all names of that tensor share.
    order: int = field(repr=False)
    #: Bit n is set if the tensor at place n is this one, or this one is computed from it.
    ancestors: int = field(repr=False)
    #: How many calls have been made by the time that its module returns.
    returns: int = field(repr=False)
    #: Whether the model has already used the tensor by the time that this module returns it.
    is_spent: bool = field(repr=False)
    #: Whether it follows a non-linearity or a join, rather than a linear step or a pooling.
    is_feature: bool = field(repr=False)
    #: Whether it is a batch-norm's own output, before any non-linearity.
    is_norm: bool = field(repr=False)
    #: How many values the model computes for one input on its way here.
    footprint: int = field(repr=False)
    #: And how many multiplications its kernels take for that.
    products: int = field(repr=False)
    #: The most layers with kernels on any way here.
    depth: int = field(repr=False)
    kernel: tuple[int, ...] = ()
    stride: tuple[int, ...] = ()
    padding: tuple[int, ...] = ()
    dilation: tuple[int, ...] = ()
    dense_parameters: int | None = None

    @property
    def channels(self) -> int:
        return self.shape[0]

    @property
    def size(self) -> tuple[int, ...]:
        return self.shape[1:]

    def leads_to(self, other: Layer) -> bool:
        """Whether the other layer is computed from this one, or is the same tensor."""
        return bool(other.ancestors >> self.order & 1)

    def field_box(self, position: Sequence[int], size: Sequence[int]) -> tuple[slice, ...]:
        """All that a position can see of an input of this size."""
        box = [slice(0, extent) for extent in size]
        for span, at in zip(self.spans, position, strict=True):
            if span:
                pixels = span.at(at)
                first, last = np.clip([pixels[0], pixels[-1]], span.seen[0], span.seen[-1]).tolist()
                box[span.axis] = slice(first, last + 1)
        return tuple(box)

    def sampled(self, values: Tensor, pixels: Sequence[Field]) -> Tensor:
        """Values whose last dimensions are this layer's, read off at these pixels of each axis."""
        lead = values.ndim - len(self.spans)
        if loose := [lead + dim for dim, span in enumerate(self.spans) if span is None]:
            values = values.mean(loose)
        spans = [span for span in self.spans if span]
        for dim, span in enumerate(spans, lead):
            order = span.centres.argsort(kind="stable")
            at = np.interp(pixels[span.axis], span.centres[order], np.arange(len(order)))
            ends = (torch.from_numpy(order[end(at).astype(int)]) for end in (np.floor, np.ceil))
            below, above = (values.index_select(dim, each.to(values.device)) for each in ends)
            shares = torch.tensor(at % 1, dtype=values.dtype, device=values.device)
            values = below.lerp(above, shares.view(-1, *[1] * (values.ndim - 1 - dim)))
        values = values[..., *[None] * (len(pixels) - len(spans))]
        values = values.movedim([*range(lead, lead + len(spans))], [lead + s.axis for s in spans])
        return values.expand(*values.shape[:lead], *map(len, pixels))

    def summary(self) -> dict[str, Any]:
        columns: tuple[str, ...] = ("name", "kind", "shape", "parameters", "receptive_field")
        columns += ("kernel", "stride", "padding", "dilation", "dense_parameters")
        return {column: getattr(self, column) for column in columns}


def site_names(sites: Sequence[Site]) -> dict[Site, str]:
    """`relu#2` is a module's second call and `block[1]` a part of its output, where need be."""
    parts = Counter((site.module, site.call) for site in sites)
    repeated = {site.module for site in sites if site.call}
    return {
        site: (site.module if site.module != ROOT else LOGITS)
        + (f"#{site.call + 1}" if site.module in repeated else "")
        + (site.part if parts[site.module, site.call] > 1 else "")
        for site in sites
    }


def tabulate(
    module: nn.Module, trace: Trace, known: Known, names: Mapping[Site, str] | None = None
) -> dict[Site, Layer]:
    """The sites that are named, or all, less those with no part of their own for each sample."""
    batch, _, *input_size = trace.nodes[0].shape
    nodes = {site: trace.sites[site] for site in names or trace.sites if site in trace.sites}
    # An elementwise call hands its provenance on, so most tensors share theirs with another.
    kinds = {(node.shape, id(known[node])): known[node] for node in nodes.values()}
    grids = {kind: grid_of(kind[0], source, batch) for kind, source in kinds.items()}
    kept = {
        site: grid
        for site, node in nodes.items()
        # Too many rows of output come of a `view(-1, n)` on an input of the wrong size.
        if (grid := grids[node.shape, id(known[node])])
        and (site.module != ROOT or grid.layout.folded is None)
    }
    names = names or site_names(list(kept))
    order = {node: place for place, node in enumerate(trace.nodes)}
    footprints = list(itertools.accumulate(math.prod(n.shape) // batch for n in trace.nodes))
    products = list(itertools.accumulate(map(_products, trace.nodes)))
    ancestors, depths = ancestors_of(trace), depths_of(trace.nodes)
    first_read = {each: order[node] for node in reversed(trace.nodes) for each in node.sources}
    table = {}
    for site, grid in kept.items():
        node, part = nodes[site], module.get_submodule(site.module)
        seen = zip(grid.field, input_size, strict=True)
        strides = _strides(grid, input_size)
        table[site] = Layer(
            name=names[site],
            kind=_kind(part),
            shape=grid.shape,
            parameters=sum(weights.numel() for weights in part.parameters()),
            receptive_field=tuple(n or extent for n, extent in seen)
            if any(grid.field)
            else "global",
            site=site,
            layout=grid.layout,
            spans=grid.spans,
            strides=strides,
            is_aligned=bool(strides)
            and not known[node].is_rescaled
            and _is_aligned(grid, input_size),
            is_warped=known[node].is_warped,
            order=order[node],
            ancestors=ancestors[order[node]],
            returns=trace.returns[site],
            is_spent=first_read.get(node, math.inf) < trace.returns[site],
            is_feature=not any(word in node.before(RESHAPES | MOVES).name for word in PLUMBING),
            is_norm=node.name == "batch_norm",
            footprint=footprints[order[node]],
            products=products[order[node]] // batch,
            depth=depths[node],
            **_geometry(part, node, trace),
        )
    return table


def ancestors_of(trace: Trace) -> list[int]:
    """For each node in order, a bit for itself and for each node that it is computed from."""
    found: dict[Node, int] = {}
    for place, node in enumerate(trace.nodes):
        found[node] = 1 << place
        for source in node.sources:
            found[node] |= found[source]
    return list(found.values())


def _strides(grid: Grid, input_size: Sequence[int]) -> tuple[int, ...]:
    steps = {span.axis: max(1, round(abs(span.stride))) for span in grid.spans if span}
    return tuple(steps.get(axis, extent) for axis, extent in enumerate(input_size)) if steps else ()


def _is_aligned(grid: Grid, input_size: Sequence[int]) -> bool:
    def is_regular(axis: int, span: Span) -> bool:
        is_whole = abs(span.stride - max(1, round(span.stride))) < 0.1 * span.stride
        return span.axis == axis and is_whole and len(span.seen) > input_size[axis] - span.stride

    spans = enumerate(grid.spans)
    return len(grid.spans) == len(input_size) and all(s and is_regular(n, s) for n, s in spans)


def _products(node: Node) -> int:
    has_kernels = node.has_kernels and len(node.args) > 1
    return math.prod(node.shape) * math.prod(node.args[1].shape[1:]) if has_kernels else 0


def _geometry(module: nn.Module, node: Node, trace: Trace) -> dict[str, Any]:
    is_leaf = not any(name != "parametrizations" for name, _ in module.named_children())
    source = next(iter(node.args), None)
    if not (is_leaf and isinstance(source, Node)):
        return {}
    found: dict[str, Any] = window_of(node)
    # A convolution that mirrors its edges, or pads as TensorFlow does, calls `pad` first.
    if found and source.name == "pad" and source not in trace.sites.values():
        before = reversed((source.kwargs.get("pad") or source.args[1])[::2])
        found["padding"] = tuple(map(sum, zip(found["padding"], before, strict=False)))
        source = source.args[0]
    if node.has_kernels:
        batch, has_bias = trace.nodes[0].shape[0], getattr(module, "bias", None) is not None
        inputs, outputs = (math.prod(each.shape) // batch for each in (source, node))
        found["dense_parameters"] = (inputs + has_bias) * outputs
    return found


def _kind(module: nn.Module) -> str:
    bases = [base for base in type(module).__mro__ if getattr(nn, base.__name__, None) is base]
    return type(module).__name__ if bases[0] is nn.Module else bases[0].__name__
