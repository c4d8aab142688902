"""Positions in the game of Go."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from cnnviz.domains.discrete import Discrete
from cnnviz.domains.go.goban import COLUMNS
from cnnviz.domains.go.planes import (
    LAST,
    STONES,
    TURN,
    encoded,
    positions_of,
    standard_planes,
)
from cnnviz.domains.go.reading import BoardReader
from cnnviz.domains.go.rendering import BoardRenderer
from cnnviz.domains.go.stones import BLACK, WHITE, Grid, Position, made_legal, without_captured
from cnnviz.errors import Error, first_line, require, require_count, shape_text
from cnnviz.tensors.rng import SampleRNG

# Only one point can be the last move, so offering it everywhere would crowd out all other changes.
LAST_MOVES = 2


class Board(Discrete):
    """Legal positions in the game of Go.

    Args:
        side: The board's. By default, 19.
        planes: A function from a `Position` to the (planes, side, side) array that the model
            takes. It need not be differentiable. By default, the planes of `cnnviz train go`.

    Example:
        >>> viz.spaces.Board(9, lambda position: position.stones[None]).class_names(81)[:2]
        ['A9', 'B9']
    """

    baseline = 0.0
    noun = "position"
    keeps = 0.95
    steps: ClassVar = {"draft": 200, "standard": 800, "best": 3000}

    def __init__(self, side: int = 19, planes: Callable[[Position], Any] | None = None) -> None:
        require_count("side", side, least=2, limit=len(COLUMNS))
        super().__init__((4, side, side))
        self.side, self._planes = side, planes
        self.reader, self.renderer = BoardReader(self), BoardRenderer(self)

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"space": "board"}

    def class_names(self, count: int) -> list[str] | None:
        """One class for each point, row by row from the top left, and perhaps a pass."""
        rows = range(self.side, 0, -1)
        points = [f"{column}{row}" for row in rows for column in COLUMNS[: self.side]]
        return [*points, "pass"][:count] if count - len(points) in (0, 1) else None

    def position(self, value: Tensor) -> Position:
        """The position that one of a result's `inputs` stands for."""
        return positions_of(*self._decoded(value[None]))[0]

    def valid(self, x: Tensor) -> Tensor:
        return encoded(*self._decoded(x.reshape(-1, *self.shape))).to(x.device).view(x.shape)

    def planes(self, x: Tensor) -> Tensor:
        return self._planes_of(*self._decoded(x)).to(x.device)

    def encode(self, x: Tensor) -> Tensor:
        """The true planes, with a gradient as if each point's planes hung on that point alone."""
        decoded = self._decoded(x)
        planes = self._planes_of(*decoded).to(x.device)
        if not x.requires_grad:
            return planes
        hard = encoded(*decoded).to(x.device)
        effects = self._effects.to(x.device)[hard[:, TURN, 0, 0].long()][..., None, None]
        empty, lone, marked = effects[:, 0], effects[:, 1:3], effects[:, 3]
        # A stone that is there has its real liberties, where a new one is taken to stand alone.
        present = planes - empty - marked * hard[:, LAST, None]
        stones = torch.where(hard[:, STONES, None] > 0, present[:, None], lone)
        change = (x - x.detach())[:, :, None]
        return planes + (stones * change[:, STONES]).sum(1) + marked * change[:, LAST]

    def start(self, size: Sequence[int], rng: SampleRNG) -> Tensor:
        return 0 * rng.uniform(*self.shape).abs()

    def random(self, size: Sequence[int], generator: torch.Generator) -> Tensor:
        noise = torch.rand(self.shape, generator=generator)
        return self.valid(noise * torch.tensor([0.65, 0.65, 0, 0]).view(4, 1, 1))

    def alternatives(self, x: Tensor, gradient: Tensor, earlier: Tensor | None) -> Tensor:
        """Empty, black, white or, at the few points where that promises most, just played."""
        choices = self._states(x)
        promise = ((choices[:, 3] - x) * gradient).sum(1).flatten(1)
        is_offered = torch.zeros_like(promise).scatter_(1, promise.topk(LAST_MOVES).indices, 1)
        # A little higher than the old mark, which it displaces.
        choices[:, 3, LAST] += 1e-3 * (1 - x[:, LAST])
        choices[:, 3] = x.lerp(choices[:, 3], is_offered.view(-1, 1, *self.size))
        return choices

    def occluder(self, size: Sequence[int], across: int) -> tuple[int, ...]:
        return (1, 1)

    def place_of(self, index: int, count: int) -> int | None:
        return index if self.class_names(count) and index < self.side**2 else None

    def playable(self, x: Tensor, places: Tensor) -> Tensor:
        stones, to_play, last = self._decoded(x)
        for column in places.T.tolist():
            stones = made_legal(stones, to_play, last, column)
        return encoded(stones, to_play, last & (stones != 0)).to(x.device)

    def _states(self, x: Tensor) -> Tensor:
        """(samples, 4, *shape): every point empty, black, white, or just played."""
        states = x.new_zeros(len(x), 4, *self.shape)
        states[:, :, TURN] = x[:, None, TURN]
        states[:, 1, 0] = states[:, 2, 1] = states[:, 3, LAST] = 1
        states[:, 3, 0], states[:, 3, 1] = x[:, TURN], 1 - x[:, TURN]
        return states

    def _decoded(self, x: Tensor) -> tuple[Grid, Grid, Grid]:
        """The nearest legal stones, who is to play, and a plane that marks the last move."""
        black, white, last, turn = x.detach().cpu().numpy().swapaxes(0, 1)
        to_play = np.where(turn.max((1, 2)) > 0.5, WHITE, BLACK)
        stones = np.where(black >= white, BLACK, WHITE) * (np.maximum(black, white) > 0.5)
        stones = without_captured(stones, to_play)
        marks = (last * (stones == -to_play[:, None, None])).reshape(len(x), -1)
        is_last = (np.arange(marks.shape[1]) == marks.argmax(1)[:, None]) & (marks > 0.5)
        return stones, to_play, is_last.reshape(stones.shape)

    def _planes_of(self, stones: Grid, to_play: Grid, last: Grid) -> Tensor:
        if self._planes is None:
            return standard_planes(stones, to_play, last)
        try:
            each = [torch.as_tensor(self._planes(p)) for p in positions_of(stones, to_play, last)]
            return torch.stack(each).float()
        except Exception as error:
            raise Error(
                f"The function from position to planes failed. {first_line(error)}"
            ) from error

    @functools.cached_property
    def _effects(self) -> Tensor:
        """(turn, 4, planes): an empty point's, then what black, white and the last move add."""
        middle = self.side // 2
        x = torch.zeros(2, 4, *self.shape)
        x[1, :, TURN] = 1
        x[:, :, :, middle, middle] = self._states(x[:, 0])[..., middle, middle]
        planes = self.planes(x.flatten(0, 1))
        require(
            planes.shape[2:] == self.size,
            f"Planes must be Nx{shape_text(self.size)}, not {shape_text(planes.shape[1:])}.",
        )
        empty, black, white, marked = planes[:, :, middle, middle].view(2, 4, -1).unbind(1)
        return torch.stack(
            [empty, black - empty, white - empty, marked - torch.stack([white[0], black[1]])], 1
        )
