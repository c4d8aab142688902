"""Reads labelled sentences."""

import re
import unicodedata
from collections import Counter, defaultdict
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from cnnviz.domains.datasets.examples import (
    Examples,
    Split,
    first_labelled,
    held_out_of,
    require_trained_on,
)
from cnnviz.domains.text.sentences import SUFFIXES, Column, NoSuchColumn, read_sentences
from cnnviz.domains.text.space import PAD, UNKNOWN, Tokens, words_in
from cnnviz.errors import require
from cnnviz.io.folders import files_at, splits_of

LENGTH, DIMENSIONS = 40, 64
MOST_WORDS, MOST_CLASSES = 30_000, 1000
FORGOTTEN_SHARE = 0.1
NOT_DATA = re.compile(r"read_?me|licen[cs]e|copying|citation|sample_submission", re.IGNORECASE)


class _Row(NamedTuple):
    words: tuple[str, ...]
    label: str
    place: str
    heading: str | None


def read_labelled_text(
    data: Path, text_column: Column = None, label_column: Column = None
) -> Examples:
    """Unless it came split, a random fifth is held out. The vocabulary is the training set's."""
    path, parts = splits_of(data, SUFFIXES, files_too=True)
    rows = _rows(path, text_column, label_column, must_have_labels=True)

    def if_labelled(part: Path) -> list[_Row]:
        """Under the same heading, since a test set without labels may have other columns."""
        try:
            return _rows(part, text_column, (rows and rows[0].heading) or label_column)
        except NoSuchColumn:
            return []

    part, held_rows = first_labelled(parts, if_labelled)
    names = _class_names(rows)
    require_trained_on((_plain(row.label) for row in held_rows), names, part)
    labels = sorted(names.values())
    # A repeat could fall on both sides of the split.
    training, held_out = (
        list(dict.fromkeys((row.words, labels.index(names[_plain(row.label)])) for row in some))
        for some in (rows, held_rows)
    )
    require(
        2 <= len(labels) <= min(MOST_CLASSES, len(training) / 2),
        f"{path} has {len(labels)} labels for {len(training)} sentences. It needs two at least, "
        "each with several sentences.",
    )
    pairs = training + held_out
    is_held = torch.arange(len(pairs)) >= len(training) if part else held_out_of(len(pairs))
    kept = (words for (words, _), held in zip(pairs, is_held.tolist(), strict=True) if not held)
    counts = Counter(word for words in kept for word in words)
    vocabulary = [PAD, UNKNOWN, *(word for word, _ in counts.most_common(MOST_WORDS))]
    space = Tokens(vocabulary, torch.zeros(len(vocabulary), DIMENSIONS), LENGTH)
    indices = torch.stack([space.indices(" ".join(words)) for words, _ in pairs])
    everything = Split(indices, torch.tensor([target for _, target in pairs]))
    described = {"kind": "tokens", "vocabulary": vocabulary, "tokenizer": 2}
    if isinstance(text_column, str) and not text_column.isdecimal():
        described["column"] = text_column
    return Examples(
        everything[~is_held],
        everything[is_held],
        labels,
        space,
        _forgetful,
        described=described,
        held_out_from=part,
    )


def _rows(path: Path, text: Column, label: Column, *, must_have_labels: bool = False) -> list[_Row]:
    rows = []
    for _, file in files_at(path, SUFFIXES):
        if file != path and NOT_DATA.match(file.name):
            continue
        found = read_sentences(file, text, label, labelled=must_have_labels)
        for each in found if must_have_labels or any(each.label for each in found) else ():
            place = f"{file}, line {each.line}"
            require(each.label, f"{place} has no label. A tab or a comma sets it apart.")
            rows.append(_Row(tuple(words_in(each.text)), each.label or "", place, each.heading))
    return rows


def _class_names(rows: list[_Row]) -> dict[str, str]:
    """Each class under its commonest spelling."""
    classes = defaultdict(list)
    for row in rows:
        classes[_plain(row.label)].append(row)
    for first, *others in classes.values():
        require(
            others,
            f"{first.place} is the only one labelled {first.label!r}. "
            "If it is a title, a total or a slip, remove it.",
        )
    return {
        plain: Counter(row.label for row in some).most_common(1)[0][0]
        for plain, some in classes.items()
    }


def _plain(label: str) -> str:
    """`Pos` is `pos`, and `1.0` is `1`."""
    label = unicodedata.normalize("NFKC", label)
    is_number = re.fullmatch(r"[-+]?\d+([.,]\d*)?([eE][-+]?\d\d?)?", label)
    number = Decimal(label.replace(",", ".")) if is_number else None
    return str(int(number)) if number is not None and number == int(number) else label.casefold()


def _forgetful(indices: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Some words become unknown, as some will be in any new sentence."""
    is_lost = (torch.rand(indices.shape) < FORGOTTEN_SHARE).to(indices.device) & (indices > 0)
    return indices.masked_fill(is_lost, 1), targets
