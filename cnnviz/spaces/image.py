"""Grey and colour pictures."""

from collections.abc import Sequence
from typing import Any

from PIL import ImageOps
from PIL.Image import Image as Picture
from PIL.Image import Resampling
from torch import Tensor

from cnnviz.errors import require, shape_text
from cnnviz.media.pixels import to_picture, to_pixels
from cnnviz.media.reading import PictureLike, opaque, read_picture
from cnnviz.spaces.base import PerChannel, Space


class Image(Space):
    """8-bit pictures of one or three channels, as values in 0..1."""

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
        self.blank = 0.0 if self.channels == 1 else 0.5

    @staticmethod
    def fits(shape: Sequence[int]) -> bool:
        return len(shape) == 3 and shape[0] in (1, 3)

    def valid(self, x: Tensor) -> Tensor:
        return x.mul(255).round_().clamp_(0, 255).div_(255)

    def constraints(self, size: Sequence[int]) -> dict[str, Any]:
        return {
            "canvas": "fourier",
            "decorrelate": True,
            "contrast": 1.55,
            "jitter": min(4.0, min(size) / 32),
            "scale": 0.05,
            "rotate": 6.0,
        }

    def size_of(self, source: PictureLike) -> tuple[int, ...]:
        return read_picture(source).size[::-1]

    def read(self, source: PictureLike, size: Sequence[int]) -> Tensor:
        """Scaled to cover `size`, then cropped about the centre."""
        picture = opaque(read_picture(source)).convert("L" if self.channels == 1 else "RGB")
        return to_pixels(covering(picture, size))

    def read_mask(self, source: PictureLike, size: Sequence[int]) -> Tensor:
        """White selects. So does whatever is opaque, in a mask that has transparency."""
        mask = read_picture(source)
        weights = mask.getchannel("A") if mask.mode == "RGBA" else mask.convert("L")
        return to_pixels(covering(weights, size, Resampling.BOX))

    def draw(self, value: Tensor) -> Picture:
        return to_picture(value)


def covering(
    picture: Picture, size: Sequence[int], method: Resampling = Resampling.LANCZOS
) -> Picture:
    return ImageOps.fit(picture, (size[1], size[0]), method)
