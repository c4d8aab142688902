"""The files that a command writes: checked before the work, and saved however it ends."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

import cnnviz as viz
from cnnviz_cli import session, signals
lazy from cnnviz.io import outputs
lazy from cnnviz.io.outputs import check_companion, claimed, file_stem, portable, unused_path
lazy from cnnviz.io.writing import is_folder
lazy from cnnviz.results.base import Layout
lazy from cnnviz.results.folder import GRID, ResultFolder

INPUT_OPTIONS = (
    *("start", "accentuate", "direction", "mask", "like", "data"),
    *("labels", "weights", "region", "similar_to"),
)


def stem_for(source: str, method: str) -> str:
    """A default output name, from an input that may be a sentence as well as a file."""
    return portable(f"{file_stem(Path(source).stem)}-{method}")


def print_path(path: str | os.PathLike[str]) -> None:
    """As bytes, since a name need not be text in the terminal's encoding."""
    click.echo(os.fsencode(path))


@dataclass
class Destination:
    """What the user named or, failing that, a name that is taken only when it is needed."""

    named: str | None
    stem: str
    suffix: str

    @property
    def likely(self) -> str:
        return self.named or f"{unused_path(self.stem, self.suffix)}{'' if self.suffix else os.sep}"

    @property
    def is_folder(self) -> bool:
        return is_folder(self.likely)

    @contextmanager
    def claimed(self) -> Iterator[str]:
        if self.named:
            yield self.named
        else:
            with claimed(self.stem, self.suffix) as path:
                yield str(path)

    def write(self, save: Callable[[str], object]) -> Path:
        # An attribution runs the model again as it is saved.
        with signals.deferred():
            with self.claimed() as path, session.own_stdout():
                save(path)
            print_path(Path(path))
        return Path(path)


@dataclass
class Outputs:
    main: Destination
    frames: str | None = None
    plot: str | None = None
    inputs: Sequence[str] = ()
    #: What was asked of the figure.
    layout: session.Options = field(default_factory=dict)
    #: Where the result went, once it is saved.
    saved: Path | None = None

    @classmethod
    def taken_from(
        cls, options: session.Options, default_stem: str, *inputs: str, suffix: str = ".png"
    ) -> Outputs:
        main = Destination(options.pop("output"), default_stem, suffix)
        frames, plot = options.pop("frames", None), options.pop("plot", None)
        layout = {name: options.pop(name) for name in ("title", "columns", "dpi")}
        layout["width"], captions = options.pop("figure_width"), options.pop("captions")
        layout["captions"] = False if options.pop("no_captions") else captions or True
        Layout(**layout)  # A mistake in it should not wait for the work.
        named = map(options.get, INPUT_OPTIONS)
        arrays = (each for each in options.get("extra_inputs", ()) if isinstance(each, Path))
        sources = [*inputs, *filter(None, named), *map(str, arrays)]
        (ResultFolder if main.is_folder else outputs.check_picture)(main.likely, sources)
        if frames:
            outputs.check_animation(frames, sources)
            options["frames"] = True
        if plot:
            outputs.check_picture(plot, sources)
        outputs.check_distinct(filter(None, [main.likely, Path(main.likely, GRID), frames, plot]))
        return cls(main, frames, plot, sources, layout)

    def check_data(self, model: viz.Model) -> None:
        """Checks the file that goes beside a drawing, once the model has said that there is one."""
        if model.space.renderer.data_suffix and not self.main.is_folder:
            check_companion(self.main.likely, model.space.renderer.data_suffix, self.inputs)

    def save(self, compute: Callable[[], Any]) -> Any:
        """Saves what `compute` returns, or what it had when it was interrupted."""
        try:
            with session.own_stdout():
                result = compute()
        except viz.Interrupted as interruption:
            self._write(interruption.result)
            raise
        return self._write(result)

    def _write(self, result: Any) -> Any:
        if changes := result.settings.get("prepared"):
            session.say(f"Input: {', '.join(changes)}.")
        with signals.deferred():
            others = filter(None, [self.frames, self.plot] * self.main.is_folder)
            spare = [*self.inputs, *others]
            self.saved = self.main.write(lambda path: result.save(path, spare=spare, **self.layout))
            if self.frames:
                print_path(result.save_frames(self.frames))
            if self.plot:
                print_path(result.save_plot(self.plot))
        return result
