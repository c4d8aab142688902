"""Finds the files of one kind in a folder."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from PIL import Image

from cnnviz.errors import Error, require
from cnnviz.io import reading  # noqa: F401 (registers HEIC)

# Pillow knows these suffixes, but in a folder of photos they are something else.
NOT_PICTURES = frozenset({".pdf", ".ps", ".eps", ".h5", ".hdf", ".mpg", ".mpeg", ".wmf", ".emf"})

# What the parts of a split are called, as a word of their names. The first is held out by choice.
TRAINING = "train|training"
HELD_OUT = ("val|valid|validation|dev|eval|evaluation", "test|testing|holdout")


def is_hidden(path: Path) -> bool:
    return path.name.startswith((".", "__MACOSX", "@eaDir"))


def picture_suffixes() -> set[str]:
    return Image.registered_extensions().keys() - NOT_PICTURES


def pictures_in(folder: str | os.PathLike[str]) -> list[Path]:
    return [file for _, file in files_at(Path(folder), picture_suffixes(), nested=False)]


def files_at(
    path: Path, suffixes: Collection[str], *, nested: bool = True
) -> Iterator[tuple[str, Path]]:
    """A file itself, or a folder's files whose names have these endings and are not hidden.

    They come in order of name, each with its path from the folder, and once, even if linked.
    """
    if not path.is_dir():
        yield path.name, path
        return
    root, endings, reached = path.resolve(), tuple(suffixes), set[Path]()

    def comes_anyway(target: Path) -> bool:
        if not target.is_relative_to(root):
            return root.is_relative_to(target)
        parts = target.relative_to(root).parts
        is_listed = target.is_dir() or target.name.lower().endswith(endings)
        is_near = nested or len(parts) == 1
        return is_listed and is_near and not any(is_hidden(Path(part)) for part in parts)

    def walk(folder: Path, prefix: str, is_linked: bool) -> Iterator[tuple[str, Path]]:
        for entry in entries_of(folder):
            is_folder, is_link = entry.is_dir(), entry.is_symlink()
            if not (nested if is_folder else entry.name.lower().endswith(endings)):
                continue
            if (is_link or is_linked) and entry.exists():
                if (target := entry.resolve()) in reached or comes_anyway(target):
                    continue
                reached.add(target)
            if is_folder:
                yield from walk(entry, f"{prefix}{entry.name}/", is_linked or is_link)
            else:
                yield prefix + entry.name, entry

    yield from walk(path, "", False)


def entries_of(folder: Path) -> Iterator[Path]:
    try:
        names = sorted(entry.name for entry in folder.iterdir())
    except OSError as error:
        raise Error(f"Cannot read {folder}: {error.strerror}.") from error
    return (entry for entry in map(folder.joinpath, names) if not is_hidden(entry))


def splits_of(
    data: Path, suffixes: Collection[str], *, files_too: bool = False
) -> tuple[Path, list[Path]]:
    """What to train on, and what might be held out, best first. `suffixes` are the data's."""
    if not data.is_dir():
        return data, []
    folders = _folders_in(data)
    files = [each for each in entries_of(data) if each.suffix.lower() in suffixes]
    parts = folders + files * files_too
    training = [each for each in parts if _is_called(each, TRAINING)]
    held_out = [each for words in HELD_OUT for each in parts if _is_called(each, words)]
    held_out = [each for each in dict.fromkeys(held_out) if each not in training]
    if not training:
        require(
            len(folders) < 2 or not all(each in held_out and _folders_in(each) for each in folders),
            f"{data} is split, but has no part to train on. Name one of its parts.",
        )
        # An archive that was unpacked into a folder.
        is_wrapper = len(folders) == 1 and not files and not folders[0].is_symlink()
        if is_wrapper and _folders_in(folders[0]):
            return splits_of(folders[0], suffixes, files_too=files_too)
        return data, []
    others = [each for each in folders if each not in training + held_out]
    classes = {each.name for each in _folders_in(_unwrapped(training[0]))}
    held_out += [each for each in others if classes & {part.name for part in _folders_in(each)}]
    if not classes and (not held_out or (others and training[0].is_dir())):
        return data, []  # Classes, among which are trains and test tubes.
    names = " and ".join(each.name for each in training)
    require(len(training) == 1, f"{data} has several parts to train on: {names}. Name one.")
    require(
        held_out or not others,
        f"{training[0]} may be a class or a part of a split. Name it as the data, or rename it.",
    )
    return _unwrapped(training[0]), list(map(_unwrapped, held_out))


def _folders_in(part: Path) -> list[Path]:
    return list(filter(Path.is_dir, entries_of(part))) if part.is_dir() else []


def _is_called(part: Path, words: str) -> bool:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", part.name).lower()
    return bool(re.search(rf"(?<![a-z])({words})(set|data)?(?![a-z])", spaced))


def _unwrapped(part: Path) -> Path:
    return part / part.name if _folders_in(part) == [part / part.name] else part
