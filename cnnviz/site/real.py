"""Adds each unit's strongest real examples and its histogram, from one pass over the data."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from cnnviz.analysis.scanning import Scanner
from cnnviz.domains.datasets.streaming import Stream
from cnnviz.drawing.lettering import has_text
from cnnviz.io import writing
from cnnviz.models import hardware
from cnnviz.models.extractor import Extractor
from cnnviz.models.layers import LOGITS
from cnnviz.models.model import Model
from cnnviz.objectives.composite import as_objective
from cnnviz.objectives.units import Class, Filter
from cnnviz.site.folder import AtlasFolder

EXAMPLES = 6
ENDING = "-real.json"


def add_real_examples(
    model: Model,
    stream: Stream,
    units: Mapping[str, Sequence[int]],
    folder: AtlasFolder,
    device: torch.device,
    precision: str,
    report: Callable[[int, int], None],
) -> None:
    with hardware.working(device, 0):
        extractor = Extractor(model, units, device, precision)
        parts = [
            Class(some) if layer == LOGITS else Filter(layer, some) for layer, some in units.items()
        ]
        places = [(layer, unit) for layer, some in units.items() for unit in some]
        scanner = Scanner(extractor, stream, as_objective(parts).bind(model, device), EXAMPLES, 0)
        scanner.read(report)
        found: dict[int, list[dict[str, Any]]] = defaultdict(list)
        for row, _, example in scanner.examples():
            picture, listed = example.picture, found[row]
            suffix = ".jpg" if min(picture.size) > 64 and not has_text(picture) else ".png"
            file = folder.file(*places[row], f"-real{len(listed)}{suffix}")
            writing.write_picture(picture, file, quality=88)
            listed.append(
                {
                    "file": file.name,
                    "size": picture.size,
                    "name": example.name,
                    "score": example.score,
                }
            )
    for row, listed in found.items():
        counts, edges = scanner.histograms.of(row)
        record = {
            "examples": sorted(listed, key=lambda each: -each["score"]),
            "counts": counts.tolist(),
            "range": edges[[0, -1]].tolist(),
            **stream.settings(),
        }
        writing.write_json(record, folder.file(*places[row], ENDING))
