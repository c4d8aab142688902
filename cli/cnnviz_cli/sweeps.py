"""Runs a command's method once, or once for each value of --sweep."""

import functools
from collections.abc import Callable
from typing import Any

import click

import cnnviz as viz
from cnnviz_cli import session

# They choose the model or the output, which a sweep has one of.
FIXED = (
    *(*session.MODEL_OPTIONS, "model", "model_output", "extra_inputs", "sweep", "quiet"),
    *("output", "frames", "plot", "title", "captions", "no_captions", "columns", "figure_width"),
    "dpi",
)


class Sweep:
    """Takes --sweep out of the chosen options, and reads each value as its own option would."""

    def __init__(self, chosen: session.Options) -> None:
        self._texts: dict[str, list[str]] = {}
        self._values: dict[str, dict[str, session.Options]] = {}
        for text in chosen.pop("sweep"):
            name, _, values = text.partition("=")
            self._texts[name] = [each.strip() for each in values.split(",")]
            if not all(self._texts[name]):
                raise click.UsageError(f"--sweep {text} should look like seed=0,1,2.")
            self._values[name] = {each: _read(name, each) for each in self._texts[name]}

    def __bool__(self) -> bool:
        return bool(self._texts)

    @property
    def inputs(self) -> list[str]:
        """Whatever may name a file."""
        return [text for texts in self._texts.values() for text in texts]

    def cases(self, chosen: session.Options) -> dict[str, session.Options]:
        """The options of each run, by its label."""
        from cnnviz.methods.sweeps import cases_of

        def options(case: dict[str, str]) -> session.Options:
            changes = (self._values[name][text].items() for name, text in case.items())
            return chosen | {key: value for some in changes for key, value in some}

        return {label: options(case) for label, case in cases_of(self._texts).items()}

    def call(
        self, methods: dict[str, Any], *args: Any, progress: Callable[..., None]
    ) -> "viz.Result":
        from cnnviz.methods.sweeps import contact_sheet

        for method in methods.values():
            method.progress = progress
        calls = {label: functools.partial(method, *args) for label, method in methods.items()}
        return contact_sheet(calls, len([*self._texts.values()][-1])) if self else calls[""]()


def _read(name: str, text: str) -> session.Options:
    context, spelling = click.get_current_context(), f"--{name.strip('- ').replace('_', '-')}"
    option = next((each for each in context.command.params if spelling in each.opts), None)
    if option is None or option.name in FIXED:
        raise click.UsageError(f"--sweep cannot vary {spelling}. Try layer, strength or seed.")
    return {str(option.name): option.process_value(context, (text,) if option.multiple else text)}
