"""Games of Go to and from SGF files."""

import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cnnviz.domains.go.stones import BLACK, EMPTY, WHITE, Position
from cnnviz.errors import Error, from_extra, require
from cnnviz.io.writing import replacing

COLOURS = {"b": BLACK, "w": WHITE, None: EMPTY}

#: "set" a stone or clear a point, say whose "turn" it is, or "play"; the colour; the point.
Step = tuple[str, str | None, Any]


class Game:
    """The main line of a file's first game, or of one that `games_in` found in it."""

    def __init__(
        self, path: Path, side: int | None = None, *, record: Any = None, name: str = ""
    ) -> None:
        self.name = name or str(path)
        record = record or _records(path)[0]
        try:
            game = _sgfmill("sgf").Sgf_game.from_coarse_game_tree(record, "ISO-8859-1")
            self.side: int = game.get_size()
            self._steps = [step for node in game.get_main_sequence() for step in _steps_of(node)]
            self._handicap = _handicap_of(game)
        except ValueError as error:
            cause = str(error) or "a stone is off the board"
            raise Error(f"Cannot read {self.name} as SGF: {cause}.") from error
        size = f"{self.side}x{self.side}"
        require(side in (None, self.side), f"{self.name} is {size}, not {side}x{side}.")
        #: Each move's colour and (row, column) from the top left, or None for a pass.
        self.moves = [
            (COLOURS[letter], at and (self.side - 1 - at[0], at[1]))
            for kind, letter, at in self._steps
            if kind == "play"
        ]

    @functools.cached_property
    def positions(self) -> list[Position]:
        """Before each move, and after the last."""
        board, found = _sgfmill("boards").Board(self.side), list[Position]()
        stones, last, to_play = self._stones_of(board), None, None
        for kind, letter, point in [*self._implied_handicap(), *self._steps]:
            if kind == "set":
                board.board[point[0]][point[1]], last = letter, None
                stones = self._stones_of(board)
            elif kind == "turn":
                to_play = COLOURS[letter]
            else:
                colour, at = self.moves[len(found)]
                found.append(Position(stones, colour, last))
                if at:
                    fault = f"Cannot read {self.name}: move {len(found)} is on a stone."
                    require(not stones[at], fault)
                    board.play(*point, letter)
                    stones = stones.copy()
                    stones[at] = colour
                    # Looking at every point is slow, and only a capture calls for it.
                    if sum(row.count(None) for row in board.board) != (stones == EMPTY).sum():
                        stones = self._stones_of(board)
                last, to_play = at if at and stones[at] else None, -colour
        if to_play is None:
            is_handicap = stones.sum() > 1 and WHITE not in stones
            to_play = WHITE if is_handicap or self._handicap > 1 else BLACK
        return [*found, Position(stones, to_play, last)]

    def _implied_handicap(self) -> list[Step]:
        """Some servers give the number of stones, and leave their places to custom."""
        is_placed = any(kind == "set" for kind, _, _ in self._steps)
        count, side = self._handicap, self.side
        is_blacks_turn = self.moves and self.moves[0][0] == BLACK
        if is_placed or is_blacks_turn or not 2 <= count <= 9 or side < 9:
            return []
        near, middle = 3 if side >= 13 else 2, side // 2
        far = side - 1 - near
        stars = [(near, near), (far, far), (near, far), (far, near)]
        stars += [(middle, near), (middle, far), (near, middle), (far, middle)]
        has_centre = count > 4 and count % 2
        points = stars[: count - has_centre] + [(middle, middle)] * has_centre
        return [("set", "b", point) for point in points]

    def _stones_of(self, board: Any) -> np.ndarray[Any, Any]:
        points = map(COLOURS.__getitem__, itertools.chain.from_iterable(reversed(board.board)))
        return np.fromiter(points, np.int8).reshape(self.side, self.side)


def games_in(path: Path) -> Iterator[tuple[str, Callable[[int | None], Game]]]:
    """For each game, what follows `#` in its name, and a function that opens it at a given side."""
    try:
        records = _records(path)
    except Error:
        yield "", functools.partial(Game, path)  # It fails again when its turn comes.
        return
    for number, record in enumerate(records, 1):
        mark = f"{number}:" * (len(records) > 1)
        name = f"{path}, game {number}" if mark else ""
        yield mark, functools.partial(Game, path, record=record, name=name)


def _records(path: Path) -> list[Any]:
    """Only the names and comments are text, so the encoding matters only to where they end.

    In Shift-JIS, GBK and Big5 a letter's second byte may be `\\` or `]`, and the `CA` property is
    often wrong. So it is read with and without such pairs, and the reading that loses less wins.
    """
    grammar, readings, cause = _sgfmill("sgf_grammar"), [], None
    try:
        content = path.read_bytes()
    except OSError as error:
        raise Error(f"Cannot read {path}: {error.strerror}.") from error
    for each in dict.fromkeys([content, re.sub(rb"[\x81-\xfe][\x40-\xfe]", b"??", content)]):
        try:
            readings.append(grammar.parse_sgf_collection(each))
        except ValueError as error:
            cause = cause or error
    require(readings, f"Cannot read {path} as SGF: {cause}.")

    def values_in(records: list[Any]) -> int:
        nodes = itertools.chain.from_iterable(map(grammar.main_sequence_iter, records))
        return sum(len(values) for node in nodes for values in node.values())

    return max(readings, key=values_in)


def _steps_of(node: Any) -> Iterator[Step]:
    if node.has_setup_stones():
        for letter, points in zip(("b", "w", None), node.get_setup_stones(), strict=True):
            yield from (("set", letter, point) for point in points)
    if node.has_property("PL"):
        yield "turn", node.get("PL"), None
    letter, point = node.get_move()
    if letter:
        yield "play", letter, point


def _handicap_of(game: Any) -> int:
    try:
        return game.get_handicap() or 0
    except ValueError:
        return 0


def _sgfmill(module: str) -> Any:
    return from_extra(f"sgfmill.{module}", "go")


def write_positions(positions: Sequence[Position], path: Path) -> None:
    """Each as a game of setup stones, followed by its last move if it has one."""
    with replacing(path) as file:
        file.write(b"".join(map(_record, positions)))


def _record(position: Position) -> bytes:
    side = len(position.stones)
    game = _sgfmill("sgf").Sgf_game(side)

    def points(colour: int) -> Iterator[tuple[int, int]]:
        for row, column in np.argwhere(position.stones == colour).tolist():
            if (row, column) != position.last_move:
                yield side - 1 - row, column

    mover, other = ("b", "w") if position.to_play == BLACK else ("w", "b")
    game.get_root().set_setup_stones(set(points(BLACK)), set(points(WHITE)))
    game.get_root().set("PL", other if position.last_move else mover)
    if position.last_move:
        row, column = position.last_move
        game.extend_main_sequence().set_move(other, (side - 1 - row, column))
    return game.serialise()
