"""A neuron sees only part of the input, so only that part need be computed, moved and shown."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from cnnviz.errors import Error
from cnnviz.models.extractor import Extractor
from cnnviz.objectives.base import Objective
from cnnviz.tensors.rng import SampleRNG

Box = tuple[slice, ...]


@dataclass(frozen=True)
class Crop:
    """Optimization runs on `window`, by an `objective` moved to suit it. Only `field` is shown."""

    objective: Objective
    window: Box
    field: Box

    @classmethod
    def whole(cls, objective: Objective, size: Sequence[int]) -> Crop:
        everything = tuple(slice(0, extent) for extent in size)
        return cls(objective, everything, everything)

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


def plan_crop(
    objective: Objective, extractor: Extractor, size: Sequence[int], *, may_cut: bool
) -> Crop:
    """Crops for neurons at one position of one layer, once a probe shows that it is exact.

    Unless it `may_cut` the input down, only what is changed and shown is cropped.
    """
    no_crop, layers = Crop.whole(objective, size), extractor.layers_at(size)
    if not (extractor.model.space.is_resizable and (found := objective.position(layers))):
        return no_crop
    layer, position = layers[found[0]], found[1]
    field = layer.field_box(position, size)
    if field == no_crop.field or not any(span and span.is_local for span in layer.spans):
        return no_crop
    candidates = [(Crop(objective, no_crop.window, field), position)]
    if may_cut and layer.is_aligned:
        window = tuple(map(_window, field, layer.strides, position, size, strict=False))
        lost = (side.start // stride for side, stride in zip(window, layer.strides, strict=True))
        at = tuple(map(operator.sub, position, lost, strict=False))
        candidates.insert(0, (Crop(objective.moved_to(at), window, field), at))

    def column(x: Tensor, at: Sequence[int]) -> Tensor:
        return extractor.exact(x)[found[0]][0].movedim(0, -1)[tuple(at)]

    def is_exact(crop: Crop, at: Sequence[int]) -> bool:
        """Whether neither the crop nor anything outside the field changes the position."""
        rng = SampleRNG(0, ["whole", "other"], extractor.device)
        whole, other = rng.uniform(1, extractor.model.space.channels, *size).abs()
        other[:, :, *field] = whole[:, :, *field]
        try:
            with torch.no_grad():
                expected, actual = column(whole, position), column(other[:, :, *crop.window], at)
        except Error, RuntimeError, IndexError:
            return False
        return bool((actual - expected).abs().max() <= 1e-3 * expected.abs().max())

    return next((crop for crop, at in candidates if is_exact(crop, at)), no_crop)


def _window(field: slice, stride: int, position: int, extent: int) -> slice:
    """The field, and as little more as cuts whole strides from each end of the input."""
    before = min(field.start // stride, position) * stride
    after = (extent - field.stop) // stride * stride
    return slice(before, extent - after)
