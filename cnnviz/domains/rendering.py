"""How an input is shown and saved."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import torch
from PIL.Image import Image as Picture
from torch import Tensor

from cnnviz.drawing.heat import overlaid
from cnnviz.tensors.resampling import resized
lazy from cnnviz.domains.space import Space


@dataclass(frozen=True)
class Renderer(ABC):
    """Draws the inputs of one space, given in the user's own units."""

    space: Space
    #: The suffix of the file that `save_data` writes, if it writes one.
    data_suffix: ClassVar[str] = ""
    #: Whether a feature map only makes sense drawn over the input.
    overlays_maps: ClassVar[bool] = False

    @abstractmethod
    def draw(self, value: Tensor) -> Picture:
        """A picture of one finished input."""

    def draw_part(self, value: Tensor, box: Sequence[slice]) -> Picture:
        if all(side.stop - side.start == n for side, n in zip(box, value.shape[1:], strict=True)):
            return self.draw(value)
        return self.draw(value[:, *box]) if self.space.is_resizable else self.mark(value, box)

    def mark(self, value: Tensor, box: Sequence[slice]) -> Picture:
        """The whole input, with a part of it picked out."""
        inside = torch.zeros(value.shape[1:])
        inside[*box] = 0.95
        return self.overlay(value, inside)

    def overlay(self, value: Tensor, heat: Tensor) -> Picture:
        """The drawing, with (*size) amounts in 0..1 shown on it."""
        drawing = self.draw(value)
        if heat.ndim == 1:
            return overlaid(
                drawing, resized(heat[None, None], [drawing.width])[0].expand(drawing.height, -1)
            )
        flat = heat if heat.ndim == 2 else heat.amax(0)
        return overlaid(drawing, resized(flat[None, None], drawing.size[::-1])[0, 0].clamp(0, 1))

    def draw_class(self, value: Tensor, index: int, count: int) -> Picture | None:
        """The drawing with one of `count` classes marked on it, where a class is a place."""
        return None

    def describe(self, value: Tensor) -> dict[str, Any]:
        """What to record of a finished input, besides its picture."""
        return {}

    def round_trip(self, x: Tensor) -> Tensor | None:
        """The input as it comes back from `save_data`, if that loses anything."""
        return None

    def save_data(self, values: Sequence[Tensor], drawing: Path) -> Path | None:
        """Saves, beside the drawing, whatever it does not hold."""
        return None
