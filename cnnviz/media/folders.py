"""Finds the pictures in a folder."""

import os
from pathlib import Path

from PIL import Image

from cnnviz.media import reading  # noqa: F401 (registers HEIC)

# Pillow knows these suffixes, but in a folder of photos they are something else.
NOT_PICTURES = frozenset({".pdf", ".ps", ".eps", ".h5", ".hdf", ".mpg", ".mpeg", ".wmf", ".emf"})


def is_hidden(path: Path) -> bool:
    return path.name.startswith((".", "__MACOSX", "@eaDir"))


def pictures_in(folder: str | os.PathLike[str], *, nested: bool = False) -> list[Path]:
    """The files with a picture's suffix, in order of name, without hidden ones."""
    suffixes = Image.registered_extensions().keys() - NOT_PICTURES
    found: list[Path] = []
    for path in sorted(Path(folder).iterdir()):
        if is_hidden(path):
            continue
        if path.is_dir():
            found += pictures_in(path, nested=True) if nested else []
        elif path.suffix.lower() in suffixes:
            found.append(path)
    return found
