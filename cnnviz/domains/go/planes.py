"""Positions as tensors: the channels that are optimized, and the planes that a model takes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cnnviz.domains.go.stones import BLACK, WHITE, Grid, Position

# The channels: black stones, white stones, the last move, and all ones if White is to play.
STONES, LAST, TURN = slice(0, 2), 2, 3
STANDARD_PLANES = 5


def as_channels(positions: Sequence[Position]) -> Tensor:
    """(positions, 4, side, side) of bytes that are 0 or 1."""
    stones = np.stack([position.stones for position in positions])
    last = np.zeros(stones.shape, bool)
    for plane, position in zip(last, positions, strict=True):
        if position.last_move:
            plane[position.last_move] = True
    return encoded(stones, np.array([position.to_play for position in positions]), last, np.uint8)


def encoded(stones: Grid, to_play: Grid, last: Grid, kind: Any = np.float32) -> Tensor:
    turn = np.broadcast_to((to_play == WHITE)[:, None, None], stones.shape)
    return torch.from_numpy(
        np.stack([stones == BLACK, stones == WHITE, last, turn], 1).astype(kind)
    )


def positions_of(stones: Grid, to_play: Grid, last: Grid) -> list[Position]:
    marks = [divmod(int(each.argmax()), len(each)) if each.any() else None for each in last]
    return list(map(Position, stones, to_play.tolist(), marks, strict=True))


def standard_planes(stones: Grid, to_play: Grid, last: Grid) -> Tensor:
    """Own stones, the other side's, empty points, ones (which show the edge), and the last move."""
    own, other = (stones == sign * to_play[:, None, None] for sign in (1, -1))
    planes = [own, other, stones == 0, np.ones_like(own), last]
    return torch.from_numpy(np.stack(planes, 1).astype(np.float32))
