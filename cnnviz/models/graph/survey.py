"""What one probing run shows of a model: its layers, how they connect, and how it can be run."""

import functools
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from cnnviz.errors import Error, require
from cnnviz.models.graph.endings import Ending, ending_of
from cnnviz.models.graph.fields import Known, provenance_of
from cnnviz.models.graph.provenance import CENTRE, varying
from cnnviz.models.graph.tracing import Node, Trace, depths_of, gives, glimpses_of, record
from cnnviz.models.hooked import ROOT, HookedModel
from cnnviz.models.hooks import hooks_in_use
from cnnviz.models.layers import Layer, ancestors_of, tabulate
from cnnviz.models.ops import ATTENTIONS, CUTS


@dataclass(frozen=True, eq=False)
class Graph:
    """It keeps no tensor of the model's. A call is known by its place in the order of execution."""

    layers: dict[str, Layer]
    #: The model's outputs, by their keys in brackets.
    outputs: dict[str, tuple[Layer, Ending]]
    #: For each call, those whose values it takes.
    sources: Sequence[Sequence[int]]
    #: For each call that picks out a class token, the ancestors of the last attention before it.
    readouts: dict[int, int]
    #: The fewest and most samples that the model handles rightly in one call.
    batch_limits: tuple[int, float]
    probed_samples: int
    #: The ids of the user's hooks that take part in `forward`.
    hooks: frozenset[int]
    cuts_gradient: bool

    def trunk(self, targets: Iterable[Layer]) -> set[int]:
        """The calls that every way from the input to the targets passes through."""
        wanted = upstream_of(targets)
        calls = [place for place in range(wanted.bit_length()) if wanted >> place & 1]
        # A mask or a position code may be made from the input's shape alone.
        fed = {0}
        for place in calls:
            if fed.intersection(self.sources[place]):
                fed.add(place)
        last_read = {source: place for place in calls for source in self.sources[place]}
        trunk, furthest = set(), 0
        for place in sorted(fed):
            if furthest <= place:
                trunk.add(place)
            furthest = max(furthest, last_read.get(place, 0))
        return trunk

    def source_of(self, layer: Layer) -> Layer:
        """A name of the same tensor at which a change to it still takes effect, if it has one."""
        names = (each for each in self.layers.values() if each.order == layer.order)
        return next(names) if layer.is_spent else layer

    def grid_reaches(self, layer: Layer, target: Layer) -> bool:
        """False for patch tokens that no attention carries to the class token that is read."""
        between = (
            attended
            for place, attended in self.readouts.items()
            if target.ancestors >> place & 1 and layer.order < place
        )
        return layer.leads_to(target) and all(each >> layer.order & 1 for each in between)


def survey(
    module: nn.Module, copy_with: Callable[[Collection[int]], HookedModel], probe: Tensor
) -> Graph:
    """`probe` is two unlike inputs, and `copy_with` copies the module with some of its hooks."""
    try:
        hooks = hooks_in_use(module, copy_with, probe)
        trace = record(hooked := copy_with(hooks), probe)
        kernels = (node for node in trace.nodes if node.has_kernels)
        first = next(kernels, trace.nodes[0])
        require(first.shape[0] > 1, "Its layers would be called once for each sample.")
    except Error:
        # Some models are written for one input at a time.
        hooks = hooks_in_use(module, copy_with, probe[1:])
        trace = record(hooked := copy_with(hooks), probe[1:])
    known = provenance_of(trace)
    layers = tabulate(hooked.module, trace, known)
    least = 2 if trace.squeezes and trace.nodes[0].shape[0] == 2 else 1
    alone = probe[1:].expand(least, *probe.shape[1:])
    expected = {site: trace.glimpses[site] for site, each in layers.items() if each.layout.is_usual}
    is_same = gives(hooked, alone, expected)
    if not is_same:
        _require_no_memory(copy_with(hooks), alone, probe[:1].expand_as(alone))
    is_one_at_a_time = trace.treats_batch_as_one or _cuts_batch_into_chunks(trace)
    order = {node: place for place, node in enumerate(trace.nodes)}
    return Graph(
        layers={layer.name: layer for layer in layers.values()},
        outputs={
            site.part: (layer, ending_of(trace.sites[site], trace, trace.glimpses[site]))
            for site, layer in layers.items()
            if site.module == ROOT
        },
        sources=[[order[source] for source in node.sources] for node in trace.nodes],
        readouts=_readouts(trace, known),
        batch_limits=(least, math.inf if is_same and not is_one_at_a_time else 1),
        probed_samples=trace.nodes[0].shape[0],
        hooks=hooks,
        cuts_gradient=trace.cuts_gradient,
    )


def _cuts_batch_into_chunks(trace: Trace) -> bool:
    """A larger batch than the probe's would then call each layer several times."""
    depths, batch = depths_of(trace.nodes), trace.nodes[0].shape[0]
    return any(
        node.name in ("split", "chunk", "tensor_split")
        and not depths[node]
        and node.sources[0].shape[0] == batch
        and node.kwargs.get("dim", next(iter(node.args[2:]), 0)) == 0
        for node in trace.nodes
    )


def _require_no_memory(hooked: HookedModel, x: Tensor, other: Tensor) -> None:
    random_state, first = torch.get_rng_state(), glimpses_of(hooked, x)
    glimpses_of(hooked, other)
    require(
        gives(hooked, x, first) or not torch.equal(random_state, torch.get_rng_state()),
        "The model keeps state from one call of forward to the next, so its answer for an input "
        "depends on those before it. Reset that state at the start of forward.",
    )


def _readouts(trace: Trace, known: Known) -> dict[int, int]:
    def has_grid(node: Node) -> bool:
        return any(varying(each[CENTRE]) for each in known[node].places)

    ancestors, found = ancestors_of(trace), {}
    attentions = [
        place
        for place, node in enumerate(trace.nodes)
        if node.name in ATTENTIONS and len(node.sources) > 1
    ]
    for place, node in enumerate(trace.nodes):
        if node.name in CUTS and len(node.sources) == 1 and has_grid(node.sources[0]):
            before = [each for each in attentions if ancestors[place] >> each & 1]
            if before and all(np.isnan(each[CENTRE]).all() for each in known[node].places):
                found[place] = ancestors[before[-1]]
    return found


def upstream_of(layers: Iterable[Layer]) -> int:
    """The calls that any of them depends on, a bit for each."""
    return functools.reduce(int.__or__, (each.ancestors for each in layers), 0)
