"""Grey and colour pictures."""

from collections.abc import Sequence
from typing import Any

from PIL.Image import Image as Picture
from torch import Tensor

from cnnviz.domains.image.reading import ImageReader
from cnnviz.domains.rendering import Renderer
from cnnviz.domains.space import PerChannel, Space, Subject
from cnnviz.errors import require, shape_text
from cnnviz.io.pixels import to_picture
from cnnviz.io.reading import (
    MARK,
)
from cnnviz.options import documented

LARGEST_LINE_ART = 64
# A model whose pictures average this bright was trained on dark ink on white.
PAPER_MEAN = 0.7
WHOLE: dict[str, Any] = {
    **{"contrast": 1.15, "tv": 0.07, "scale": 0.24, "crop": 0.08, "rotate": 10.0, "tint": 0.3},
    **{"flip": True, "noise": 0.035, "shortcuts": 0.47, "focus": 1.3, "statistics": 0.3},
    **{"padding": "reflect", "fade": 0.14},
}


@documented("space")
class Image(Space):
    """Pictures of one or three channels, as values in 0..1. Results have 8 bits.

    Example:
        >>> viz.spaces.Image((3, 224, 224), mean=0.5, std=0.5).size
        (224, 224)
    """

    noun = "picture"
    reader: ImageReader

    def __init__(
        self, shape: Sequence[int], mean: PerChannel | None = None, std: PerChannel | None = None
    ) -> None:
        super().__init__(shape, mean, std)
        require(self.fits(shape), f"A picture is 1xHxW or 3xHxW, not {shape_text(shape)}.")
        require(
            max(self.mean) <= 1,
            f"mean {list(self.mean)} lies outside 0..1, the range of a picture here. "
            "If mean and std were measured on 0..255, divide both by 255.",
        )
        self.reader, self.renderer = ImageReader(self), ImageRenderer(self)
        self.has_colour = self.channels == 3
        #: Small grey pictures are taken for ink on a blank ground, as digits and letters are.
        self.is_line_art = self.channels == 1 and max(self.size) <= LARGEST_LINE_ART
        if self.is_line_art:
            self.baseline = 1.0 if self.mean[0] >= PAPER_MEAN else 0.0

    @staticmethod
    def fits(shape: Sequence[int]) -> bool:
        return len(shape) == 3 and shape[0] in (1, 3)

    def valid(self, x: Tensor) -> Tensor:
        return x.mul(255).round_().clamp_(0, 255).div_(255)

    def preset(self, size: Sequence[int], subject: Subject) -> dict[str, Any]:
        side = min(size)
        if not self.is_line_art:
            photo = {"canvas": "fourier", "decorrelate": True, "scale": 0.05, "rotate": 6.0}
            return (
                photo
                | {
                    "texture": {"contrast": 1.55, "jitter": min(4.0, side / 32)},
                    "part": {"contrast": 0.8, "jitter": min(4.0, side / 24)},
                    "whole": WHOLE
                    | {"jitter": side / 14, "coarse": max(0, min(0.54, 1 - 48 / side))},
                }[subject]
            )
        if subject != "whole":
            return {"l1": 0.05, "jitter": side / 32, "scale": 0.05, "rotate": 6.0}
        penalties = {"l1": 0.35, "l2": 0.15, "tv": 0.1, "density": 0.1, "blur": side / 56}
        transforms = {"jitter": side / 13, "scale": 0.13, "rotate": 17.0, "defocus": side / 45}
        # Batch-norm magnifies noise on an empty ground, so there is little of that.
        return penalties | transforms | {"noise": 0.03, "focus": 1.5}


class ImageRenderer(Renderer):
    space: Image

    def draw(self, value: Tensor) -> Picture:
        picture = to_picture(value)
        picture.info[MARK] = ""
        return picture

    def mark(self, value: Tensor, box: Sequence[slice]) -> Picture:
        dimmed = 0.3 * value.mean(0).expand_as(value) + 0.15
        dimmed[:, *box] = value[:, *box]
        return to_picture(dimmed)
