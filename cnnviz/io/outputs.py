"""Chooses the names of outputs, and refuses before the work one that would fail or do harm."""

import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from PIL import Image

from cnnviz.errors import Error, require
from cnnviz.io import writing
from cnnviz.io.reading import MARK
from cnnviz.io.writing import PathLike

DATA_SUFFIXES = (".npy", ".sgf", ".wav", ".txt")
# Windows takes these for devices, with any suffix.
DEVICE_NAME = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)


def check_picture(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    if not writing.is_vector(path):
        writing.picture_format(path)
    check_writable(path, inputs)


def check_animation(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    writing.require_animation(path)
    check_writable(path, inputs)


def check_companion(picture: PathLike, suffix: str, inputs: Iterable[PathLike] = ()) -> None:
    """Nobody named the file beside a picture, so it may replace only what that picture wrote."""
    companion, picture = Path(picture).with_suffix(suffix), Path(picture)
    check_writable(companion, inputs)
    with writing.naming_failure(companion):
        require(
            not companion.exists()
            or (picture.is_file() and writing.stamp_of(companion).encode() in picture.read_bytes()),
            f"{picture} comes with a {companion.name}, and would replace the one that is there. "
            "Choose another output, or move that file.",
        )


def settings_in(picture: PathLike) -> Any:
    """What cnnviz noted in a PNG, or None if there is no such file."""
    with suppress(OSError, KeyError, ValueError), Image.open(picture) as opened:
        return json.loads(opened.info[MARK])
    return None


def check_writable(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    target = Path(os.path.realpath(path))
    try:
        if os.path.lexists(target):
            require(
                target.is_file() and os.access(target, os.W_OK),
                f"Cannot write {path}: it is not a writable file. Choose another output.",
            )
            require(
                not among([target], inputs), f"{path} is one of the inputs. Choose another output."
            )
        with suppress(FileNotFoundError):
            target.lstat()  # It fails on a name that is too long.
        # Not by `tempfile`, which on Windows tries new names for hours if it has no permission.
        trial = writing.partial_in(next(parent for parent in target.parents if parent.exists()))
        trial.touch(exist_ok=False)
        trial.unlink()
    except OSError as error:
        raise Error(f"Cannot write {path}: {error.strerror}. Choose another output.") from error


def among(files: Iterable[Path], inputs: Iterable[PathLike]) -> set[Path]:
    """The files that are inputs, or lie in a folder that is one. A sentence is neither."""

    def identity(path: PathLike) -> tuple[int, int]:
        status = Path(path).stat()
        return status.st_dev, status.st_ino

    sources = set(map(identity, filter(os.path.exists, inputs)))
    return {
        file
        for file in files
        if sources and sources.intersection(map(identity, (file, *file.resolve().parents)))
    }


def check_distinct(paths: Iterable[PathLike]) -> None:
    for one, other in itertools.combinations(paths, 2):
        require(os.path.realpath(one) != os.path.realpath(other), f"Two outputs are both {one}.")


def numbered(stem: str) -> Iterator[str]:
    yield stem
    yield from (f"{stem}-{number}" for number in itertools.count(2))


def unused_path(stem: str, suffix: str) -> Path:
    """`stem.png`, or `stem-2.png` and so on, with no companion's name taken either."""
    endings = (suffix, *DATA_SUFFIXES) if suffix else (suffix,)
    free = (name for name in numbered(stem) if not any(os.path.lexists(name + e) for e in endings))
    return Path(next(free) + suffix)


@contextmanager
def claimed(stem: str, suffix: str) -> Iterator[Path]:
    """An unused name that no other run can take meanwhile. Without a suffix, a folder's."""
    path = None
    while path is None:
        wanted = unused_path(stem, suffix)
        with writing.naming_failure(wanted), suppress(FileExistsError):
            (wanted.touch if suffix else wanted.mkdir)(exist_ok=False)
            path = wanted
    try:
        yield path
    finally:
        with suppress(OSError):  # A folder that is not empty.
            if not suffix:
                path.rmdir()
            elif not path.stat().st_size:
                path.unlink()


def file_stem(text: str) -> str:
    """Any text as a name that stays in its folder and fits every file system's limit."""
    return re.sub(r"[^\w.]+", "-", text)[:60].strip("-.") or "result"


def portable(stem: str) -> str:
    return f"_{stem}" if DEVICE_NAME.match(stem) else stem
