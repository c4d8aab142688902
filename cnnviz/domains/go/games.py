"""Reads games of Go, as positions and the moves played in them."""

from pathlib import Path

import torch
from torch import Tensor

from cnnviz.domains.datasets.examples import Examples, Split, first_labelled, held_out_of
from cnnviz.domains.go.planes import as_channels
from cnnviz.domains.go.sgf import Game, games_in
from cnnviz.domains.go.space import Board
from cnnviz.errors import Error, require
from cnnviz.io.folders import files_at, splits_of


def read_games(data: Path) -> Examples:
    """Unless they came split, a random fifth of the games is held out, whole.

    The first game sets the size of the board.
    """
    side, problems = None, list[str]()

    def read(folder: Path) -> list[Split]:
        nonlocal side
        found = []
        for _, file in files_at(folder, {".sgf"}):
            for _, open_game in games_in(file):
                try:
                    game = open_game(side)
                    found.append(_moves_of(game))
                    side = game.side
                except Error as error:
                    problems.append(str(error))
        return found

    folder, parts = splits_of(data, {".sgf"})
    training = read(folder)
    require(
        len(training) >= 2, " ".join([f"{folder} needs two SGF games at least.", *problems[:1]])
    )
    part, held_out = first_labelled(parts, read)
    if not part:
        pairs = list(zip(training, held_out_of(len(training)).tolist(), strict=True))
        training, held_out = ([g for g, held in pairs if held == want] for want in (False, True))
    space = Board(side or 0)
    return Examples(
        Split.joined(training),
        Split.joined(held_out),
        space.class_names(space.side**2) or [],
        space,
        _turned,
        problems=problems,
        described={"kind": "board", "side": space.side},
        held_out_from=part,
    )


def _moves_of(game: Game) -> Split:
    pairs = [(p, at) for p, (_, at) in zip(game.positions, game.moves, strict=False) if at]
    require(pairs, f"{game.name} has no moves.")
    moves = torch.tensor([row * game.side + column for _, (row, column) in pairs])
    return Split(as_channels([position for position, _ in pairs]) * 255, moves)


def _turned(x: Tensor, moves: Tensor) -> tuple[Tensor, Tensor]:
    """Each position under one of the board's eight symmetries."""
    points = torch.arange(x[0, 0].numel(), device=x.device).view(x.shape[2:])
    symmetries = torch.stack(
        [each.rot90(turns).flatten() for each in (points, points.T) for turns in range(4)]
    )
    chosen = torch.randint(8, (len(x),)).to(x.device)
    turned = x.flatten(2).gather(2, symmetries[chosen, None].expand(-1, x.shape[1], -1))
    return turned.view(x.shape), symmetries.argsort(1)[chosen, moves]
