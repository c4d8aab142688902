"""Draws a network's feature maps for one input."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from matplotlib.figure import Figure
from torch import Tensor

from cnnviz.domains.changes import noting_changes, recorded
from cnnviz.drawing.figures import Cell, Key, Row, chart_below, in_rows, sheet
from cnnviz.drawing.heat import heat_picture, scaled_to_one
from cnnviz.errors import require, require_count, shape_text
from cnnviz.models import hardware, trunk
from cnnviz.models.extractor import Extractor
from cnnviz.models.layers import LOGITS, Layer
from cnnviz.models.model import Model, require_model
from cnnviz.models.placement import over_input, upright
from cnnviz.results.base import BaseResult, Entry
from cnnviz.spaces import Space
from cnnviz.tensors.sizing import Size, resolve_size

COLUMNS, IN_ONE_LAYER, PREDICTIONS = 8, 32, 5


@dataclass(repr=False, kw_only=True)
class FeatureMaps(BaseResult):
    space: Space
    input: Tensor
    #: Each layer's output, (channels, *size), in float32.
    maps: dict[str, Tensor]
    layers: dict[str, Layer]
    #: Unless one layer was asked for: the likeliest classes' probabilities, or a model's values.
    predictions: list[tuple[str, float]]
    #: How many of a layer's maps are drawn.
    count: int

    @property
    def degrees(self) -> dict[str, Tensor]:
        """Each filter's degree of activation: its score as a `Filter`."""
        pool = self.space.over_positions
        return {name: pool(maps.reshape(len(maps), -1)) for name, maps in self.maps.items()}

    def strongest(self, layer: str) -> list[int]:
        return self.degrees[layer].argsort(descending=True, stable=True).tolist()

    def _figure(self) -> Figure:
        rows = [Row([(self.space.renderer.draw(self.input), "")], "input")]
        names, values = [name for name, _ in self.predictions], [p for _, p in self.predictions]
        label = self.settings.get("measure", "")
        for layer, maps in self.maps.items():
            entries = list(self._entries(layer))
            if maps[0].numel() == 1:
                names, values = [each.unit for each in entries], [each.score for each in entries]
                label = "activation"
                continue
            cells: list[Cell] = [
                (e.picture, f"{e.details['filter']}: {e.score:.3g}") for e in entries
            ]
            first, *rest = in_rows(
                cells, COLUMNS // 2 if self.space.renderer.overlays_maps else COLUMNS
            )
            rows += [Row(first.cells, f"{layer}, {shape_text(maps.shape)}"), *rest]
        title = "Feature maps, strongest first\nUnder each: the filter, and its score."
        key = (
            Key("activation, over the greatest in that map", -self._is_signed)
            if len(rows) > 1
            else None
        )
        below = 0.6 + 0.22 * len(names) if names else 0
        figure = sheet(
            title if key else "Units, strongest first", rows, inches=1.15, key=key, below=below
        )
        if names:
            chart_below(figure, below, names, values, label)
        return figure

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

    All maps are returned, and the strongest `count` of each layer are drawn.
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
        extractor = Extractor(model, names + [LOGITS] * predicts, device, "fp32", simplify=False)
        extractor.require_room(size)
        with noting_changes() as changes:
            x = space.reader.read(image, size)
        if predicts and not extractor.takes(size):  # Its head is for one size only.
            extractor, predicts = Extractor(model, names, device, "fp32", simplify=False), False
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
