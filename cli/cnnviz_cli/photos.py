"""Runs dream or style over the photos that a user names."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import cnnviz as viz
from cnnviz.errors import shape_text
from cnnviz_cli import session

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
    from cnnviz.ascent.folder import ResultFolder
    from cnnviz.media import writing

    reporter, photos = session.Reporter(chosen.pop("quiet")), _expanded(named)
    several = len(photos) > 1 or any(Path(each).is_dir() for each in named)
    if several and (chosen["frames"] or chosen["plot"]):
        raise click.UsageError("--frames and --plot are for one photo at a time.")
    stem = name if several or not photos else f"{photos[0].stem}-{name}"
    inputs = [*map(str, photos), *other_inputs]
    outputs = session.Outputs.taken_from(chosen, stem, *inputs, suffix="" if several else suffix)
    if suffix != ".png" and not writing.is_folder(outputs.main):
        if several:
            raise click.UsageError("Several animations need a folder as -o.")
        writing.check_animation(outputs.main)
    method = prepare(session.load_model(chosen), **session.given(chosen))

    def make(photo: Path | None) -> viz.Result:
        with reporter.progress(lambda settings: _scaling(photo, settings)) as method.progress:
            return reporter.name_dead(method(photo))

    if not several:
        outputs.save(lambda: make(photos[0] if photos else None))
        return
    folder = ResultFolder(outputs.main, outputs.inputs) if writing.is_folder(outputs.main) else None
    sheet: list[viz.Result] = []
    problems = []

    def keep(result: viz.Result) -> None:
        if folder is None:
            sheet.append(result.shrunk())
        else:
            folder.add(result)

    try:
        for photo in photos:
            try:
                result = make(photo)
            except viz.Error as error:
                problems.append(f"Skipped {photo}. {error}")
            else:
                keep(result)
    except viz.Interrupted as interruption:
        keep(interruption.result)
        raise
    finally:
        if folder:
            folder.finish()
        elif sheet:
            joined = viz.Result.joined(sheet)
            writing.write_picture(joined.grid(), outputs.main, joined.settings)
        if folder or sheet:
            click.echo(outputs.main)
    session.fail_for(problems)


def _expanded(named: Sequence[str]) -> list[Path]:
    from cnnviz.media.folders import pictures_in

    photos = []
    for path in map(Path, named):
        found = pictures_in(path) if path.is_dir() else [path]
        if not found or (len(named) == 1 and not path.exists()):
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
