"""A neuron sees only part of the input, so only that part need be computed, moved and shown."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from cnnviz.errors import Error
from cnnviz.models.extractor import Extractor
from cnnviz.objectives.base import Objective, Sum
from cnnviz.objectives.units import Neuron
from cnnviz.tensors.rng import SampleRNG

Box = tuple[slice, ...]


@dataclass(frozen=True)
class Crop:
    """The climb runs on `window`, by an `objective` moved to suit it. Only `field` is shown."""

    objective: Objective
    window: Box
    field: Box

    @property
    def window_size(self) -> tuple[int, ...]:
        return tuple(side.stop - side.start for side in self.window)

    @property
    def field_size(self) -> tuple[int, ...]:
        return tuple(side.stop - side.start for side in self.field)

    @property
    def field_in_window(self) -> Box:
        pairs = zip(self.field, self.window, strict=True)
        return tuple(slice(side.start - edge.start, side.stop - edge.start) for side, edge in pairs)

    def mask(self, whole: Tensor | None, device: torch.device) -> Tensor | None:
        """What may change in the window: the field, within the user's mask of the whole input."""
        if whole is None and self.field == self.window:
            return None
        mask = torch.zeros(1, *self.window_size)
        mask[:, *self.field_in_window] = 1
        return (mask if whole is None else mask * whole[:, *self.window]).to(device)


def plan_crop(objective: Objective, extractor: Extractor, size: Sequence[int]) -> Crop:
    """Crops for neurons at one position of one layer, once a probe shows that it is exact."""
    everything = tuple(slice(0, extent) for extent in size)
    no_crop = Crop(objective, everything, everything)
    layers = extractor.layers_at(size)
    readers = [term for _, term in objective.terms if term.layers]
    neurons = [term for term in readers if isinstance(term, Neuron)]
    places = {(each.layer, each.position(layers[each.layer].size)) for each in neurons}
    if len(places) != 1 or len(neurons) != len(readers) or not extractor.model.space.is_resizable:
        return no_crop
    ((name, position),) = places
    layer = layers[name]
    if not any(span and span.is_local for span in layer.spans):
        return no_crop

    field = layer.field_box(position, size)
    if field == everything:
        return no_crop
    uncut = Crop(objective, everything, field)
    if not layer.is_aligned:
        return uncut if _is_exact(uncut, objective, extractor, size) else no_crop
    window = tuple(map(_window, field, layer.strides, position, size))
    cut = [side.start // stride for side, stride in zip(window, layer.strides, strict=True)]
    at = [whole - lost for whole, lost in zip(position, cut, strict=True)]
    moved = Sum(
        tuple(
            (weight, replace(term, at=at) if isinstance(term, Neuron) else term)
            for weight, term in objective.terms
        )
    )
    candidates = (Crop(moved, window, field), uncut)
    return next(
        (crop for crop in candidates if _is_exact(crop, objective, extractor, size)), no_crop
    )


def _window(field: slice, stride: int, position: int, extent: int) -> slice:
    """The field, and as little more as cuts whole strides from each end of the input."""
    before = min(field.start // stride, position) * stride
    after = (extent - field.stop) // stride * stride
    return slice(before, extent - after)


def _is_exact(crop: Crop, objective: Objective, extractor: Extractor, size: Sequence[int]) -> bool:
    """Whether the position's channels are unchanged by the crop and by all outside the field."""
    rng = SampleRNG(0, ["whole", "other"], extractor.device)
    whole, other = rng.uniform(1, extractor.model.space.channels, *size).abs()
    other[:, :, *crop.field] = whole[:, :, *crop.field]
    try:
        with torch.no_grad():
            expected = _at_position(objective, extractor, whole)
            actual = _at_position(crop.objective, extractor, other[:, :, *crop.window])
    except (Error, RuntimeError):
        return False
    return bool((actual - expected).abs().max() <= 1e-3 * expected.abs().max())


def _at_position(objective: Objective, extractor: Extractor, x: Tensor) -> Tensor:
    neuron = next(term for _, term in objective.terms if isinstance(term, Neuron))
    return neuron.column(extractor.exact(x)[neuron.layer])
