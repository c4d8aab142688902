"""Draws the units of one layer into an atlas."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from PIL.Image import Resampling

from cnnviz.drawing.sheets import legible
from cnnviz.io import writing
from cnnviz.io.arrays import write_array
from cnnviz.methods.maximize import Maximizer
from cnnviz.models import hardware
from cnnviz.models.layers import LOGITS, Layer
from cnnviz.models.model import Model
from cnnviz.objectives.units import Class, Filter, Neuron
from cnnviz.results.result import Result
from cnnviz.site.folder import AtlasFolder
from cnnviz.site.wiring import Wiring, responses

THUMBNAIL = 160
# A filter that sees this little draws a texture too fine for a thumbnail, so its neuron stands in.
TINY_FIELD = 16


@dataclass(frozen=True)
class LayerJob:
    model: Model
    #: As objectives name it.
    layer: str
    units: Sequence[int]
    previous: Layer | None
    device: torch.device
    #: For `maximize`.
    options: dict[str, Any]

    def seconds(self) -> float:
        return sum(self._maximizer(kind).seconds_for(len(self.units)) for kind in self._kinds)

    def draw(self, folder: AtlasFolder) -> Iterator[int]:
        """Yields the number of units each time that a batch of them is safely on disk."""
        makers = {kind: self._maximizer(kind) for kind in self._kinds}
        with hardware.working(self.device, 0):
            precision = self.options["precision"]
            wiring = Wiring(self.model, self.layer, self.previous, self.device, precision)
        count, space = len(self.units), self.model.space
        for batch in torch.arange(count).tensor_split(
            math.ceil(count / makers["filter"].planners[0].capacity)
        ):
            places = batch.tolist()
            units = [self.units[place] for place in places]
            results = {kind: maker(places) for kind, maker in makers.items()}
            inputs = [space.fraction(each.inputs) for each in results.values()]
            with hardware.working(self.device, 0):
                links = wiring.links(units, inputs[0])
                seen = [
                    responses(each.planners[0].extractor, self._objective(kind), x)
                    for (kind, each), x in zip(makers.items(), inputs, strict=True)
                ]
            for row, unit in enumerate(units):
                record = {
                    kind: self._save(folder, unit, kind, each, row)
                    for kind, each in results.items()
                }
                if (
                    "thumbnail" in record["filter"]
                    and max(record.get("neuron", record["filter"])["size"]) <= TINY_FIELD
                ):
                    record["filter"]["thumbnail"] = record["neuron"]["file"]
                write_array(
                    torch.stack(seen)[:, row], folder.file(self.layer, unit, "-responses.npy")
                )
                if (pushes := links[row].pop("all_pushes", None)) is not None:
                    write_array(pushes, folder.file(self.layer, unit, "-pushes.npy"))
                writing.write_json(record | links[row], folder.file(self.layer, unit, ".json"))
            yield len(units)

    @property
    def _kinds(self) -> list[str]:
        """In a layer with no map, the filter and the neuron are one."""
        is_map = self.layer != LOGITS and math.prod(self.model.layer(self.layer).size) > 1
        return ["filter", "neuron"] if is_map else ["filter"]

    def _objective(self, kind: str) -> Filter:
        unit = Neuron if kind == "neuron" else Filter
        return Class(self.units) if self.layer == LOGITS else unit(self.layer, self.units)

    def _maximizer(self, kind: str) -> Maximizer:
        options: dict[str, Any] = self.options | {"diverse": 1, "device": self.device}
        return Maximizer(model=self.model, objective=self._objective(kind), **options)

    def _save(
        self, folder: AtlasFolder, unit: int, kind: str, result: Result, row: int
    ) -> dict[str, Any]:
        outcome, file = result.outcomes[row], folder.file(self.layer, unit, f"-{kind}.png")
        picture = outcome.drawn(result.space)
        writing.write_picture(picture, file, result.settings | outcome.record())
        files: dict[str, Any] = {"file": file.name, "size": picture.size}
        if data := result.space.renderer.save_data([outcome.input], file):
            files["data"] = data.name
        if (
            kind == "filter"
            and max(picture.size) > THUMBNAIL
            and picture.width < 2 * picture.height
        ):
            small = legible(picture)
            small.thumbnail((THUMBNAIL, THUMBNAIL), Resampling.LANCZOS)
            files["thumbnail"] = f"{unit}-small.jpg"
            writing.write_picture(small, file.with_name(f"{unit}-small.jpg"), quality=85)
        return files | outcome.record()
