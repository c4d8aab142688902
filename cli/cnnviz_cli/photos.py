"""Runs dream or style over the photos that a user names."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import click

import cnnviz as viz
from cnnviz.errors import shape_text
from cnnviz_cli import allocator, saving, session, signals
from cnnviz_cli.sweeps import Sweep
lazy from cnnviz.io import writing
lazy from cnnviz.io.folders import pictures_in
lazy from cnnviz.io.writing import is_vector
lazy from cnnviz.methods.photos import PhotoMethod
lazy from cnnviz.models.freeing import free_weights_after
lazy from cnnviz.results.base import Layout
lazy from cnnviz.results.folder import ResultFolder

# Tiles come in many sizes, and their larger blocks would leave holes that nothing else fits.
LARGEST_KEPT = 16 << 20


def run_on_photos(
    prepare: Callable[..., PhotoMethod],
    translate: Callable[[session.Options], session.Options],
    name: str,
    named: Sequence[str],
    chosen: session.Options,
    *,
    other_inputs: Sequence[str] = (),
    suffix: str = ".png",
) -> None:
    """Prepares the method once. Of several photos, one that fails does not stop the rest.

    `translate` turns the options as they were typed into the library's.
    """
    reporter, photos = session.Reporter(chosen.pop("quiet")), _expanded(named)
    several = len(photos) > 1 or any(Path(each).is_dir() for each in named)
    if several and (chosen["frames"] or chosen["plot"]):
        raise click.UsageError("--frames and --plot are for one photo at a time.")
    stem = name if several or not photos else f"{photos[0].stem}-{name}"
    sweep = Sweep(chosen)
    inputs = [*map(str, photos), *other_inputs, *sweep.inputs]
    outputs = saving.Outputs.taken_from(chosen, stem, *inputs, suffix="" if several else suffix)
    if suffix != ".png" and not outputs.main.is_folder:
        if several:
            raise click.UsageError("Several animations need a folder as -o.")
        writing.require_animation(outputs.main.likely)
    loading = session.model_options(chosen)
    cases = {
        label: session.given(translate(dict(each))) for label, each in sweep.cases(chosen).items()
    }
    model = session.load_model(loading)
    allocator.keep_freed_memory(up_to=LARGEST_KEPT)
    with session.own_stdout():
        methods = {label: prepare(model, **each) for label, each in cases.items()}
    free_weights_after(model, [layer for each in methods.values() for layer in each.layers_read])
    if sweep or not several:

        def make() -> viz.Result:
            given = photos if several else next(iter(photos), None)
            with reporter.progress(_scaling) as show:
                return reporter.name_dead(sweep.call(methods, given, progress=show))

        outputs.save(make)
        return
    (method,) = methods.values()
    problems: list[str] = []
    with _collecting(outputs) as add, reporter.progress(_scaling) as method.progress:
        for result in method.each(photos, problems):
            add(reporter.name_dead(result))
    session.fail_for(problems)


@contextmanager
def _collecting(outputs: saving.Outputs) -> Iterator[Callable[[viz.Result], None]]:
    """Takes results one by one, and however the run ends, saves those that came."""
    layout, kept = Layout(**outputs.layout), list[viz.Result]()

    def write_sheet(path: Any) -> None:
        whole = viz.Result.concatenated(kept)
        layout.write(whole.sheet(), path, whole.settings)

    with ExitStack() as stack:
        path = stack.enter_context(outputs.main.claimed()) if outputs.main.is_folder else None
        folder = ResultFolder(path, outputs.inputs, layout.dpi) if path else None

        def add(result: viz.Result) -> None:
            with signals.deferred():
                if folder:
                    folder.add_now(result.entries(), result.settings)
                kept.append(result if is_vector(outputs.main.likely) else result.shrunk())

        try:
            yield add
        finally:
            if kept and folder:
                saving.Destination(path, "", "").write(lambda _: folder.finish(write_sheet))
            elif kept:
                outputs.main.write(write_sheet)


def _expanded(named: Sequence[str]) -> list[Path]:
    photos = []
    for path in map(Path, named):
        found = pictures_in(path) if path.is_dir() else [path]
        if not found or (len(named) == 1 and not (path.exists() or "#" in path.name)):
            raise viz.Error(
                f"{path} holds no pictures." if path.exists() else f"There is no {path}."
            )
        photos += found
    return photos


def _scaling(settings: dict[str, Any]) -> str:
    if not settings["scaled_from"]:
        return ""
    before, after = shape_text(settings["scaled_from"]), shape_text(settings["shape"][:0:-1])
    return (
        f"{settings['photo']} is scaled from {before} to {after}. --size full keeps its own size."
    )
