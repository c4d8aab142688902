"""The kinds of input that a `Model` can have."""

from collections.abc import Sequence

from cnnviz.domains.array import Array
from cnnviz.domains.go.space import Board
from cnnviz.domains.go.stones import Position
from cnnviz.domains.image.space import Image
from cnnviz.domains.space import PerChannel, Space
from cnnviz.domains.speech.space import Spectrogram
from cnnviz.domains.text.space import Tokens
from cnnviz.options import documented

__all__ = ["Array", "Board", "Image", "Position", "Space", "Spectrogram", "Tokens", "space_for"]


@documented("space")
def space_for(
    shape: Sequence[int],
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    value_range: Sequence[float] | None = None,
) -> Space:
    """Pictures if the shape is a picture's and no other range is given; otherwise arrays.

    Example:
        >>> type(viz.spaces.space_for((2, 256))).__name__
        'Array'
    """
    if value_range is not None:
        return Array(shape, mean, std, value_range)
    return (Image if Image.fits(shape) else Array)(shape, mean, std)
