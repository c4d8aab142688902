"""What drawings with words in them share."""

from collections.abc import Mapping
from typing import Any

from PIL import Image, ImageDraw

from cnnviz.drawing import fonts

INK, FAINT_INK = "#1b1b1b", "#666666"


def width_of(text: str, size: int) -> float:
    return sum(fonts.font(size, file).getlength(run) for run, file in fonts.runs(text))


def write(pen: ImageDraw.ImageDraw, x: float, y: float, text: str, ink: str, size: int) -> None:
    """One line in any script, with its top left corner here."""
    baseline = y + fonts.font(size).getmetrics()[0]
    for run, file in fonts.runs(text):
        pen.text((x, baseline), run, ink, face := fonts.font(size, file), anchor="ls")
        x += face.getlength(run)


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
