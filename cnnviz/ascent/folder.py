"""Results as a folder: a bare PNG for each, `grid.png` and `results.json`."""

import itertools
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL.Image import Image as Picture
from torch import Tensor

from cnnviz.media import writing
from cnnviz.media.arrays import write_array
from cnnviz.media.grid import grid, legible
from cnnviz.media.lettering import remarks

if TYPE_CHECKING:
    from cnnviz.ascent.result import Result

FORMAT = 1
GRID, INDEX = writing.FOLDER_FILES


class ResultFolder:
    """Takes results one at a time, so that a long run holds only their thumbnails.

    It never gives a result the name of one of the `inputs`.
    """

    def __init__(
        self,
        path: writing.PathLike,
        inputs: Iterable[writing.PathLike] = (),
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.path = Path(path)
        self._settings = dict(settings or {})
        self._records: list[dict[str, Any]] = []
        self._cells: list[tuple[Picture, str]] = []
        self._columns: int | None = None
        given = [Path(each).resolve() for each in inputs]
        if self.path.resolve() in given:
            given += self.path.resolve().iterdir()
        self._taken = {file.stem.casefold() for file in given if file.parent == self.path.resolve()}
        self._taken.add(Path(GRID).stem)

    def __len__(self) -> int:
        return len(self._records)

    def add(self, result: "Result") -> None:
        self._settings = self._settings or dict(result.settings)
        if result.settings.get("interrupted"):
            self._settings["interrupted"] = True
        # What differs from one photo to the next, such as its shape, goes with its own record.
        own = {
            key: value for key, value in result.settings.items() if self._settings.get(key) != value
        }
        for outcome, picture in zip(result.outcomes, result.pictures(), strict=True):
            file = self.path / f"{self._unused_stem(outcome.unit)}.png"
            writing.write_picture(picture, file, result.settings | outcome.record())
            files = {"file": file.name}
            if data := result.space.save_data([outcome.input], file):
                files["data"] = data.name
            if outcome.animation:
                files["animation"] = file.with_suffix(".webp").name
                writing.write_animation(outcome.animation, file.with_suffix(".webp"))
            self._records.append(files | outcome.record() | ({"settings": own} if own else {}))
        self._cells += [(legible(picture), caption) for picture, caption in result.cells()]
        self._columns = result.columns

    def put(self, picture: Picture, record: dict[str, Any], values: Tensor | None) -> None:
        """Writes a picture that no climb made, with the numbers behind it."""
        parts = (record.get(key) for key in ("image", "unit", "method", "kind"))
        file = self.path / f"{self._unused_stem(' '.join(filter(None, parts)))}.png"
        writing.write_picture(picture, file, self._settings | record)
        files = {"file": file.name}
        if values is not None:
            files["data"] = file.with_suffix(".npy").name
            write_array(values, file.with_suffix(".npy"))
        self._records.append(files | record)

    def finish(self, sheet: Picture | None = None) -> None:
        index = {"format": FORMAT, "settings": self._settings, "results": self._records}
        writing.write_json(index, self.path / INDEX)
        if sheet is None:
            pictures, captions = zip(*self._cells, strict=True)
            sheet = grid(pictures, captions, title=remarks(self._settings), columns=self._columns)
        writing.write_picture(sheet, self.path / GRID, self._settings)

    def _unused_stem(self, unit: str) -> str:
        numbered = (f"{file_stem(unit)}-{number}" for number in itertools.count(2))
        stems = itertools.chain([file_stem(unit)], numbered)
        stem = next(stem for stem in stems if stem.casefold() not in self._taken)
        self._taken.add(stem.casefold())
        return stem


def file_stem(text: str) -> str:
    """Any text as a name that stays in its folder and fits every file system's limit."""
    return re.sub(r"[^\w.]+", "-", text)[:60].strip("-.") or "result"
