"""Positions as drawings and SGF files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL.Image import Image as Picture
from torch import Tensor

from cnnviz.domains.go.goban import goban
from cnnviz.domains.go.planes import (
    STONES,
)
from cnnviz.domains.go.sgf import write_positions
from cnnviz.domains.rendering import Renderer
lazy from cnnviz.domains.go.space import Board


class BoardRenderer(Renderer):
    space: Board
    overlays_maps = True
    data_suffix = ".sgf"

    def draw(self, value: Tensor, **marks: Any) -> Picture:
        position = self.space.position(value)
        return goban(position.stones, position.last_move, **marks)

    def mark(self, value: Tensor, box: Sequence[slice]) -> Picture:
        return self.draw(value, box=box)

    def overlay(self, value: Tensor, heat: Tensor) -> Picture:
        return self.draw(value, heat=heat)

    def draw_class(self, value: Tensor, index: int, count: int) -> Picture | None:
        place = self.space.place_of(index, count)
        return None if place is None else self.draw(value, asked=divmod(place, self.space.side))

    def describe(self, value: Tensor) -> dict[str, Any]:
        return {"stones": int(value[STONES].sum())}

    def save_data(self, values: Sequence[Tensor], drawing: Path) -> Path:
        path = drawing.with_suffix(self.data_suffix)
        write_positions([self.space.position(value) for value in values], path)
        return path
