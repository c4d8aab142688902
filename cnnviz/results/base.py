"""What every result can do: be a figure, a file or a folder."""

import io
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from PIL.Image import Image as Picture
lazy from matplotlib.figure import Figure

from cnnviz.drawing.lettering import remarks
from cnnviz.drawing.pages import PIXELS_PER_INCH
from cnnviz.drawing.sheets import Sheet
from cnnviz.errors import Notice, require, require_count, require_within
from cnnviz.io import writing
from cnnviz.options import documented
from cnnviz.results.folder import Entry, ResultFolder
from cnnviz.version import __version__

Captions = Sequence[str] | bool


@dataclass(frozen=True)
class Layout:
    """What a user may ask of any figure."""

    title: str | None = None
    captions: Captions = True
    columns: int | None = None
    width: float | None = None
    dpi: float | None = None

    def __post_init__(self) -> None:
        if self.columns is not None:
            require_count("columns", self.columns, 1000)
        for name, least, limit in (("width", 0.5, 200), ("dpi", 10, 10_000)):
            if (value := getattr(self, name)) is not None:
                require_within(name, value, limit, least)
        require(
            not isinstance(self.captions, str), "captions is a list, with one for each picture."
        )

    @property
    def is_asked(self) -> bool:
        """Whether even a lone picture is wanted as a figure."""
        return bool(self.title) or not isinstance(self.captions, bool)

    def applied_to(self, sheet: Sheet, remark: str) -> Sheet:
        given = iter(() if isinstance(self.captions, bool) else self.captions)
        groups = [
            replace(
                group,
                cells=[
                    (picture, "" if self.captions is False else str(next(given, caption)))
                    for picture, caption in group.cells
                ],
                columns=self.columns or group.columns,
            )
            for group in sheet.groups
        ]
        if list(given):
            warnings.warn("There are more captions than pictures.", Notice, stacklevel=4)
        title = sheet.title if self.title is None else self.title
        return replace(sheet, groups=groups, title="\n".join(filter(None, [title, remark])))

    def write(
        self, sheet: Sheet, path: writing.PathLike, settings: dict[str, Any], stamp: str = ""
    ) -> None:
        page = self.applied_to(sheet, remarks(settings)).page(self.width)
        if writing.is_vector(path):
            writing.write_vector(page.figure(), path, stamp)
        else:
            dpi = self.dpi or (writing.PRINT_DPI if self.width else PIXELS_PER_INCH)
            writing.write_picture(page.picture(dpi), path, settings, stamp=stamp, dpi=dpi)


class BaseResult(ABC):
    """What every call returns. It shows itself in a notebook.

    Attributes:
        settings: How it was made, as `results.json` holds it.
        problems: Why each real input that was left out could not be read.

    Example:
        >>> net = viz.load("digits")
        >>> isinstance(viz.kernels(net), viz.BaseResult)
        True
    """

    settings: dict[str, Any]
    problems: list[str]

    def __post_init__(self) -> None:
        self.settings = writing.as_json({**self.settings, "version": __version__})

    @abstractmethod
    def sheet(self) -> Sheet:
        """Its pictures and captions, before they are laid out."""

    @abstractmethod
    def entries(self) -> Iterator[Entry]:
        """Each picture, with its line of `results.json`."""

    def mark_interrupted(self) -> None:
        self.settings["interrupted"] = True

    @documented("figure")
    def figure(
        self,
        *,
        title: str | None = None,
        captions: Captions = True,
        columns: int | None = None,
        width: float | None = None,
    ) -> "Figure":  # noqa: UP037 (`documented` would evaluate it, and so import matplotlib)
        """A matplotlib figure of the pictures with their captions.

        Example:
            >>> net = viz.load("digits")
            >>> viz.kernels(net).figure(columns=5, width=3.3).get_figwidth().round(2).item()
            3.3
        """
        layout = Layout(title, captions, columns, width)
        return layout.applied_to(self.sheet(), remarks(self.settings)).page(width).figure()

    @documented("figure")
    def grid(self, title: str | None = None, columns: int | None = None) -> Picture:
        """The same figure as a Pillow image.

        Example:
            >>> net = viz.load("digits")
            >>> viz.kernels(net).grid().mode
            'RGB'
        """
        layout = Layout(title, columns=columns)
        return layout.applied_to(self.sheet(), remarks(self.settings)).page().picture()

    @documented("figure")
    def save(
        self,
        path: writing.PathLike,
        *,
        title: str | None = None,
        captions: Captions = True,
        columns: int | None = None,
        width: float | None = None,
        dpi: float | None = None,
        spare: Sequence[writing.PathLike] = (),
    ) -> Path:
        """Writes the figure, or a folder with each picture, its numbers and `results.json`.

        Args:
            path: A picture file, an .svg or a .pdf, or without a suffix a folder. A lone result
                of an optimization goes into a picture file bare, at its own size.
            spare: Files that must not be replaced, such as the inputs. By default, none.

        Example:
            >>> net = viz.load("digits")
            >>> viz.kernels(net).save("kernels.svg", width=3.3).name
            'kernels.svg'
        """
        layout = Layout(title, captions, columns, width, dpi)
        if writing.is_folder(path):
            folder = ResultFolder(path, spare, dpi)
            with folder.finishing(lambda file: layout.write(self.sheet(), file, self.settings)):
                folder.add(self.entries(), self.settings)
        else:
            self._write(Path(path), layout, spare)
        return Path(path)

    def _write(self, path: Path, layout: Layout, spare: Sequence[writing.PathLike]) -> None:
        layout.write(self.sheet(), path, self.settings)

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.grid().save(buffer, "PNG")
        return buffer.getvalue()


@dataclass(repr=False, kw_only=True)
class Analysis(BaseResult):
    """A result that no optimization made."""

    settings: dict[str, Any]
    problems: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.settings.get('model', '')})"
