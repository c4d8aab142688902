"""Runs dream or style over the photos that a user names."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import cnnviz as viz
from cnnviz.errors import shape_text
from cnnviz_cli import saving, session, signals

if TYPE_CHECKING:
    from cnnviz.methods.photos import PhotoMethod


def run_on_photos(
    prepare: Callable[..., "PhotoMethod"],
    name: str,
    named: Sequence[str],
    chosen: session.Options,
    *,
    other_inputs: Sequence[str] = (),
    suffix: str = ".png",
) -> None:
    """Prepares the method once. Of several photos, one that fails does not stop the rest."""
    from cnnviz.io import writing

    reporter, photos = session.Reporter(chosen.pop("quiet")), _expanded(named)
    several = len(photos) > 1 or any(Path(each).is_dir() for each in named)
    if several and (chosen["frames"] or chosen["plot"]):
        raise click.UsageError("--frames and --plot are for one photo at a time.")
    stem = name if several or not photos else f"{photos[0].stem}-{name}"
    inputs = [*map(str, photos), *other_inputs]
    outputs = saving.Outputs.taken_from(chosen, stem, *inputs, suffix="" if several else suffix)
    if suffix != ".png" and not outputs.main.is_folder:
        if several:
            raise click.UsageError("Several animations need a folder as -o.")
        writing.require_animation(outputs.main.likely)
    method = prepare(session.load_model(chosen), **session.given(chosen))

    def make(photo: Path | None) -> viz.Result:
        with reporter.progress(lambda settings: _scaling(photo, settings)) as method.progress:
            return reporter.name_dead(method(photo))

    if not several:
        outputs.save(lambda: make(photos[0] if photos else None))
        return
    problems: list[str] = []
    save = _into_folder if outputs.main.is_folder else _onto_one_sheet
    save(_each_result(make, photos, problems), outputs)
    session.fail_for(problems)


def _each_result(
    make: Callable[[Path], "viz.Result"], photos: Sequence[Path], problems: list[str]
) -> Iterator["viz.Result"]:
    """An interrupted result comes too, before the interruption does."""
    for photo in photos:
        try:
            yield make(photo)
        except viz.Interrupted as interruption:
            yield interruption.result
            raise
        except viz.Error as error:
            problems.append(f"Skipped {photo}. {error}")


def _into_folder(results: Iterator["viz.Result"], outputs: saving.Outputs) -> None:
    from cnnviz.results.folder import ResultFolder

    with outputs.main.claimed() as path:
        folder = ResultFolder(path, outputs.inputs)
        try:
            for result in results:
                with signals.deferred():
                    folder.add_now(result)
        finally:
            if folder:
                saving.Destination(path, "", "").write(lambda _: folder.finish())


def _onto_one_sheet(results: Iterator["viz.Result"], outputs: saving.Outputs) -> None:
    from cnnviz.io.writing import write_picture

    sheet: list[viz.Result] = []
    try:
        for result in results:
            sheet.append(result.shrunk())
    finally:
        if sheet:
            joined = viz.Result.joined(sheet)
            outputs.main.write(lambda path: write_picture(joined.grid(), path, joined.settings))


def _expanded(named: Sequence[str]) -> list[Path]:
    from cnnviz.io.folders import pictures_in

    photos = []
    for path in map(Path, named):
        found = pictures_in(path) if path.is_dir() else [path]
        if not found or (len(named) == 1 and not (path.exists() or "#" in path.name)):
            raise viz.Error(
                f"{path} holds no pictures." if path.exists() else f"There is no {path}."
            )
        photos += found
    return photos


def _scaling(photo: Path | None, settings: dict[str, Any]) -> str:
    if not settings["scaled_from"] or photo is None:
        return ""
    before, after = shape_text(settings["scaled_from"]), shape_text(settings["shape"][:0:-1])
    return f"{photo.name} is scaled from {before} to {after}. --size full keeps its own size."
