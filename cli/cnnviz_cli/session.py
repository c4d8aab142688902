"""What every command does around its library call: load, check outputs, show progress, save."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

import cnnviz as viz
from cnnviz.errors import shape_text

if TYPE_CHECKING:
    from cnnviz.media.writing import PathLike

Options = dict[str, Any]

MODEL_OPTIONS = ("input_shape", "mean", "std", "labels")


def given(options: Options) -> Options:
    return {name: value for name, value in options.items() if value is not None}


def load_model(options: Options) -> "viz.Model":
    """Takes the model's options out of `options`."""
    return viz.load(
        options.pop("model"), **given({name: options.pop(name) for name in MODEL_OPTIONS})
    )


@dataclass
class Outputs:
    """The files that a climb will write, each checked before it starts."""

    main: "PathLike"
    frames: str | None = None
    plot: str | None = None

    @classmethod
    def taken_from(cls, options: Options, default_stem: str, *inputs: str) -> "Outputs":
        from cnnviz.media import writing

        main = options.pop("output") or writing.unused_path(default_stem, ".png")
        outputs = cls(main, options.pop("frames", None), options.pop("plot", None))
        named = (options.get(name) for name in ("start", "mask", "labels", "weights"))
        sources = [*inputs, *filter(None, named)]
        writing.check_output(main, sources)
        if outputs.frames:
            writing.check_animation(outputs.frames, sources)
            options["frames"] = True
        if outputs.plot:
            writing.picture_format(outputs.plot)
            writing.check_writable(outputs.plot, sources)
        writing.check_distinct(filter(None, [main, outputs.frames, outputs.plot]))
        return outputs

    def save(self, compute: Callable[[], "viz.Result"]) -> "viz.Result":
        """Saves what `compute` returns, or what it had when Ctrl-C came."""
        try:
            return self._write(compute())
        except viz.Interrupted as interruption:
            self._write(interruption.result)
            raise

    def _write(self, result: "viz.Result") -> "viz.Result":
        click.echo(result.save(self.main))
        if self.frames:
            click.echo(result.save_frames(self.frames))
        if self.plot:
            click.echo(result.save_plot(self.plot))
        return result


class Reporter:
    """Messages and the progress bar, on stderr. The bar shows only on a terminal."""

    def __init__(self, quiet: bool | None) -> None:
        self.quiet = bool(quiet)

    def say(self, message: str) -> None:
        if not self.quiet:
            click.echo(message, err=True)

    @contextmanager
    def progress(self) -> Iterator[Callable[["viz.Progress"], None]]:
        from rich import progress
        from rich.console import Console

        console = Console(stderr=True)
        bar = progress.Progress(
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(compact=True),
            progress.TextColumn("left"),
            console=console,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
            disable=self.quiet or not console.is_terminal,
        )

        def show(state: "viz.Progress") -> None:
            if not bar.tasks:
                self.say(describe(state.settings))
                bar.add_task("")
                bar.start()
            bar.update(bar.task_ids[0], completed=state.done, total=state.total)

        try:
            yield show
        finally:
            if bar.live.is_started:
                bar.stop()


def describe(settings: Options) -> str:
    """One line on what the model is given and where it runs."""
    mean, std = (",".join(f"{n:g}" for n in settings[name]) for name in ("mean", "std"))
    plain = (mean, std) == ("0", "1")
    return (
        f"{settings['model']}: input {shape_text(settings['shape'])}, "
        f"{'not normalized' if plain else f'mean {mean}, std {std}'}, "
        f"on {settings['device']} in {settings['precision']}"
    )
