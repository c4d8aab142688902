"""The rules of Go that a position must keep, for many boards at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cnnviz.errors import from_extra

Grid = np.ndarray[Any, Any]

BLACK, EMPTY, WHITE = 1, 0, -1
# Stones join along the lines of their own board, and never from one board to the next.
JOINED = np.pad([[[0, 1, 0], [1, 1, 1], [0, 1, 0]]], ((1, 1), (0, 0), (0, 0)))


@dataclass(frozen=True, eq=False)
class Position:
    """A position in the game of Go.

    Args:
        stones: (side, side) of 1 for black, -1 for white and 0. [0, 0] is the top left.
        to_play: 1 or -1. By default, Black.
        last_move: (row, column). By default, none.

    Example:
        >>> stones = torch.eye(3, dtype=torch.int8).numpy()
        >>> viz.spaces.Position(stones).liberties().diagonal().tolist()
        [2, 4, 2]
    """

    stones: Grid
    to_play: int = BLACK
    last_move: tuple[int, int] | None = None

    def liberties(self) -> Grid:
        """At each stone, the liberties of its group; 0 at an empty point."""
        return liberties(self.stones[None])[0]


def liberties(stones: Grid) -> Grid:
    """As `Position.liberties`, for (boards, side, side)."""
    ndimage = from_extra("scipy.ndimage", "go")
    (black, blacks), (white, whites) = (ndimage.label(stones == c, JOINED) for c in (BLACK, WHITE))
    groups = black + np.where(white, white + blacks, 0)
    rim = np.pad(groups, ((0, 0), (1, 1), (1, 1)))
    sides = (rim[:, :-2, 1:-1], rim[:, 2:, 1:-1], rim[:, 1:-1, :-2], rim[:, 1:-1, 2:])
    beside = [side[stones == EMPTY] for side in sides]
    counts = np.zeros(blacks + whites + 1, np.int64)
    for number, group in enumerate(beside):
        # A point that touches a group twice is still one liberty.
        is_new = np.all([group != other for other in beside[:number]] + [group > 0], axis=0)
        counts += np.bincount(group[is_new], minlength=len(counts))
    return counts[groups]


def without_captured(stones: Grid, to_play: Grid) -> Grid:
    """Takes off groups with no liberty: first those of the side to play, as a move would have."""
    for colour in (to_play, -to_play):
        breathless = (liberties(stones) == 0) & (stones != EMPTY)
        if not breathless.any():
            break
        stones = np.where(breathless & (stones == colour[:, None, None]), EMPTY, stones)
    return stones


def made_legal(stones: Grid, to_play: Grid, last: Grid, moves: Sequence[int]) -> Grid:
    """Takes off as few stones as let each board's move be played. A move of -1 is none.

    Its point must be empty, and it may be neither suicide nor the retaking of a ko.
    """
    stones, side = stones.copy(), stones.shape[1]
    asked = [(board, *divmod(move, side)) for board, move in enumerate(moves) if move >= 0]
    for point in asked:
        stones[point] = EMPTY
    free = liberties(stones)
    for board, row, column in asked:
        steps = ((row - 1, column), (row, column - 1), (row, column + 1), (row + 1, column))
        beside = [(board, r, c) for r, c in steps if 0 <= r < side and 0 <= c < side]
        own = [point for point in beside if stones[point] == to_play[board]]
        taken = [p for p in beside if stones[p] == -to_play[board] and free[p] == 1]
        if any(stones[p] == EMPTY for p in beside) or any(free[p] > 1 for p in own):
            continue
        is_ko = len(taken) == 1 and last[taken[0]] and not own and _is_alone(stones, taken[0])
        if is_ko or not taken:
            stones[next((point for point in beside if point not in taken), beside[0])] = EMPTY
    return stones


def _is_alone(stones: Grid, point: tuple[int, int, int]) -> bool:
    board, row, column = point
    around = np.pad(stones[board], 1)[row : row + 3, column : column + 3]
    return int(((around == stones[point]) * JOINED[1]).sum()) == 1
