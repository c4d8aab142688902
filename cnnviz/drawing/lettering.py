"""What drawings with words in them share."""

from collections.abc import Mapping
from typing import Any

from PIL import Image, ImageDraw

from cnnviz.drawing import fonts

INK, FAINT_INK = "#1b1b1b", "#666666"
MOST_LINES = 6


def width_of(text: str, size: int) -> float:
    return sum(fonts.font(size, file).getlength(run) for run, file in fonts.runs(text))


def write(pen: ImageDraw.ImageDraw, x: float, y: float, text: str, ink: str, size: int) -> None:
    """One line in any script, with its top left corner here."""
    baseline = y + fonts.font(size).getmetrics()[0]
    for run, file in fonts.runs(text):
        pen.text((x, baseline), run, ink, face := fonts.font(size, file), anchor="ls")
        x += face.getlength(run)


def shortened(text: str, width: float, size: int) -> str:
    """Cuts from the middle: both ends of a long name tell it from its neighbours."""
    shown, keep = text, min(len(text), 200) // 2
    while keep > 1 and width_of(shown, size) > width:
        keep -= 1
        shown = f"{text[:keep]}…{text[-keep:]}"
    return shown


def wrapped(text: str, width: float, size: int) -> list[str]:
    """A word too long for a line is shortened, and so is all that is past the last line."""
    lines: list[str] = []
    for word in text.split():
        if lines and (len(lines) == MOST_LINES or width_of(f"{lines[-1]} {word}", size) <= width):
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return [shortened(line, width, size) for line in lines]


def with_text(picture: Image.Image) -> Image.Image:
    """Tells figures not to shrink the picture, which would leave it illegible."""
    picture.info["has_text"] = True
    return picture


def has_text(picture: Image.Image) -> bool:
    return bool(picture.info.get("has_text"))


def remarks(settings: Mapping[str, Any]) -> str:
    """What a figure must say, lest it mislead."""
    said = ["The model is untrained: its weights are random."] * ("untrained" in settings)
    said += ["Each unit is minimized."] * bool(settings.get("minimize"))
    changes = settings.get("prepared")
    return " ".join(said + ([f"Input: {', '.join(changes)}."] if changes else []))
