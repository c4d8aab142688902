"""The one reader of text files."""

import os
from pathlib import Path

from cnnviz.errors import Error, require


def read_text(path: str | os.PathLike[str]) -> str:
    """UTF-8 with or without a mark, and every kind of line end as a newline."""
    remedy = f"Cannot read {path}: it is not UTF-8 text. Save it as UTF-8."
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise Error(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise Error(remedy) from error
    require(
        "\0" not in text, remedy
    )  # UTF-16 without its mark decodes, with a zero in each letter.
    return text
