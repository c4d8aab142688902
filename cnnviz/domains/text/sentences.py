"""Reads sentences and their labels. Headings and options say where they are, or a message asks."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cnnviz.domains.text import tables
from cnnviz.errors import Error, require
from cnnviz.io.texts import read_text

SUFFIXES = frozenset({".tsv", ".csv", ".txt", ".tab"})
#: Of each kind, the first is taken if it is there, and otherwise the only one of the rest.
HEADINGS = {
    "text": ("text", "sentence", "review", "comment", "tweet", "message", "content", "phrase"),
    "label": ("label", "labels", "class", "target", "category", "sentiment", "y"),
}

#: A column's heading, or its number from 1.
Column = str | int | None


@dataclass(frozen=True)
class Sentence:
    line: int
    text: str
    label: str | None = None
    #: Of the labels' column.
    heading: str | None = None


class NoSuchColumn(Error):
    """A column that was asked for is not in the table."""


def read_sentences(
    path: Path,
    text: Column = None,
    label: Column = None,
    *,
    labelled: bool = False,
    also: str | None = None,
) -> list[Sentence]:
    """A table, or a sentence on each line. Only if it must be `labelled` is a .txt cut at commas.

    A column headed `also` is the text, if there is one.
    """
    lines = read_text(path).split("\n")
    is_csv = path.suffix.lower() == ".csv"
    separator = tables.separator_of(lines, ";,\t" if is_csv else "\t")
    if labelled and not separator:
        separator = tables.separator_of(lines, ";,")
    filled = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    if filled and tables.unquoted(filled[0][1]).casefold() in HEADINGS["text"]:
        filled, separator = filled[1:], None
    if not separator:
        return [Sentence(number, tables.unquoted(line)) for number, line in filled]
    rows = list(tables.rows_of(path, lines, separator))
    # Whatever stands above a row of headings is a title.
    rows = rows[next((n for n, (_, cells) in enumerate(rows[:5]) if _are_headings(cells)), 0) :]
    if not rows:
        return []
    text = also if also and also.casefold() in map(str.casefold, rows[0][1]) else text
    texts, labels, is_headed = _columns(path, [cells for _, cells in rows], text, label, labelled)
    heading = rows[0][1][labels] if is_headed and labels is not None else None
    return [
        Sentence(line, cells[texts], None if labels is None else cells[labels] or None, heading)
        for line, cells in rows
        if cells[texts] and not (is_headed and cells == rows[0][1])
    ]


def _columns(
    path: Path, rows: Sequence[list[str]], text: Column, label: Column, labelled: bool
) -> tuple[int, int | None, bool]:
    """The places of the text and the labels, and whether the first row is of headings."""
    head = [cell.casefold() for cell in rows[0]]
    texts, labels = _place(path, head, "text", text), _place(path, head, "label", label)
    named = [*HEADINGS["text"], *HEADINGS["label"], str(text).casefold(), str(label).casefold()]
    is_headed = any(
        place is not None and head[place] in named and not head[place].isdecimal()
        for place in (texts, labels)
    )
    columns = {place: cells for place, cells in enumerate(zip(*rows, strict=True)) if any(cells)}
    distinct = {place: len(set(map(str.casefold, cells))) for place, cells in columns.items()}
    rest = [place for place in columns if place not in (texts, labels)]
    if texts is None:
        # Of two, labels are the one that varies less. Otherwise only one may be of phrases.
        is_pair = len(columns) == len({distinct[place] for place in rest}) == 2
        phrases = [max(rest, key=distinct.__getitem__)] if is_pair else rest
        if len(phrases) > 1:
            phrases = [p for p in rest if 2 * sum(map(_is_phrase, columns[p])) > len(rows)]
        has_letters = phrases and any(map(str.isalpha, "".join(columns[phrases[0]][is_headed:])))
        require(
            len(phrases) == 1 and has_letters,
            f"{path}: which column is the text? {_remedy('text')}",
        )
        rest.remove(texts := phrases[0])
    if labels is None and rest:
        recurring = [place for place in rest if 1 < distinct[place] - is_headed <= len(rows) / 2]
        candidates = recurring if len(rest) > 1 and recurring else rest
        numbers = " and ".join(str(place + 1) for place in candidates)
        require(
            len(candidates) == 1 or (is_headed and not labelled),
            f"{path}: columns {numbers} could each be the labels. {_remedy('label')}",
        )
        labels = candidates[0] if len(candidates) == 1 else None
    if labels is not None and not is_headed:
        # A class of one, in the first row, can only be a heading.
        column = [cells[labels].casefold() for cells in rows]
        is_headed = column.count(column[0]) == 1 and len(set(column)) <= len(rows) / 2
    return texts, labels, is_headed


def _place(path: Path, head: Sequence[str], role: str, given: Column) -> int | None:
    if given is not None:
        name = str(given).casefold()
        number = int(name) - 1 if name.isdecimal() else head.index(name) if name in head else -1
        if not 0 <= number < len(head):
            listed = ", ".join(head)[:200]
            raise NoSuchColumn(f"{path} has no column {given}. Its first row is: {listed}")
        return number
    first, *others = HEADINGS[role]
    for names in ([first], others):
        if len(places := [place for place, cell in enumerate(head) if cell in names]) == 1:
            return places[0]
    return None


def _are_headings(cells: Sequence[str]) -> bool:
    return all(any(cell.casefold() in names for cell in cells) for names in HEADINGS.values())


def _is_phrase(cell: str) -> bool:
    return " " in cell and any(map(str.isalpha, cell))


def _remedy(role: str) -> str:
    return f"Head the right one {role!r}, or name it with --{role}-column when training."
