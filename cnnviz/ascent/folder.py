"""Results as a folder: a bare PNG for each, `grid.png` and `results.json`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL.Image import Image as Picture

from cnnviz.media import writing
from cnnviz.media.grid import grid, legible

if TYPE_CHECKING:
    from cnnviz.ascent.result import Result

FORMAT = 1
GRID, INDEX = "grid.png", "results.json"


class ResultFolder:
    """Takes results one at a time, so that a long run holds only their thumbnails."""

    def __init__(self, path: writing.PathLike) -> None:
        self.path = Path(path)
        self._settings: dict[str, Any] = {}
        self._records: list[dict[str, Any]] = []
        self._thumbnails: list[Picture] = []
        self._captions: list[str] = []
        self._columns: int | None = None
        self._taken = {GRID}

    def add(self, result: "Result") -> None:
        self._settings = self._settings or result.settings
        for outcome, picture in zip(result.outcomes, result.pictures(), strict=True):
            file = self.path / self._unused_name(outcome.unit)
            writing.write_picture(picture, file, result.settings | outcome.record())
            data = result.space.save_data(outcome.input, file)
            files = {"file": file.name} | ({"data": data.name} if data else {})
            self._records.append(files | outcome.record())
        for picture, caption in result.cells():
            self._thumbnails.append(legible(picture))
            self._captions.append(caption)
        self._columns = result.columns

    def finish(self) -> None:
        index = {"format": FORMAT, "settings": self._settings, "results": self._records}
        writing.write_json(index, self.path / INDEX)
        sheet = grid(self._thumbnails, self._captions, columns=self._columns)
        writing.write_picture(sheet, self.path / GRID, self._settings)

    def _unused_name(self, unit: str) -> str:
        stem = file_stem(unit)
        name, number = f"{stem}.png", 1
        while name.casefold() in self._taken:
            number += 1
            name = f"{stem}-{number}.png"
        self._taken.add(name.casefold())
        return name


def file_stem(text: str) -> str:
    """Any text as a name that stays in its folder and fits every file system's limit."""
    return re.sub(r"[^\w.]+", "-", text)[:60].strip("-.") or "result"
