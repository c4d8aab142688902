"""Results as a folder: a bare PNG for each, `grid.png` and `results.json`."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from PIL.Image import Image as Picture
from torch import Tensor

from cnnviz.errors import Error, require
from cnnviz.io import outputs, writing
from cnnviz.io.arrays import write_array

FORMAT = 1
GRID, INDEX, EARLIER = "grid.png", "results.json", "earlier"
FILE_KEYS = ("file", "data", "animation")


@dataclass(frozen=True)
class Entry:
    """One line of results.json, with its bare picture and whatever is saved beside that."""

    unit: str
    picture: Picture
    score: float
    #: The numbers behind the picture, for a .npy file.
    values: Tensor | None = None
    details: dict[str, Any] = field(default_factory=dict)
    #: In place of `values`: writes a file beside the picture's path, and gives its own.
    write_data: Callable[[Path], Path | None] | None = None
    animation: Sequence[Picture] = ()
    #: How this one was made, where results of one call can differ in that.
    settings: Mapping[str, Any] = field(default_factory=dict)

    def record(self) -> dict[str, Any]:
        usual = {"unit": self.unit, "score_before": None, "score": self.score, "status": "ok"}
        return usual | self.details


class ResultFolder:
    """Takes results one at a time, so that a long run need not hold them all.

    A result may replace a file of an earlier run's, but never an input or anyone else's file. What
    is left of that run is moved to a sub-folder.
    """

    def __init__(
        self,
        path: writing.PathLike,
        inputs: Sequence[writing.PathLike] = (),
        dpi: float | None = None,
    ) -> None:
        self.path = Path(path)
        self._dpi = dpi or writing.PRINT_DPI
        self._settings: dict[str, Any] = {}
        self._records: list[dict[str, Any]] = []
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

    def add_now(self, entries: Iterable[Entry], settings: Mapping[str, Any]) -> None:
        """Its files and the record change together, so they agree however the run ends."""
        count = len(self._records)
        try:
            with writing.together():
                self.add(entries, settings)
                self._write_index(unfinished=True)
        except BaseException:
            del self._records[count:]
            raise
        (self.path / GRID).unlink(missing_ok=True)  # It shows the earlier run.

    def add(self, entries: Iterable[Entry], settings: Mapping[str, Any]) -> None:
        self._settings = self._settings or dict(settings)
        if settings.get("interrupted"):
            self._settings["interrupted"] = True
        for entry in entries:
            record, made_by = entry.record(), {**settings, **entry.settings}
            parts = (record.get(key) for key in ("image", "unit", "method", "kind", "sweep"))
            file = self.path / f"{self._unused_stem(' '.join(filter(None, parts)))}.png"
            writing.write_picture(entry.picture, file, made_by | record, dpi=self._dpi)
            files = {"file": file.name}
            if entry.values is not None:
                files["data"] = file.with_suffix(".npy").name
                write_array(entry.values, file.with_suffix(".npy"))
            elif entry.write_data and (data := entry.write_data(file)):
                files["data"] = data.name
            if entry.animation:
                files["animation"] = file.with_suffix(".webp").name
                writing.write_animation(entry.animation, file.with_suffix(".webp"))
            own = {k: value for k, value in made_by.items() if self._settings.get(k) != value}
            self._records.append(files | record | ({"settings": own} if own else {}))

    def finish(self, write_grid: Callable[[Path], object]) -> None:
        with self.finishing(write_grid):
            pass

    @contextmanager
    def finishing(self, write_grid: Callable[[Path], object]) -> Iterator[None]:
        """What is added meanwhile appears with the record and the grid, or none of them does."""
        with writing.together():
            yield
            write_grid(self.path / GRID)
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
