"""Runs a command's method once, or once for each value of --sweep."""

from collections.abc import Callable
from typing import Any

import click

import cnnviz as viz
from cnnviz.errors import nearest
from cnnviz_cli import session
lazy from cnnviz.methods.sweeps import cases_of, contact_sheet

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
            if name in self._texts:
                raise click.UsageError(f"--sweep names {name} twice. Give its values in one list.")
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

    def varies(self, option: str) -> bool:
        return any(option in each for some in self._values.values() for each in some.values())

    def cases(self, chosen: session.Options) -> dict[str, session.Options]:
        """The options of each run, by its label."""

        def options(case: dict[str, str]) -> session.Options:
            changes = (self._values[name][text].items() for name, text in case.items())
            return chosen | {key: value for some in changes for key, value in some}

        return {label: options(case) for label, case in cases_of(self._texts).items()}

    def call(
        self, methods: dict[str, Any], *args: Any, progress: Callable[..., None]
    ) -> viz.Result:
        for method in methods.values():
            method.progress = progress
        if not self:
            return methods[""](*args)
        return contact_sheet(methods, len([*self._texts.values()][-1]), *args)


def _read(name: str, text: str) -> session.Options:
    context, spelling = click.get_current_context(), f"--{name.strip('- ').replace('_', '-')}"
    option = next((each for each in context.command.params if spelling in each.opts), None)
    if option is None or option.name in FIXED:
        free = (each for each in context.command.params if each.name not in FIXED)
        known = (word[2:] for each in free for word in each.opts if word.startswith("--"))
        hint = "" if option else nearest(name, known)
        raise click.UsageError(f"--sweep cannot vary {spelling}.{hint}")
    return {str(option.name): option.process_value(context, (text,) if option.multiple else text)}
