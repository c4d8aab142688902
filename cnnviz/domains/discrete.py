"""Inputs made of pieces, such as stones or words, with nothing in between."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from torch import Tensor

from cnnviz.domains.reading import Reader
from cnnviz.domains.space import Space, Subject
from cnnviz.errors import require, shape_text
from cnnviz.io.arrays import read_array


def require_continuous(space: Space, method: str) -> None:
    require(
        not isinstance(space, Discrete),
        f"{method} makes small changes, which a {space.noun} has none of.",
    )


class Discrete(Space):
    """Each position holds one piece, written across the channels.

    A search goes from one valid input to the next. The gradient only says which to try.
    """

    is_resizable = False
    #: The most steps, by quality. A search ends sooner once nothing is left to try.
    steps: ClassVar[Mapping[str, int]]
    #: Pieces are taken away afterwards, for as long as this share of the gain remains.
    keeps = 1.0

    @abstractmethod
    def alternatives(self, x: Tensor, gradient: Tensor, earlier: Tensor | None) -> Tensor:
        """(samples, choices, channels, *size): what might stand at each position instead.

        `earlier` is (samples, results, channels, *size), for a result that should differ from them.
        """

    def place_of(self, index: int, count: int) -> int | None:
        """The position that one of `count` classes stands for, and which must stay as it is."""
        return None

    def playable(self, x: Tensor, places: Tensor) -> Tensor:
        """The nearest inputs in which the classes at these (samples, classes) places can occur."""
        return x

    def settled(self, x: Tensor, before: Tensor) -> Tensor:
        """A valid input from one in which some pieces were just changed."""
        return self.valid(x)

    def preset(self, size: Sequence[int], subject: Subject) -> dict[str, Any]:
        return {}


class DiscreteReader(Reader):
    space: Discrete

    def read_mask(self, source: Any, size: Sequence[int]) -> Tensor:
        mask = read_array(source)
        require(
            mask.shape == self.space.size,
            f"A mask here is an array of {shape_text(self.space.size)}.",
        )
        return (mask[None] > 0.5).float()

    def _checked(self, source: Any) -> Tensor:
        """An input given as numbers, such as an earlier result."""
        values = read_array(source)
        require(
            values.shape == self.space.shape,
            f"An array of {shape_text(values.shape)} is no {self.space.noun}, "
            f"which is {shape_text(self.space.shape)}.",
        )
        return self.space.valid(self.space.fraction(values))
