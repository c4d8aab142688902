"""Gathers the units' records into the scripts that the site reads.

Scripts, and not JSON, because a page opened from file:// may load the one but not the other.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from cnnviz.atlas import real
from cnnviz.atlas.folder import AtlasFolder, read_json, slug
from cnnviz.media import writing
from cnnviz.media.arrays import read_array
from cnnviz.network.layers import LOGITS
from cnnviz.network.model import Model

SITE = Path(__file__).with_name("site")
SAMPLES = 8
# Two units are twins if each one's picture excites the other this much, as a share of its own.
TWINS = 0.95


class Pages:
    def __init__(self, folder: AtlasFolder, model: Model) -> None:
        self._folder, self._model = folder, model

    def write_site(self, layers: Sequence[str]) -> None:
        for source in SITE.iterdir():
            _update(self._folder.path / source.name, source.read_bytes())
        self.publish([*layers, *self._present()])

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

    def _present(self) -> list[str]:
        names = [layer.name for layer in self._model.layers if layer.name != LOGITS] + [LOGITS]
        return [name for name in names if (self._folder.of_layer(name) / "layer.json").exists()]

    def _publish_layer(self, layer: str) -> None:
        folder = self._folder
        units = {
            unit: read_json(folder.file(layer, unit, ".json"))
            for unit in sorted(folder.finished(layer))
        }
        for unit, twins in _twins(folder, layer, units).items():
            units[unit]["twins"] = twins
        drawn = list(units)
        for unit in sorted(folder.finished(layer, real.ENDING)):
            units.setdefault(unit, {})["real"] = read_json(folder.file(layer, unit, real.ENDING))
        alive = [unit for unit in drawn if units[unit]["filter"]["status"] == "ok"]
        summary = {
            "drawn": len(drawn),
            "dead": len(drawn) - len(alive),
            # Of each set of twins one has to stay, so this is how many could go.
            "twins": sum(min(units[unit].get("twins", [[unit]]))[0] < unit for unit in drawn),
            "samples": [[unit, units[unit]["filter"]] for unit in alive[:SAMPLES]],
        }
        self._write_script(f"layer-{slug(layer)}", units)
        _update(folder.of_layer(layer) / "layer.json", json.dumps(summary).encode())

    def _publish_model(self) -> None:
        model, layers = self._model, []
        for name in self._present():
            summary = read_json(self._folder.of_layer(name) / "layer.json")
            own: dict[str, Any] = {"name": name, "slug": slug(name), "is_classes": name == LOGITS}
            if name == LOGITS:
                own["shape"] = [len(model.head.labels)]
            layers.append(model.layer(name).summary() | own | summary)
        has_classes = model.has_classes or LOGITS in self._present()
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


def _twins(
    folder: AtlasFolder, layer: str, records: Mapping[int, Any]
) -> dict[int, list[tuple[int, float]]]:
    """Each unit's likest others, by the geometric mean of the two shares, which evens out luck.

    Both pictures must agree: a filter's cannot tell an edge from its opposite, and a small
    neuron's shows little more than the signs of its weights.
    """
    units = [unit for unit, record in records.items() if record["filter"]["status"] == "ok"]
    if len(units) < 2:
        return {}
    responses = [read_array(folder.file(layer, unit, "-responses.npy")) for unit in units]
    likeness = torch.ones(len(units), len(units)).fill_diagonal_(0)
    for row, kind in zip(range(len(responses[0])), ("filter", "neuron"), strict=False):
        before = torch.tensor([records[unit][kind]["score_before"] for unit in units])
        gains = torch.stack([each[row, units] for each in responses]).sub_(before).relu_()
        shares = (gains / gains.diagonal()).nan_to_num_(0, 0, 0)
        likeness = torch.minimum(likeness, (shares * shares.T).sqrt_())
    found: dict[int, list[tuple[int, float]]] = {}
    for row in (likeness.amax(1) >= TWINS).nonzero()[:, 0].tolist():
        others = (likeness[row] >= TWINS).nonzero()[:SAMPLES, 0].tolist()
        found[units[row]] = [(units[other], likeness[row, other].item()) for other in others]
    return found


def _update(path: Path, content: bytes) -> None:
    if not (path.exists() and path.read_bytes() == content):
        with writing.replacing(path) as file:
            file.write(content)
