"""Draws the weights that a layer has learned."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from PIL.Image import Image as Picture
from torch import Tensor

from cnnviz.drawing.heat import coloured, scaled_to_one
from cnnviz.drawing.sheets import Group, Key, Sheet
from cnnviz.drawing.sketches import mosaic
from cnnviz.errors import Error, require, shape_text
from cnnviz.io.pixels import to_picture
from cnnviz.models import hardware
from cnnviz.models.graph.tracing import Node, record
from cnnviz.models.layers import Layer
from cnnviz.models.model import Model, require_model
from cnnviz.models.placement import upright
from cnnviz.objectives.units import Filter, Indices
from cnnviz.options import documented
from cnnviz.results.base import Analysis
from cnnviz.results.folder import Entry

MOST_FILTERS, MOST_DEEP_FILTERS, MOST_INPUTS = 128, 32, 64


@dataclass(repr=False, kw_only=True)
class Kernels(Analysis):
    """What `kernels` returns.

    Attributes:
        filters: The number of each filter.
        weights: (filters, input channels, *kernel), as the layer applies them.

    Example:
        >>> net = viz.load("digits")
        >>> viz.kernels(net, "conv2", [3, 4]).filters
        [3, 4]
    """

    layer: str
    filters: list[int]
    weights: Tensor
    #: How many filters the figure shows.
    shown: int
    #: For a first layer on colour pictures, the weights on the user's own red, green and blue.
    colours: Tensor | None

    @property
    def in_colour(self) -> bool:
        return self.colours is not None

    def sheet(self) -> Sheet:
        _, inputs, *kernel = self.weights.shape
        cells = [(self._drawn(row), str(i)) for row, i in enumerate(self.filters[: self.shown])]
        some = (
            f"{len(cells)} of {len(self.filters)}" if len(cells) < len(self.filters) else len(cells)
        )
        title = f"{self.layer}: {some} filters of {shape_text(self.weights.shape[1:])}\n"
        if self.in_colour:
            title += "Grey is zero. Each filter is scaled on its own."
        elif len(kernel) > 1 and math.prod(kernel) > 1 and inputs > 1:
            which = (
                f"its {MOST_INPUTS} strongest input channels"
                if inputs > MOST_INPUTS
                else "each input channel"
            )
            title += f"Each filter shows a kernel for {which}."
        keys = [] if self.in_colour else [Key("weight, over the filter's largest", signed=True)]
        is_simple = self.in_colour or inputs == 1
        columns = min(len(cells), 16 if is_simple and len(cells) > 40 else 8)
        return Sheet([Group(cells, "", columns, 68 if is_simple else 143)], title, keys)

    def entries(self) -> Iterator[Entry]:
        for row, (index, weights) in enumerate(zip(self.filters, self.weights, strict=True)):
            unit = f"{self.layer} filter {index}"
            yield Entry(unit, self._drawn(row), weights.norm().item(), weights)

    def _drawn(self, row: int) -> Picture:
        if self.colours is not None:
            return to_picture(0.5 + scaled_to_one(self.colours[row]) / 2)
        signed = scaled_to_one(self.weights[row])
        if signed[0].numel() == 1:  # One number for each input: they are laid out as a square.
            side = math.ceil(math.sqrt(len(signed)))
            signed = torch.nn.functional.pad(signed.flatten(), (0, -len(signed) % side)).view(
                -1, side
            )
        if signed.ndim == 2:
            return to_picture(coloured(signed, signed=True))
        if len(signed) > MOST_INPUTS:
            signed = signed[signed.flatten(1).norm(dim=1).topk(MOST_INPUTS).indices.sort().values]
        tiles = coloured(signed.flatten(1, -2), signed=True).transpose(0, 1)
        # Enlarged, so that the lines between kernels are thin beside their cells.
        factor = max(1, 12 // max(tiles.shape[2:]))
        return mosaic(tiles.repeat_interleave(factor, 2).repeat_interleave(factor, 3), ground=0.55)


@documented("kernels")
def kernels(model: Model, layer: str | None = None, filters: Indices = None) -> Kernels:
    """The weights of a convolution or a fully connected layer, by default the model's first.

    Weight normalization and standardization are applied, as they are when the model runs.

    Returns:
        A `Kernels`.

    Example:
        >>> net = viz.load("digits")
        >>> viz.kernels(net, "conv2").weights.shape
        torch.Size([50, 25, 3, 3])
    """
    model = require_model(model)
    weighted = [each for each in model.layers if each.dense_parameters]
    require(weighted, f"{model.name} has no convolution or fully connected layer.")
    chosen = weighted[0] if layer is None else model.layer(layer)
    if chosen not in weighted:
        before = [each for each in weighted if each.leads_to(chosen)] or weighted[:1]
        raise Error(
            f"{layer} has no kernels of its own. The nearest that has is {before[-1].name}."
        )
    index = Filter(chosen.name, filters).bind(model, hardware.CPU).index
    with hardware.isolated(hardware.CPU):
        weights = _applied_weights(model, chosen)[index]
        is_first = chosen.depth == 1 and weights.ndim == 4
        has_colour = model.space.has_colour and is_first and weights.shape[1] == 3
        colours = _in_users_colours(model, chosen, weights) if has_colour else None
    most = MOST_FILTERS if is_first or weights.shape[1] == 1 else MOST_DEEP_FILTERS
    return Kernels(
        settings={"method": "kernels", **model.settings, "layer": chosen.name},
        layer=chosen.name,
        filters=index.tolist(),
        weights=weights,
        shown=most if filters is None else len(index),
        colours=colours,
    )


def _in_users_colours(model: Model, layer: Layer, weights: Tensor) -> Tensor:
    """A forward may swap, mix or turn its input first, so this measures what reaches the layer."""
    hooked, given = model.snapshot(hardware.CPU), list[Tensor]()
    convolution = hooked.module.get_submodule(layer.site.module)
    probe = model.normalized_probe(model.graph.batch_limits[0], model.space.size, hardware.CPU)
    with convolution.register_forward_pre_hook(lambda _, x: given.append(x[0].mean((0, 2, 3)))):
        for nudge in torch.eye(4)[:, 1:]:
            hooked.read(probe + nudge.view(3, 1, 1), [layer.site])
    before, *after = given[layer.site.call :: layer.site.call + 1]
    mixing = torch.stack(after, 1) - before[:, None]
    # A channel's gain is no part of its colour, as the model's std is not.
    mixing = (mixing / mixing.abs().amax(1, keepdim=True)).nan_to_num().round(decimals=3)
    return upright(torch.einsum("fcyx,cu->fuyx", weights, mixing), layer)


def _applied_weights(model: Model, layer: Layer) -> Tensor:
    probe = model.normalized_probe(model.graph.batch_limits[0], model.space.size, hardware.CPU)
    node = record(model.snapshot(hardware.CPU), probe, [layer.site]).sites[layer.site]
    source, weights = node.args[:2]
    require(isinstance(weights, Tensor), f"{layer.name}'s kernels depend on the input.")
    weights = weights.detach()
    if node.name.startswith("conv_transpose"):
        groups = layer.channels // weights.shape[1]
        return weights.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
    # After a flatten, a unit's weights are a picture of the maps that it reads.
    while (
        node.name == "linear"
        and isinstance(source, Node)
        and len(source.shape) == 2
        and source.args
    ):
        source = (
            source.args[0] if source.name in ("flatten", "reshape", "view", "dropout") else None
        )
    if node.name == "linear" and source and math.prod(source.shape[1:]) == weights.shape[1]:
        return weights.unflatten(1, source.shape[1:])
    return weights
