"""Positions from games."""

import functools
import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from cnnviz.domains.datasets.items import Item, failed
from cnnviz.domains.discrete import DiscreteReader
from cnnviz.domains.go.planes import (
    as_channels,
)
from cnnviz.domains.go.sgf import Game, games_in
from cnnviz.domains.go.stones import Position
from cnnviz.errors import Error, require, shape_text
from cnnviz.io.folders import files_at
lazy from cnnviz.domains.go.space import Board

ADDRESS = re.compile(r"(.*?)(?:#(?:(\d+):)?(\d+))?", re.DOTALL)


class BoardReader(DiscreteReader):
    space: Board

    def suffixes(self) -> Collection[str]:
        return {".sgf"}

    def items_at(self, path: Path) -> Iterator[Item]:
        """Every position of every game."""
        for name, file in files_at(path, self.suffixes()):
            for mark, open_game in games_in(file):
                try:
                    game = open_game(self.space.side)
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
            game = games[place - 1][1](self.space.side)
            source = _after(game, int(number or len(game.moves)))
        if not isinstance(source, Position):
            return self._checked(source)
        require(
            source.stones.shape == self.space.size,
            f"The position is not {shape_text(self.space.size)}.",
        )
        return as_channels([source])[0].float()


def _after(game: Game, moves: int) -> Position:
    require(moves <= len(game.moves), f"{game.name} has only {len(game.moves)} moves.")
    return game.positions[moves]
