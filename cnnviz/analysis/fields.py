"""How much of the input a neuron could see, and how much it really uses (Luo et al. 2016)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from cnnviz.domains.changes import noting_changes, recorded
from cnnviz.drawing.heat import scaled_to_one
from cnnviz.drawing.sheets import Group, Key, Sheet
from cnnviz.errors import shape_text
from cnnviz.io.reading import names_of
from cnnviz.models import hardware
from cnnviz.models.extractor import Extractor
from cnnviz.models.model import Model, require_model
from cnnviz.models.placement import Box
from cnnviz.objectives.gradients import gradient_of
from cnnviz.objectives.units import Neuron
from cnnviz.options import documented
from cnnviz.results.base import Analysis
from cnnviz.results.folder import Entry
from cnnviz.spaces import Space

TRIES, NOISE = 8, 0.1
# Along each axis, the effective field holds this share of the gradient.
HELD = 0.9


@dataclass(repr=False, kw_only=True)
class Field(Analysis):
    """What `receptive_field` returns.

    Attributes:
        input: (*shape): as the model saw it.
        theoretical: All that the neuron can see, as a slice of each axis of the input.
        effective: The part that holds 90% of the influence along each axis.
        influence: (*size): the mean size of the neuron's gradient at each place.

    Example:
        >>> net = viz.load("digits")
        >>> viz.receptive_field(net, viz.Neuron("conv2")).influence.shape
        torch.Size([28, 28])
    """

    unit: str
    space: Space
    input: Tensor
    theoretical: Box
    effective: Box
    influence: Tensor

    def sheet(self) -> Sheet:
        (entry,) = self.entries()
        could, does = (shape_text(b.stop - b.start for b in box) for box in self._boxes.values())
        cells = [
            (
                self.space.renderer.mark(self.input, self.theoretical),
                f"theoretical: {could}\nall it can see",
            ),
            (entry.picture, "influence\nthe size of its gradient"),
            (
                self.space.renderer.mark(self.input, self.effective),
                f"effective: {does}\n{HELD:.0%} of the influence on each axis",
            ),
        ]
        title = f"The receptive field of {self.unit}"
        return Sheet([Group(cells, side=286)], title, [Key("share of the greatest influence")])

    def entries(self) -> Iterator[Entry]:
        picture = self.space.renderer.overlay(self.input, scaled_to_one(self.influence, 0.002))
        boxes = {name: [[b.start, b.stop] for b in box] for name, box in self._boxes.items()}
        yield Entry(self.unit, picture, self.influence.sum().item(), self.influence, boxes)

    @property
    def _boxes(self) -> dict[str, Box]:
        return {"theoretical": self.theoretical, "effective": self.effective}


@documented("receptive_field")
def receptive_field(
    model: Model,
    neuron: Neuron,
    image: Any = None,
    *,
    seed: int = 0,
    device: str | torch.device | None = None,
) -> Field:
    """A neuron's field on noisy copies of an image, or on noise. Several neurons are averaged.

    Returns:
        A `Field`.

    Example:
        >>> net, picture = viz.load("digits"), torch.rand(1, 28, 28)
        >>> viz.receptive_field(net, viz.Neuron("conv2", at=(2, 3)), picture).theoretical
        (slice(4, 12, None), slice(6, 14, None))
    """
    model = require_model(model)
    space = model.space
    device = hardware.pick_device(device, model.module)
    with hardware.working(device, seed):
        bound, layer = neuron.bind(model, device), model.layer(neuron.layer)
        position, units = bound.position_in(layer.size), bound.units(model)
        generator = torch.Generator().manual_seed(seed % 2**63)
        with noting_changes() as changes:
            is_noise = image is None
            x = (
                space.random(space.size, generator)
                if is_noise
                else space.reader.read(image, space.size)
            )
        is_cut = model.graph.cuts_gradient
        extractor = Extractor(model, [layer.name], device, "fp32", optimize=is_cut)
        influence = torch.zeros(space.size)
        for _ in range(TRIES):
            free = (
                (x + NOISE * torch.randn(x.shape, generator=generator))
                .to(device)[None]
                .requires_grad_()
            )
            column = bound.column(extractor(free)[layer.name])[:, bound.index]
            # Random signs keep the neurons' gradients from cancelling in the same way each time.
            signs = torch.randn(column.shape, generator=generator).sign().to(device)
            influence += gradient_of(column * signs, free)[0].abs().sum(0).cpu()
    where = f" at {','.join(map(str, position))}" if position else ""
    theoretical = layer.field_box(position, space.size)
    return Field(
        settings={"method": "field", **extractor.settings(space.size), **names_of(image=image)}
        | recorded(changes),
        unit=units[0] if len(units) == 1 else f"{layer.name}{where}",
        space=space,
        input=space.finish(x),
        theoretical=theoretical,
        effective=_holding_most(influence) if influence.any() else theoretical,
        influence=influence / TRIES,
    )


def _holding_most(influence: Tensor) -> Box:
    box = []
    for dim in range(influence.ndim):
        shares = influence.movedim(dim, 0).reshape(influence.shape[dim], -1).sum(1).cumsum(0)
        ends = shares[-1] * torch.tensor([(1 - HELD) / 2, (1 + HELD) / 2])
        first, last = torch.searchsorted(shares, ends).tolist()
        box.append(slice(first, last + 1))
    return tuple(box)
