"""What every command does around its library call: load, check outputs, show progress, save."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import click
lazy from rich import progress
lazy from rich.console import Console

import cnnviz as viz
from cnnviz.errors import Notice, shape_text
from cnnviz_cli import allocator
lazy from cnnviz.io.arrays import read_array

Options = dict[str, Any]

MODEL_OPTIONS = (
    *("weights", "allow_pickle", "input_shape", "mean", "std", "value_range"),
    *("fit", "invert", "levels", "labels", "task"),
)


def given(options: Options) -> Options:
    return {name: value for name, value in options.items() if value is not None}


def model_options(options: Options) -> Options:
    """Takes those that `load_model` needs out of `options`, for it to load later."""
    names = (*MODEL_OPTIONS, "model", "model_output", "extra_inputs")
    return {name: options.pop(name) for name in names}


def load_model(options: Options) -> viz.Model:
    """Takes the model's options out of `options`."""
    arguments = {name: options.pop(name) for name in MODEL_OPTIONS}
    arguments["extra_inputs"] = [
        read_array(each, keep_integers=True) if isinstance(each, Path) else each
        for each in options.pop("extra_inputs")
    ]
    arguments["output"] = options.pop("model_output")
    allocator.spare_torch_from_collection()
    with own_stdout():
        model = viz.load(options.pop("model"), **given(arguments))
    allocator.collect_as_usual()
    allocator.keep_freed_memory()  # Not before, or what loading used for a moment would stay.
    if model.is_untrained:
        say(f"{model.name} is untrained: its weights are random. Give --weights.")
    return model


def say(message: str) -> None:
    """Unless the command in hand is quiet."""
    Reporter(click.get_current_context().params.get("quiet")).say(message)


@contextmanager
def saying_notices() -> Iterator[None]:
    """The library's notices are plain messages here, each said once."""
    said, show = set(), warnings.showwarning

    def show_or_say(message: Any, category: type[Warning], *place: Any, **more: Any) -> None:
        if category is not Notice:
            show(message, category, *place, **more)
        elif str(message) not in said:
            said.add(str(message))
            say(str(message))

    with warnings.catch_warnings(action="always", category=Notice):
        warnings.showwarning = show_or_say
        yield


def own_stdout() -> AbstractContextManager[Any]:
    """Whatever a user's model prints goes to stderr, since stdout carries data."""
    return redirect_stdout(sys.stderr)


def fail_for(problems: list[str]) -> None:
    """Ends a run that did the rest of its work with a status that says that some was not done."""
    for problem in problems:
        click.echo(problem, err=True)
    if problems:
        raise click.exceptions.Exit(1)


class Reporter:
    """Messages and the progress bar, on stderr. The bar shows only on a terminal."""

    def __init__(self, quiet: bool | None) -> None:
        self.quiet = bool(quiet)
        self._stated = {""}

    def say(self, message: str) -> None:
        if not self.quiet:
            print(message, file=sys.stderr)  # Above the bar, which stands in for stderr.

    def name_dead(self, result: viz.Result) -> viz.Result:
        if dead := [outcome.label for outcome in result.outcomes if not outcome.alive]:
            self.say(f"Dead, since nothing moved the score: {', '.join(dead)}.")
        if noisy := [outcome.label for outcome in result.outcomes if outcome.is_noise]:
            self.say(f"Only noise excites {', '.join(noisy)}.")
        return result

    def run(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Callable[[], Any]:
        """A library call, ready to make, that states its settings and shows its progress."""

        def call() -> Any:
            with self.progress() as show:
                return method(*args, progress=show, **kwargs)

        return call

    @contextmanager
    def progress(
        self, remark: Callable[[Options], str] = lambda _: ""
    ) -> Iterator[Callable[[viz.Progress], None]]:
        with own_stdout(), self.bar() as advance:

            def show(state: viz.Progress) -> None:
                if not state.done:
                    self._state(describe(state.settings))
                    self._state(remark(state.settings))
                advance(state.done, state.total)

            yield show

    @contextmanager
    def bar(self) -> Iterator[Callable[[int, int], None]]:
        if self.quiet or not sys.stderr.isatty():
            yield lambda _done, _total: None
            return
        with progress.Progress(
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(compact=True),
            progress.TextColumn("left"),
            console=Console(stderr=True, soft_wrap=True),
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
        ) as bar:
            task = bar.add_task("", total=None)
            yield lambda done, total: bar.update(task, completed=done, total=total)

    def _state(self, line: str) -> None:
        if line not in self._stated:
            self.say(line)
            self._stated.add(line)


def describe(settings: Options) -> str:
    """One line on what the model is given and where it runs."""
    mean, std = (",".join(f"{n:g}" for n in settings[name]) for name in ("mean", "std"))
    low, high = settings.get("range", (0, 1))
    name = settings["model"] + " (untrained)" * ("untrained" in settings)
    task = f", {settings['task']} outputs" if "task" in settings else ""
    if settings.get("space") in ("board", "tokens"):
        return f"{name}: {settings['space']}{task}, on {settings['device']}"
    plain = (mean, std) == ("0", "1")
    return (
        f"{name}: input {shape_text(settings['shape'])} in {low:g}..{high:g}, "
        f"{'not normalized' if plain else f'mean {mean}, std {std}'}{task}, "
        f"on {settings['device']} in {settings['precision']}"
    )
