"""Finds out what sizes a network takes, and so how a picture of any size must be tiled for it."""

import math
from collections.abc import Mapping

from cnnviz.models import hardware
from cnnviz.models.extractor import Extractor
from cnnviz.models.layers import Layer
from cnnviz.objectives.tiles import Tiling, Windows

SIDES_TO_TRY = (4, 8, 16, 24, 32, 48, 64, 80, 96, 128, 160, 224)
# Cutting up a picture of so few tiles doubles the work, and with their halos saves little memory.
WHOLE_TILES = 6


def tiling_for(
    extractor: Extractor, side: int | None, halo: int, cpu_bytes: float, unread: str = ""
) -> Tiling:
    """Without a `side`, a tile's activations take `cpu_bytes`, or a share of an accelerator."""
    own = extractor.model.space.size
    layers = {name: layer for name, layer in extractor.layers.items() if name != unread}
    windows = Windows(layers, max(own), least=min(own), size=own)
    has_maps = any(layer.strides for layer in layers.values())
    if not (_are_aligned(layers) and (has_maps or extractor.takes([2 * n for n in own]))):
        return windows
    least = next((n for n in SIDES_TO_TRY if extractor.takes((n, n))), max(own))
    # Tiles come in any size, and some models take only multiples of their stride.
    larger = [extent + least + 1 for extent in own]
    if not (
        extractor.takes(larger)
        and _are_aligned({n: extractor.layers_at(larger)[n] for n in layers})
    ):
        return windows
    if side:
        return Tiling(layers, max(side, least), least, halo)
    room = hardware.free_bytes(extractor.device) / 8
    budget = min(room, cpu_bytes if extractor.device.type == "cpu" else math.inf)
    each = extractor.bytes_for((1, 1))
    side, whole = round(math.sqrt(budget / each)), round(min(room, WHOLE_TILES * budget) / each)
    return Tiling(layers, max(side, least), least, halo, whole)


def _are_aligned(layers: Mapping[str, Layer]) -> bool:
    return all(layer.is_aligned for layer in layers.values() if layer.strides)
