"""What `size` means, for every method."""

import math
import numbers
import re
from collections.abc import Sequence

from cnnviz.errors import require, shape_text
from cnnviz.io.reading import MAX_PIXELS

#: A long side, "WxH", a tuple in the tensor's own order (height, width), or "full".
Size = int | str | Sequence[int]


def resolve_size(size: Size, own: Sequence[int]) -> tuple[int, ...]:
    """The spatial size that `size` asks for, where the input as it is has size `own`."""
    if size == "full":
        return tuple(own)
    text = str(size) if isinstance(size, str | numbers.Number | int) else shape_text(size[::-1])
    require(
        re.fullmatch(r"[1-9]\d*(x[1-9]\d*)*", text.lower()),
        f"{text} is not a size. Give the long side (512), WxH (640x480) or full.",
    )
    sides = tuple(int(side) for side in reversed(text.lower().split("x")))
    if len(sides) == 1:
        sides = scaled(own, sides[0] / max(own))
    require(
        len(sides) == len(own),
        f"Size {text} has {len(sides)} sides, where the input has {len(own)}.",
    )
    require(
        math.prod(sides) <= MAX_PIXELS,
        f"Size {shape_text(sides[::-1])} is over the limit of {MAX_PIXELS // 10**6} megapixels. "
        "Choose a smaller --size.",
    )
    return sides


def scaled(size: Sequence[int], factor: float) -> tuple[int, ...]:
    return tuple(max(1, round(side * factor)) for side in size)
