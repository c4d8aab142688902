"""Gathers the units' records into the scripts that the site reads.

Scripts, and not JSON, because a page opened from file:// may load the one but not the other.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from cnnviz.io import writing
from cnnviz.io.arrays import read_array
from cnnviz.models.layers import LOGITS
from cnnviz.models.model import Model
from cnnviz.site import real
from cnnviz.site.duplicates import duplicates_in
from cnnviz.site.folder import AtlasFolder, read_json

SITE = Path(__file__).with_name("static")
SAMPLES = 8
# A layer's page knows this many pushes in all, beyond each unit's strongest.
PUSHES, FEWEST_PUSHERS = 20_000, 12


class Pages:
    def __init__(self, folder: AtlasFolder, model: Model, device: torch.device) -> None:
        self._folder, self._model, self._device = folder, model, device

    def write_site(self, layers: Sequence[str]) -> None:
        files = {source.name: source.read_bytes() for source in sorted(SITE.iterdir())}
        # A browser may have kept the script of the cnnviz that began this atlas.
        version = hashlib.sha256(b"".join(files.values())).hexdigest()[:8].encode()
        files["index.html"] = files["index.html"].replace(b"VERSION", version)
        for name, content in files.items():
            _update(self._folder.path / name, content)
        self.publish([*layers, *self.present()])

    def publish(self, layers: Sequence[str]) -> None:
        """Goes on until nothing has changed meanwhile, so no rank leaves an older state behind."""
        state = None
        while state != (state := self._state()):
            for layer in dict.fromkeys(layers):
                self._publish_layer(layer)
            self._publish_model()

    def _state(self) -> list[int]:
        """Each finished unit, and each published layer, adds to a count or a size."""
        units = self._folder.path.glob("units/*/")
        return [sum(1 for _ in each.glob("[0-9]*.json")) for each in sorted(units)] + [
            path.stat().st_size for path in sorted(self._folder.path.glob("units/*/layer.json"))
        ]

    def present(self) -> list[str]:
        names = [layer.name for layer in self._model.layers if layer.name != LOGITS] + [LOGITS]
        return [name for name in names if (self._folder.of_layer(name) / "layer.json").exists()]

    def _publish_layer(self, layer: str) -> None:
        folder = self._folder
        units = {
            unit: read_json(folder.file(layer, unit, ".json"))
            for unit in sorted(folder.finished(layer))
        }
        for unit, twins in duplicates_in(folder, self._model, layer, units, self._device).items():
            units[unit]["twins"] = twins
        _add_more_pushes(folder, layer, units)
        drawn = list(units)
        for unit in sorted(folder.finished(layer, real.ENDING)):
            units.setdefault(unit, {})["real"] = read_json(folder.file(layer, unit, real.ENDING))
        alive = [unit for unit in drawn if units[unit]["filter"]["status"] == "ok"]
        summary = {
            "drawn": len(drawn),
            "dead": len(drawn) - len(alive),
            # Of each set of twins one has to stay, so this is how many could go.
            "twins": sum(min(units[unit].get("twins", [[unit]]))[0] < unit for unit in drawn),
            "examples": next((sum(u["real"]["counts"]) for u in units.values() if "real" in u), 0),
            "samples": [[unit, units[unit]["filter"]] for unit in alive[:SAMPLES]],
        }
        self._write_script(f"layer-{folder.slug(layer)}", units)
        _update(folder.of_layer(layer) / "layer.json", json.dumps(summary).encode())

    def _publish_model(self) -> None:
        model, layers = self._model, []
        for name in self.present():
            summary = read_json(self._folder.of_layer(name) / "layer.json")
            own: dict[str, Any] = {
                "name": name,
                "slug": self._folder.slug(name),
                "is_classes": name == LOGITS,
            }
            if name == LOGITS:
                own["shape"] = [len(model.head.labels)]
            layers.append(model.layer(name).summary() | own | summary)
        has_classes = model.has_classes or LOGITS in self.present()
        page = {
            "name": model.name + " (untrained)" * ("untrained" in model.settings),
            "settings": self._folder.settings(),
            "arguments": model.arguments,
            "layers": layers,
            "table": [layer.summary() for layer in model.layers],
            "classes": list(model.head.labels) if has_classes else [],
        }
        self._write_script("model", page)

    def _write_script(self, name: str, data: Any) -> None:
        rounded = json.loads(json.dumps(data), parse_float=lambda text: float(f"{float(text):.5g}"))
        text = f"atlas.loaded({json.dumps(name)},{json.dumps(rounded, separators=(',', ':'))});\n"
        _update(self._folder.path / "pages" / f"{name}.js", text.encode())


def _add_more_pushes(folder: AtlasFolder, layer: str, records: Mapping[int, Any]) -> None:
    """A unit may be among a class's strongest without that class being among the unit's."""
    files = {unit: folder.file(layer, unit, "-pushes.npy") for unit in records}
    if not (units := [unit for unit, file in files.items() if file.exists()]):
        return
    table = torch.stack([read_array(files[unit]) for unit in units])
    best = table.topk(min(len(units), max(FEWEST_PUSHERS, PUSHES // table.shape[1])), dim=0)
    for rows, amounts in zip(best.indices.tolist(), best.values.tolist(), strict=True):
        for index, (row, amount) in enumerate(zip(rows, amounts, strict=True)):
            record = records[units[row]]
            if amount > 0 and all(index != listed for listed, _ in record["pushes"]):
                record.setdefault("more_pushes", []).append((index, amount))


def _update(path: Path, content: bytes) -> None:
    if not (path.exists() and path.read_bytes() == content):
        with writing.replacing(path) as file:
            file.write(content)
