"""Positions in the game of Go."""

import functools
import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from PIL.Image import Image as Picture
from torch import Tensor

from cnnviz.canvas.dice import Dice
from cnnviz.errors import Error, first_line, require, require_count, shape_text
from cnnviz.media.folders import files_at
from cnnviz.media.goban import COLUMNS, goban
from cnnviz.spaces.discrete import Discrete
from cnnviz.spaces.items import Item, failed
from cnnviz.spaces.sgf import Game, games_in, write_positions
from cnnviz.spaces.stones import BLACK, WHITE, Grid, Position, made_legal, without_captured

# The channels: black stones, white stones, the last move, and all ones if White is to play.
STONES, LAST, TURN = slice(0, 2), 2, 3
STANDARD_PLANES = 5
# Only one point can be the last move, so offering it everywhere would crowd out all other changes.
LAST_MOVES = 2
ADDRESS = re.compile(r"(.*?)(?:#(?:(\d+):)?(\d+))?", re.DOTALL)


class Board(Discrete):
    """Legal positions on a board of this side.

    `planes` turns a `Position` into the (planes, side, side) array that the model takes. It may
    be any code at all. Without it, the model gets the planes of `cnnviz train go`.
    """

    blank = 0.0
    data_suffix = ".sgf"
    noun = "position"
    keeps = 0.95
    steps: ClassVar = {"draft": 200, "standard": 800, "best": 3000}

    def __init__(self, side: int = 19, planes: Callable[[Position], Any] | None = None) -> None:
        require_count("side", side, least=2, limit=len(COLUMNS))
        super().__init__((4, side, side))
        self.side, self._planes = side, planes

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"space": "board"}

    def class_names(self, count: int) -> list[str] | None:
        """One class for each point, row by row from the top left, and perhaps a pass."""
        rows = range(self.side, 0, -1)
        points = [f"{column}{row}" for row in rows for column in COLUMNS[: self.side]]
        return [*points, "pass"][:count] if count - len(points) in (0, 1) else None

    def position(self, value: Tensor) -> Position:
        """The position that one of a result's `inputs` stands for."""
        return _positions(*self._decoded(value[None]))[0]

    def valid(self, x: Tensor) -> Tensor:
        return _encoded(*self._decoded(x.reshape(-1, *self.shape))).to(x.device).view(x.shape)

    def planes(self, x: Tensor) -> Tensor:
        return self._planes_of(*self._decoded(x)).to(x.device)

    def encode(self, x: Tensor) -> Tensor:
        """The true planes, with a gradient as if each point's planes hung on that point alone."""
        decoded = self._decoded(x)
        planes = self._planes_of(*decoded).to(x.device)
        if not x.requires_grad:
            return planes
        hard = _encoded(*decoded).to(x.device)
        effects = self._effects.to(x.device)[hard[:, TURN, 0, 0].long()][..., None, None]
        empty, lone, marked = effects[:, 0], effects[:, 1:3], effects[:, 3]
        # A stone that is there has its real liberties, where a new one is taken to stand alone.
        present = planes - empty - marked * hard[:, LAST, None]
        stones = torch.where(hard[:, STONES, None] > 0, present[:, None], lone)
        change = (x - x.detach())[:, :, None]
        return planes + (stones * change[:, STONES]).sum(1) + marked * change[:, LAST]

    def start(self, size: Sequence[int], dice: Dice) -> Tensor:
        return 0 * dice.uniform(*self.shape).abs()

    def random(self, size: Sequence[int], generator: torch.Generator) -> Tensor:
        noise = torch.rand(self.shape, generator=generator)
        return self.valid(noise * torch.tensor([0.65, 0.65, 0, 0]).view(4, 1, 1))

    def alternatives(self, x: Tensor, slope: Tensor, earlier: Tensor | None) -> Tensor:
        """Empty, black, white or, at the few points where that promises most, just played."""
        choices = self._states(x)
        promise = ((choices[:, 3] - x) * slope).sum(1).flatten(1)
        is_offered = torch.zeros_like(promise).scatter_(1, promise.topk(LAST_MOVES).indices, 1)
        # A little higher than the old mark, which it displaces.
        choices[:, 3, LAST] += 1e-3 * (1 - x[:, LAST])
        choices[:, 3] = x.lerp(choices[:, 3], is_offered.view(-1, 1, *self.size))
        return choices

    def occluder(self, size: Sequence[int], across: int) -> tuple[int, ...]:
        return (1, 1)

    def suffixes(self) -> Collection[str]:
        return {".sgf"}

    def items_at(self, path: Path) -> Iterator[Item]:
        """Every position of every game."""
        for name, file in files_at(path, self.suffixes()):
            for mark, open_game in games_in(file):
                try:
                    game = open_game(self.side)
                except Error as error:
                    yield failed(name, error)
                    continue
                for number in range(len(game.moves) + 1):
                    yield Item(f"{name}#{mark}{number}", functools.partial(_after, game, number))

    def read(self, source: Any, size: Sequence[int]) -> Tensor:
        """A `Position`, a game's last, or with `game.sgf#40` the one after that many moves.

        `games.sgf#3:40` is that of a collection's third game.
        """
        if isinstance(source, str | os.PathLike):
            path, place, number = ADDRESS.fullmatch(os.fspath(source)).groups()  # type: ignore[union-attr]
            games, place = list(games_in(Path(path))), int(place or 1)
            require(1 <= place <= len(games), f"{path} has games 1 to {len(games)}.")
            game = games[place - 1][1](self.side)
            source = _after(game, int(number or len(game.moves)))
        if not isinstance(source, Position):
            return self._checked(source)
        require(source.stones.shape == self.size, f"The position is not {shape_text(self.size)}.")
        return as_channels([source])[0].float()

    def describe(self, value: Tensor) -> dict[str, Any]:
        return {"stones": int(value[STONES].sum())}

    def draw(self, value: Tensor, **marks: Any) -> Picture:
        position = self.position(value)
        return goban(position.stones, position.last_move, **marks)

    def place_of(self, index: int, count: int) -> int | None:
        return index if self.class_names(count) and index < self.side**2 else None

    def playable(self, x: Tensor, places: Tensor) -> Tensor:
        stones, to_play, last = self._decoded(x)
        for column in places.T.tolist():
            stones = made_legal(stones, to_play, last, column)
        return _encoded(stones, to_play, last & (stones != 0)).to(x.device)

    def draw_class(self, value: Tensor, index: int, count: int) -> Picture | None:
        place = self.place_of(index, count)
        return None if place is None else self.draw(value, asked=divmod(place, self.side))

    def mark(self, value: Tensor, box: Sequence[slice]) -> Picture:
        return self.draw(value, box=box)

    def overlay(self, value: Tensor, heat: Tensor) -> Picture:
        return self.draw(value, heat=heat)

    def save_data(self, values: Sequence[Tensor], drawing: Path) -> Path:
        path = drawing.with_suffix(self.data_suffix)
        write_positions([self.position(value) for value in values], path)
        return path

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
            return _standard_planes(stones, to_play, last)
        try:
            each = [torch.as_tensor(self._planes(p)) for p in _positions(stones, to_play, last)]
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


