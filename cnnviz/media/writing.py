"""Writes files whole or not at all, and finds out beforehand whether it can."""

import io
import itertools
import json
import os
import secrets
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from PIL import Image, PngImagePlugin

from cnnviz.errors import Error, require
from cnnviz.media.reading import MARK, opaque

PathLike = str | os.PathLike[str]

ANIMATION_SUFFIXES = (".gif", ".webp")
PARTIAL = ".cnnviz-{}.part"
DATA_SUFFIXES = (".npy", ".sgf", ".wav", ".txt")
FOLDER_FILES = ("grid.png", "results.json")
FORMATS_WITH_ALPHA = ("PNG", "WEBP", "TIFF", "AVIF", "HEIF", "GIF")


@contextmanager
def replacing(path: PathLike) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is complete."""
    target = Path(path).resolve()
    partial = target.with_name(PARTIAL.format(secrets.token_hex(6)))
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("x+b") as file:
                yield file
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise Error(f"Cannot write {path}: {error.strerror or error}.") from error


def write_picture(
    picture: Image.Image,
    path: PathLike,
    settings: Mapping[str, Any] | None = None,
    quality: int = 95,
) -> None:
    """Writes in the format that the suffix names. A PNG carries the settings as text."""
    kind = picture_format(path)
    options: dict[str, Any] = {} if kind == "TIFF" else {"quality": quality}
    if settings and kind == "PNG":
        options["pnginfo"] = PngImagePlugin.PngInfo()
        options["pnginfo"].add_text(MARK, json.dumps(settings))
    if picture.mode == "RGBA" and kind not in FORMATS_WITH_ALPHA:
        picture = opaque(picture)
    with replacing(path) as file:
        picture.save(file, kind, compress_level=3, **options)


def write_animation(frames: Sequence[Image.Image], path: PathLike, *, hold: int = 60) -> None:
    """Loops the frames, resting for `hold` milliseconds on the last."""
    check_animation(path)
    durations = [60] * (len(frames) - 1) + [hold]
    with replacing(path) as file:
        frames[0].save(
            file, picture_format(path), save_all=True, append_images=frames[1:],
            duration=durations, loop=0, quality=85,
        )  # fmt: skip


def write_json(data: object, path: PathLike) -> None:
    with replacing(path) as file:
        file.write(
            json.dumps(data, indent=2, ensure_ascii=False, allow_nan=False).encode(errors="replace")
            + b"\n"
        )


def picture_format(path: PathLike) -> str:
    suffix = Path(path).suffix.lower()
    try:
        kind = Image.registered_extensions()[suffix]
        Image.new("RGB", (8, 8)).save(io.BytesIO(), kind)
    except (KeyError, OSError, ValueError) as error:
        raise Error(
            f"Cannot write {path}: {suffix!r} is not a picture suffix. Use .png, .jpg or .webp."
        ) from error
    return kind


def is_folder(path: PathLike) -> bool:
    return Path(path).is_dir() or not Path(path).suffix or str(path).endswith(("/", os.sep))


def can_move(path: PathLike) -> bool:
    return Path(path).suffix.lower() in ANIMATION_SUFFIXES


def check_output(path: PathLike, inputs: Sequence[PathLike] = ()) -> None:
    """Refuses now a picture or folder that could not be written after the work."""
    if is_folder(path):
        for name in FOLDER_FILES:
            check_writable(Path(path, name), inputs)
    else:
        check_picture(path, inputs)


def check_picture(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    picture_format(path)
    check_writable(path, inputs)


def check_animation(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    require(
        can_move(path),
        f"Cannot write an animation to {path}. Use {' or '.join(ANIMATION_SUFFIXES)}.",
    )
    check_writable(path, inputs)


def check_writable(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    target = Path(path).resolve()
    try:
        if target.exists():
            require(
                target.is_file() and os.access(target, os.W_OK),
                f"Cannot write {path}: it is not a writable file. Choose another output.",
            )
            require(
                not any(_holds(source, target) for source in inputs),
                f"{path} is one of the inputs. Choose another output.",
            )
        nearest_existing = next(parent for parent in target.parents if parent.exists())
        tempfile.TemporaryFile(dir=nearest_existing).close()
    except OSError as error:
        raise Error(f"Cannot write {path}: {error.strerror}. Choose another output.") from error


def _holds(source: PathLike, file: Path) -> bool:
    """Whether an input is this file, or a folder above it. A sentence is neither."""
    return os.path.exists(source) and any(each.samefile(source) for each in (file, *file.parents))  # noqa: PTH110


def check_distinct(paths: Iterable[PathLike]) -> None:
    for one, other in itertools.combinations(paths, 2):
        require(Path(one).resolve() != Path(other).resolve(), f"Two outputs are both {one}.")


def unused_path(stem: str, suffix: str) -> Path:
    """`stem.png`, or `stem-2.png` and so on: a default name never overwrites, nor does its data."""
    numbered = (f"{stem}-{number}{suffix}" for number in itertools.count(2))
    names = map(Path, itertools.chain([stem + suffix], numbered))
    return next(
        path
        for path in names
        if not any(os.path.lexists(path.with_suffix(each)) for each in (suffix, *DATA_SUFFIXES))
    )
