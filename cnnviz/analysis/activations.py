"""Draws a network's feature maps for one input."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from cnnviz.domains.changes import noting_changes, recorded
from cnnviz.drawing.heat import heat_picture, scaled_to_one
from cnnviz.drawing.sheets import Group, Key, Sheet
from cnnviz.errors import require, require_count, shape_text
from cnnviz.models import hardware, trunk
from cnnviz.models.extractor import Extractor
from cnnviz.models.layers import LOGITS, Layer
from cnnviz.models.model import Model, require_model
from cnnviz.models.placement import over_input, upright
from cnnviz.options import documented
from cnnviz.results.base import Analysis
from cnnviz.results.folder import Entry
from cnnviz.spaces import Space
from cnnviz.tensors.sizing import Size, resolve_size

COLUMNS, IN_ONE_LAYER, PREDICTIONS, SIDE = 8, 32, 5, 126


@dataclass(repr=False, kw_only=True)
class FeatureMaps(Analysis):
    """What `activations` returns.

    Attributes:
        input: (*shape): as the model saw it.
        maps: Each layer's output by name, as (channels, *size) in float32.
        predictions: Unless one layer was asked for, the likeliest classes with their
            probabilities, or a model's plain values.

    Example:
        >>> net, picture = viz.load("digits"), torch.rand(1, 28, 28)
        >>> viz.activations(net, picture, "relu2").maps["relu2"].shape
        torch.Size([50, 11, 11])
    """

    space: Space
    input: Tensor
    maps: dict[str, Tensor]
    layers: dict[str, Layer]
    predictions: list[tuple[str, float]]
    #: How many of a layer's maps are drawn.
    count: int

    @property
    def degrees(self) -> dict[str, Tensor]:
        """Each filter's degree of activation: its score as a `Filter`."""
        pool = self.space.over_positions
        return {name: pool(maps.reshape(len(maps), -1)) for name, maps in self.maps.items()}

    def strongest(self, layer: str) -> list[int]:
        """The filters of `layer`, from the highest degree of activation down."""
        return self.degrees[layer].argsort(descending=True, stable=True).tolist()

    def sheet(self) -> Sheet:
        groups = [Group([(self.space.renderer.draw(self.input), "")], "input", side=SIDE)]
        columns = COLUMNS // 2 if self.space.renderer.overlays_maps else COLUMNS
        for layer, maps in self.maps.items():
            entries, heading = list(self._entries(layer)), f"{layer}, {shape_text(maps.shape)}"
            if maps[0].numel() == 1:
                groups.append(Group((), heading, bars=[(e.unit, e.score) for e in entries]))
            else:
                cells = [(e.picture, f"{e.details['filter']}: {e.score:.3g}") for e in entries]
                groups.append(Group(cells, heading, min(columns, len(cells)), SIDE))
        has_maps = any(group.cells for group in groups[1:])
        if self.predictions:
            groups.append(Group((), self.settings["measure"], bars=self.predictions))
        if not has_maps:
            return Sheet(groups, "Units, strongest first")
        title = "Feature maps, strongest first\nUnder each: the filter, and its score."
        return Sheet(
            groups, title, [Key("activation, over the greatest in that map", self._is_signed)]
        )

    def entries(self) -> Iterator[Entry]:
        for layer in self.maps:
            yield from self._entries(layer)

    @property
    def _is_signed(self) -> bool:
        """One scale serves the figure. A little below zero, as after a SiLU, counts as off."""
        return not self.space.renderer.overlays_maps and any(
            maps.min() < -0.2 * maps.max() for maps in self.maps.values()
        )

    def _entries(self, layer: str) -> Iterator[Entry]:
        degrees, is_signed = self.degrees[layer], self._is_signed
        for index in self.strongest(layer)[: self.count]:
            values = self.maps[layer][index]
            if self.space.renderer.overlays_maps:
                heat = over_input(values.relu(), self.layers[layer], self.input.shape[1:])
                picture = self.space.renderer.overlay(self.input, scaled_to_one(heat))
            else:
                picture = heat_picture(
                    scaled_to_one(upright(values, self.layers[layer])), signed=is_signed
                )
            details = {"layer": layer, "filter": index}
            yield Entry(f"{layer} filter {index}", picture, degrees[index].item(), values, details)


@documented("activations")
def activations(
    model: Model,
    image: Any,
    layer: str | None = None,
    *,
    count: int | None = None,
    size: Size | None = None,
    device: str | torch.device | None = None,
) -> FeatureMaps:
    """One layer's maps or, without a layer, each stage's and the top predictions.

    Returns:
        A `FeatureMaps` with all the maps, of which its figure draws the strongest.

    Example:
        >>> net, picture = viz.load("digits"), torch.rand(1, 28, 28)
        >>> len(viz.activations(net, picture).predictions)
        5
    """
    model = require_model(model)
    space = model.space
    if count is None:
        count = (COLUMNS if layer is None else IN_ONE_LAYER) // (
            2 if space.renderer.overlays_maps else 1
        )
    require_count("count", count, 4096)
    names = [each.name for each in trunk.stages(model)] if layer is None else [layer]
    predicts = layer is None and model.has_classes
    size = space.size if size is None else resolve_size(size, space.reader.size_of(image))
    device = hardware.pick_device(device, model.module)
    with hardware.working(device, 0), torch.no_grad():
        extractor = Extractor(model, names + [LOGITS] * predicts, device, "fp32", optimize=False)
        extractor.require_room(size)
        with noting_changes() as changes:
            x = space.reader.read(image, size)
        if predicts and not extractor.takes(size):  # Its head is for one size only.
            extractor, predicts = Extractor(model, names, device, "fp32", optimize=False), False
        layers = extractor.layers_at(size)
        seen = extractor(x[None].to(device))
    for name, output in seen.items():
        require(not output.isnan().any(), f"{name} is NaN for this input. Check the weights.")
    predictions = model.head.listed(seen[LOGITS], PREDICTIONS) if predicts else []
    settings = {
        "method": "activations",
        **extractor.settings(size),
        "image": space.reader.name_of(image),
    }
    if predictions:
        settings |= {"predictions": predictions, "measure": model.head.measure}
    return FeatureMaps(
        settings=settings | recorded(changes),
        space=space,
        input=space.finish(x),
        maps={name: seen[name][0].cpu() for name in names},
        layers=layers,
        predictions=predictions,
        count=count,
    )
