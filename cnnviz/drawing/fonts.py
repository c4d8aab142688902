"""Finds a font for each letter among those installed, so that no script is drawn as boxes."""

import contextlib
import functools
import importlib.metadata
import itertools
import warnings
from typing import Any

import regex
from anyascii import anyascii
from PIL import ImageFont
lazy from matplotlib import font_manager
lazy from matplotlib.font_manager import findSystemFonts
lazy from matplotlib.ft2font import FT2Font

from cnnviz.errors import Notice

# Pillow's own font has no accents, Greek or Cyrillic. matplotlib is slow to import.
_MATPLOTLIB = importlib.metadata.distribution("matplotlib")
USUAL = str(_MATPLOTLIB.locate_file("matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf"))


@functools.cache
def font(size: int, file: str = USUAL) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, size)


def runs(text: str) -> list[tuple[str, str]]:
    """The text in stretches, each with the file of its font.

    What no font can draw is spelt out in Latin letters.
    """
    # A file's name may hold bytes that are no text at all.
    text = regex.sub(r"\p{Cc}", " ", text.encode(errors="replace").decode())
    if text.isascii():
        return [(text, USUAL)]
    found: list[tuple[str, str]] = []
    for word in regex.findall(r"[\p{L}\p{M}]+|\X", text):
        # A word in one font keeps its letters joined.
        parts = [word] if _font_for(word) else regex.findall(r"\X", word)
        for file, some in itertools.groupby(parts, _font_for):
            part = "".join(some)
            found.append((part, file) if file else (_spelt(part), USUAL))
    stretches = itertools.groupby(found, lambda each: each[1])
    return [("".join(part for part, _ in some), file) for file, some in stretches]


def for_matplotlib(text: str) -> tuple[str, dict[str, Any]]:
    """The text, and the properties with which matplotlib draws it as it is."""
    found, families = runs(text), ["DejaVu Sans"]
    for file in dict.fromkeys(file for _, file in found if file != USUAL):
        if all(entry.fname != file for entry in font_manager.fontManager.ttflist):
            font_manager.fontManager.addfont(file)
        families.append(_face(file).family_name)
    return "".join(run for run, _ in found), {"fontfamily": families, "parse_math": False}


def _spelt(text: str) -> str:
    message = "No font here has all the labels' letters, so figures spell some in Latin ones."
    warnings.warn(f"{message} Install Noto's fonts to see them.", Notice, stacklevel=1)
    return anyascii(text) or " ".join(f"U+{ord(letter):04X}" for letter in text)


@functools.lru_cache(maxsize=4096)
def _font_for(text: str) -> str | None:
    letters = regex.sub(r"\p{Default_Ignorable_Code_Point}", "", text)

    def covers(file: str) -> bool:
        return all(_face(file).get_char_index(ord(letter)) for letter in letters)

    return USUAL if covers(USUAL) else next(filter(covers, _installed()), None)


@functools.cache
def _installed() -> list[str]:
    """Upright sans-serif fonts first, and none that has only bitmaps or only boxes."""
    ranks = {}
    for file in findSystemFonts():
        with contextlib.suppress(OSError, RuntimeError):
            face = _face(file)
            name = face.family_name.replace(" ", "")
            if face.scalable and "LastResort" not in name and "Emoji" not in name:
                is_plain = face.style_name in ("Regular", "Book")
                ranks[file] = (not is_plain, "Sans" not in name, "Mono" in name, file)
    return sorted(ranks, key=ranks.__getitem__)


@functools.lru_cache(maxsize=64)
def _face(file: str) -> Any:
    return FT2Font(file)
