"""Reads the idx files that MNIST and its relatives come in."""

import gzip
import math
import os
import re
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from cnnviz.errors import Error, first_line, require

PICTURES = ("idx3-ubyte", "idx3-ubyte.gz")
MOST_BYTES = 2 * 10**9


def holds_pictures(path: Path) -> bool:
    return path.name.lower().endswith(PICTURES)


def picked(source: Any) -> Any:
    """The picture that `FILE#7` names, counting from 0. Any other source stays as it is."""
    if not isinstance(source, str | os.PathLike):
        return source
    path, number = re.fullmatch(r"(.*?)(?:#(\d+))?", os.fspath(source), re.DOTALL).groups()  # type: ignore[union-attr]
    if not holds_pictures(Path(path)):
        return source
    pictures = read_idx(Path(path), rank=3)
    require(
        number and int(number) < len(pictures),
        f"{path} holds {len(pictures):,} pictures. Name one by its number from 0: {path}#7",
    )
    return pictures[int(number), ..., None]


def read_idx(path: Path, rank: int) -> np.ndarray[Any, Any]:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            magic, *shape = np.frombuffer(file.read(4 + 4 * rank), ">u4", 1 + rank).tolist()
            require(magic == 0x800 + rank, "its header is wrong")
            require(math.prod(shape) <= MOST_BYTES, "it is over the limit of 2 GB")
            return np.frombuffer(file.read(math.prod(shape)), np.uint8).reshape(shape)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise Error(f"{path} is not a whole idx file. {first_line(error)}") from error
