"""Sentences as drawings and text files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL.Image import Image as Picture
from torch import Tensor

from cnnviz.domains.rendering import Renderer
from cnnviz.domains.text.words import written
from cnnviz.io.writing import replacing
lazy from cnnviz.domains.text.space import Tokens


class SentenceRenderer(Renderer):
    space: Tokens
    overlays_maps = True
    data_suffix = ".txt"

    def draw(self, value: Tensor) -> Picture:
        return written(self.space.words(value))

    def overlay(self, value: Tensor, heat: Tensor) -> Picture:
        words = self.space.words(value)
        return written(words, heat[: len(words)])

    def describe(self, value: Tensor) -> dict[str, Any]:
        return {"text": self.space.text(value)}

    def save_data(self, values: Sequence[Tensor], drawing: Path) -> Path:
        path = drawing.with_suffix(self.data_suffix)
        with replacing(path) as file:
            file.write("".join(f"{self.space.text(value)}\n" for value in values).encode())
        return path
