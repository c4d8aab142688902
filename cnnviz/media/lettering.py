"""What drawings with words in them share."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import matplotlib
from PIL import Image, ImageFont

INK, FAINT_INK = "#1b1b1b", "#666666"


@functools.cache
def font(size: int) -> ImageFont.FreeTypeFont:
    # Pillow's own font has no accents, Greek or Cyrillic.
    return ImageFont.truetype(Path(matplotlib.get_data_path()) / "fonts/ttf/DejaVuSans.ttf", size)


def with_text(picture: Image.Image) -> Image.Image:
    """Tells figures not to shrink the picture, which would leave it illegible."""
    picture.info["has_text"] = True
    return picture


def has_text(picture: Image.Image) -> bool:
    return bool(picture.info.get("has_text"))


def remarks(settings: Mapping[str, Any]) -> str:
    """What a figure must say, lest it mislead."""
    untrained = ["The model is untrained: its weights are random."] * ("untrained" in settings)
    changes = settings.get("prepared")
    return " ".join(untrained + ([f"Input: {', '.join(changes)}."] if changes else []))
