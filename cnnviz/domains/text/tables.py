"""Splits a text file into rows of cells."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from cnnviz.errors import require

#: A row's first line, counting from 1, and its cells.
Row = tuple[int, list[str]]


def separator_of(lines: Sequence[str], candidates: str) -> str | None:
    """The one that splits the most lines alike, or the first of equals. None if most have none."""
    present = [mark for mark in candidates if any(mark in line for line in lines)]
    counts = {mark: _usual_width(_records(lines, mark)) for mark in present}
    splitting = [mark for mark in present if counts[mark][0] > 1]
    return max(splitting, key=lambda mark: counts[mark][1], default=None)


def rows_of(path: Path, lines: Sequence[str], separator: str) -> Iterator[Row]:
    """Quotes are RFC 4180's, but one that is never closed is text, and none swallows rows."""
    records = list(_records(lines, separator))
    width, _ = _usual_width(records)
    whole = (cells for cells, length in records if length == 1 and len(cells) >= width)
    known = {pair for cells in whole for pair in enumerate(cells) if pair[1]}

    def fits(cells: list[str]) -> bool:
        return len(cells) >= width and not any(cells[width:])

    def is_row(line: str) -> bool:
        """It would be whole on its own, and shares a value, such as its label, with another."""
        cells = _split(line, separator)
        return fits(cells) and not known.isdisjoint(enumerate(cells))

    number = 0
    while number < len(lines):
        cells, length = _record(map(lines.__getitem__, range(number, len(lines))), separator)
        swallowed = sum(map(is_row, lines[number : number + length])) if length > 1 else 0
        is_stray = swallowed > max(1, length / 2)
        # Tables with tabs are seldom quoted at all, but with commas either reading may be right.
        require(
            separator == "\t" or not (is_stray and fits(cells)),
            f"{path}, line {number + 1}: a quote opens here and closes on line {number + length}, "
            "over lines that look like rows. Remove those quotes, or the line breaks between them.",
        )
        if is_stray or not fits(cells):
            cells, length = _split(lines[number], separator), 1
        if any(cells):
            require(
                fits(cells),
                f"{path}, line {number + 1}: it has {len(cells)} cells where most lines have "
                f"{width}. Remove titles and notes, and put quotes round a sentence that holds "
                "the separator.",
            )
            yield number + 1, cells[:width]
        number += length


def unquoted(line: str) -> str:
    """A line that is one cell."""
    cells, _ = _record([line], "\0")
    return cells[0] if cells else line.strip()


def _usual_width(records: Iterable[tuple[list[str], int]]) -> tuple[int, int]:
    """The commonest number of cells, and how many rows have it."""
    widths = Counter(len(cells) for cells, _ in records if any(cells))
    return widths.most_common(1)[0] if widths else (0, 0)


def _records(lines: Sequence[str], separator: str) -> Iterator[tuple[list[str], int]]:
    number = 0
    while number < len(lines):
        cells, length = _record(map(lines.__getitem__, range(number, len(lines))), separator)
        yield cells or _split(lines[number], separator), length
        number += length


def _record(lines: Iterable[str], separator: str) -> tuple[list[str], int]:
    """The first row's cells and its number of lines. No cells if its quotes are not well formed."""
    ended = (re.sub(r'" +$', '"', line) + "\n" for line in lines)
    reader = csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=True)
    with suppress(csv.Error):
        return [cell.strip() for cell in next(reader)], reader.line_num
    return [], 1


def _split(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in line.split(separator)]
