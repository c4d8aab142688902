"""Quick drawings of arrays, with values in 0..1."""

import math

import torch
from PIL import Image, ImageDraw
from torch import Tensor

from cnnviz.io.pixels import to_picture

WIDTH, LANE, OVERSAMPLING = 336, 64, 3
COLOURS = ("#1f6fb4", "#d9531e", "#2a8c4a", "#8a4fb8")


def traces(signal: Tensor) -> Image.Image:
    """Each channel of (channels, time) as a line in a lane of its own."""
    width, lane = WIDTH * OVERSAMPLING, LANE * OVERSAMPLING
    picture = Image.new("RGB", (width, lane * len(signal)), "#f6f6f6")
    pen = ImageDraw.Draw(picture)
    across = torch.linspace(0, width, signal.shape[1])
    for row, channel in enumerate(signal):
        middle = (row + 0.5) * lane
        pen.line([(0, middle), (width, middle)], "#cccccc", OVERSAMPLING)
        points = torch.stack([across, middle - (channel - 0.5) * 0.9 * lane], 1)
        pen.line(points.flatten().tolist(), COLOURS[row % len(COLOURS)], OVERSAMPLING + 1)
    return picture.reduce(OVERSAMPLING)


def mosaic(tiles: Tensor, columns: int | None = None, ground: float = 1) -> Image.Image:
    """(tiles, 1 or 3, height, width) in rows, with a line of `ground` between them."""
    columns = columns or math.ceil(math.sqrt(len(tiles)))
    padded = torch.nn.functional.pad(
        tiles, (0, 1, 0, 1, 0, 0, 0, -len(tiles) % columns), value=ground
    )
    rows = padded.unflatten(0, (-1, columns)).permute(2, 0, 3, 1, 4)
    return to_picture(rows.flatten(3).flatten(1, 2)[:, :-1, :-1])
