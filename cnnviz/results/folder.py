"""Results as a folder: a bare PNG for each, `grid.png` and `results.json`."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL.Image import Image as Picture
from torch import Tensor

from cnnviz.drawing.grid import grid, legible
from cnnviz.drawing.lettering import remarks
from cnnviz.errors import Error, require
from cnnviz.io import outputs, writing
from cnnviz.io.arrays import write_array

if TYPE_CHECKING:
    from cnnviz.results.result import Result

FORMAT = 1
GRID, INDEX, EARLIER = "grid.png", "results.json", "earlier"
FILE_KEYS = ("file", "data", "animation")


class ResultFolder:
    """Takes results one at a time, so that a long run holds only their thumbnails.

    A result may replace a file of an earlier run's, but never an input or anyone else's file. What
    is left of that run is moved to a sub-folder.
    """

    def __init__(
        self,
        path: writing.PathLike,
        inputs: Sequence[writing.PathLike] = (),
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.path = Path(path)
        self._settings = dict(settings or {})
        self._records: list[dict[str, Any]] = []
        self._cells: list[tuple[Picture, str]] = []
        self._columns: int | None = None
        for name in (GRID, INDEX):
            outputs.check_writable(self.path / name, inputs)
        with writing.naming_failure(path):
            present = {file.name for file in self.path.iterdir()} if self.path.is_dir() else set()
        named = (self.path / name for name in _listed_in(self.path) & present)
        listed = set(filter(Path.is_file, named))
        self._earlier = {file.name for file in listed - outputs.among(listed, inputs)}
        self._taken = {Path(name).stem.casefold() for name in {GRID, *present - self._earlier}}
        self._taken |= {
            Path(each).stem.casefold()
            for each in inputs
            if os.path.realpath(Path(each).parent) == os.path.realpath(path)
        }
        self._taken.discard(Path(INDEX).stem)

    def __len__(self) -> int:
        return len(self._records)

    def add_now(self, result: "Result") -> None:
        """Its files and the record change together, so they agree however the run ends."""
        count = len(self._records)
        try:
            with writing.together():
                self.add(result)
                self._write_index(unfinished=True)
        except BaseException:
            del self._records[count:]
            raise
        (self.path / GRID).unlink(missing_ok=True)  # It shows the earlier run.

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
            if data := result.space.renderer.save_data([outcome.input], file):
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
        with self.finishing(sheet):
            pass

    @contextmanager
    def finishing(self, sheet: Picture | None = None) -> Iterator[None]:
        """What is added meanwhile appears with the record and the grid, or none of them does."""
        with writing.together():
            yield
            if sheet is None:
                pictures, captions = zip(*self._cells, strict=True)
                title = remarks(self._settings)
                sheet = grid(pictures, captions, title=title, columns=self._columns)
            writing.write_picture(sheet, self.path / GRID, self._settings)
            self._write_index()
        self._set_aside(self._left_over)

    @property
    def _left_over(self) -> list[str]:
        return sorted(self._earlier - _files_of(self._records))

    def _write_index(self, *, unfinished: bool = False) -> None:
        index = {"format": FORMAT, "settings": self._settings, "results": self._records}
        if unfinished and self._left_over:
            index[EARLIER] = self._left_over
        writing.write_json(index, self.path / INDEX)

    def _set_aside(self, names: Sequence[str]) -> None:
        if not names:
            return
        folders = map(self.path.joinpath, outputs.numbered(EARLIER))
        folder = next(
            each
            for each in folders
            if not each.is_file() and not any(os.path.lexists(each / name) for name in names)
        )
        with writing.naming_failure(folder):
            folder.mkdir(exist_ok=True)
            for name in names:
                (self.path / name).rename(folder / name)

    def _unused_stem(self, unit: str) -> str:
        stems = outputs.numbered(outputs.portable(outputs.file_stem(unit)))
        stem = next(stem for stem in stems if stem.casefold() not in self._taken)
        self._taken.add(stem.casefold())
        return stem


def _listed_in(folder: Path) -> set[str]:
    """The files that an earlier run wrote there, besides its grid and its record."""
    remedy = "that is not from cnnviz. Choose another folder, or move that file."
    if not (folder / INDEX).exists():
        require(not (folder / GRID).exists(), f"{folder} holds a {GRID} {remedy}")
        return set()
    try:
        index = json.loads((folder / INDEX).read_bytes())
        version, _, names = index["format"], index["settings"], _files_of(index["results"])
        names.update(index.get(EARLIER, ()))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise Error(f"{folder} holds a {INDEX} {remedy}") from error
    require(version == FORMAT, f"{folder} is from a newer cnnviz (format {version}). Upgrade.")
    return names - {GRID, INDEX}


def _files_of(records: Iterable[Mapping[str, Any]]) -> set[str]:
    return {record[key] for record in records for key in FILE_KEYS if key in record}