def as_channels(positions: Sequence[Position]) -> Tensor:
    """(positions, 4, side, side) of bytes that are 0 or 1."""
    stones = np.stack([position.stones for position in positions])
    last = np.zeros(stones.shape, bool)
    for plane, position in zip(last, positions, strict=True):
        if position.last_move:
            plane[position.last_move] = True
    return _encoded(stones, np.array([position.to_play for position in positions]), last, np.uint8)


def _encoded(stones: Grid, to_play: Grid, last: Grid, kind: Any = np.float32) -> Tensor:
    turn = np.broadcast_to((to_play == WHITE)[:, None, None], stones.shape)
    return torch.from_numpy(
        np.stack([stones == BLACK, stones == WHITE, last, turn], 1).astype(kind)
    )


def _positions(stones: Grid, to_play: Grid, last: Grid) -> list[Position]:
    marks = [divmod(int(each.argmax()), len(each)) if each.any() else None for each in last]
    return list(map(Position, stones, to_play.tolist(), marks))


def _standard_planes(stones: Grid, to_play: Grid, last: Grid) -> Tensor:
    """Own stones, the other side's, empty points, ones (which show the edge), and the last move."""
    own, other = (stones == sign * to_play[:, None, None] for sign in (1, -1))
    planes = [own, other, stones == 0, np.ones_like(own), last]
    return torch.from_numpy(np.stack(planes, 1).astype(np.float32))


def _after(game: Game, moves: int) -> Position:
    require(moves <= len(game.moves), f"{game.name} has only {len(game.moves)} moves.")
    return game.positions[moves]
