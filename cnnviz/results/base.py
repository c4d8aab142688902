"""What every analysis returns: its numbers, a figure of them, and ways to save both."""

import io
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from PIL.Image import Image as Picture
from torch import Tensor

from cnnviz.drawing.figures import with_remarks
from cnnviz.drawing.lettering import remarks
from cnnviz.drawing.plots import rendered
from cnnviz.io import writing
from cnnviz.results.folder import ResultFolder


@dataclass(frozen=True)
class Entry:
    """One line of results.json, with its bare picture and the numbers behind that."""

    unit: str
    picture: Picture
    score: float
    values: Tensor | None = None
    details: dict[str, Any] = field(default_factory=dict)

    def record(self) -> dict[str, Any]:
        usual = {"unit": self.unit, "score_before": None, "score": self.score, "status": "ok"}
        return usual | self.details


@dataclass(repr=False, kw_only=True)
class BaseResult(ABC):
    settings: dict[str, Any]
    #: Why each input that was left out could not be read.
    problems: list[str] = field(default_factory=list)

    def figure(self) -> Figure:
        return with_remarks(self._figure(), remarks(self.settings))

    @abstractmethod
    def _figure(self) -> Figure: ...

    @abstractmethod
    def entries(self) -> Iterator[Entry]: ...

    def save(self, path: writing.PathLike, *, spare: Sequence[writing.PathLike] = ()) -> Path:
        """Writes the figure or, without a suffix, a folder with each picture and its numbers."""
        picture = rendered(self.figure())
        if not writing.is_folder(path):
            writing.write_picture(picture, path, self.settings)
            return Path(path)
        folder = ResultFolder(path, spare, self.settings)
        with folder.finishing(picture):
            for entry in self.entries():
                folder.put(entry.picture, entry.record(), entry.values)
        return Path(path)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.settings['model']})"

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.figure().savefig(buffer, format="png")
        return buffer.getvalue()
