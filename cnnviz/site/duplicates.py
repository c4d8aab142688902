"""Finds the units of a layer that are true copies: one's map is a multiple of another's."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cnnviz.io.arrays import read_array
from cnnviz.models import hardware
from cnnviz.models.extractor import Extractor
from cnnviz.models.layers import LOGITS
from cnnviz.models.model import Model
from cnnviz.objectives.units import by_position
from cnnviz.site.folder import AtlasFolder

# The stored responses may be in half precision, so they only say which pairs to look at.
CANDIDATE_COSINE = 0.99
#: What the best multiple of one unit may leave of the other, as a share of that one's variation.
RESIDUAL = 0.02
FEWEST_PROBES, MOST_PROBES, ENOUGH_VALUES = 4, 48, 2048
MOST_LISTED = 8


def duplicates_in(
    folder: AtlasFolder, model: Model, layer: str, records: Mapping[int, Any], device: torch.device
) -> dict[int, list[tuple[int, float]]]:
    """Each unit's copies, with the size of their response over its own.

    They must agree at every position, both on noise and on the pictures that excite them.
    """
    units = [unit for unit, record in records.items() if record["filter"]["status"] == "ok"]
    if len(units) < 2:
        return {}
    stored = [read_array(folder.file(layer, unit, "-responses.npy"))[:, units] for unit in units]
    columns = F.normalize(torch.cat(stored), dim=0, eps=1e-30)
    alike = (columns.T @ columns >= CANDIDATE_COSINE).fill_diagonal_(False)
    if not alike.any():
        return {}
    space, generator = model.space, torch.Generator().manual_seed(0)
    with hardware.isolated(device):
        extractor = Extractor(model, [layer], device, "fp32", optimize=False)
        count = math.ceil(ENOUGH_VALUES / math.prod(model.layer(layer).size))
        count = max(FEWEST_PROBES, min(MOST_PROBES, count))
        noise = [space.random(space.size, generator) for _ in range(count)]
        alike &= _proportions(on_noise := _values(extractor, layer, noise, units))[0]
        if not alike.any():
            return {}
        # Of each set, the first's picture will do.
        rows = (alike.any(1) & ~alike.tril().any(1)).nonzero()[:, 0].tolist()
        pictures = [folder.drawing(space, layer, records[units[row]]["filter"]) for row in rows]
        agree, scales = _proportions(
            torch.cat([on_noise, _values(extractor, layer, pictures, units)])
        )
    alike &= agree & (scales > 0)
    return {
        units[row]: [
            (units[other], scales[row, other].item())
            for other in alike[row].nonzero()[:MOST_LISTED, 0].tolist()
        ]
        for row in alike.any(1).nonzero()[:, 0].tolist()
    }


def _values(extractor: Extractor, layer: str, inputs: list[Tensor], units: list[int]) -> Tensor:
    """(values, units): a sample of the positions of each input's maps."""

    def each() -> Iterator[Tensor]:
        for x in torch.stack(inputs).split(extractor.capacity(extractor.model.space.size)):
            with torch.no_grad():
                output = extractor(x.to(extractor.device))[layer].cpu()
            maps = by_position(extractor.model.head.scores(output) if layer == LOGITS else output)
            stride = maps.shape[1] * len(inputs) // (4 * ENOUGH_VALUES) | 1
            yield maps[:, ::stride, units].flatten(0, 1).double()

    return torch.cat(list(each()))


def _proportions(values: Tensor) -> tuple[Tensor, Tensor]:
    """For each pair of columns, whether they are in proportion, and the second over the first."""
    products = values.T @ values
    energies, variations = products.diagonal(), (values - values.mean(0)).square().sum(0)
    scales = (products / energies[:, None]).nan_to_num(0, 0, 0)
    fits = energies - scales * products <= RESIDUAL**2 * variations + 1e-10 * energies
    return fits & fits.T, scales
