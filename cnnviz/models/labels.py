"""Class names."""

import ast
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from cnnviz.errors import Error, first_line, nearest, require
from cnnviz.io.texts import read_text

#: A list, a dict from number to name or from name to number, or a file of either.
Labels = Iterable[Any] | Mapping[Any, Any] | str | os.PathLike[str]


def as_labels(given: Labels) -> list[str]:
    if isinstance(given, str | os.PathLike):
        given = _read(Path(given))
    if not isinstance(given, Mapping):
        return [_text(label) for label in given]
    pairs = list(given.items())
    # In an ImageFolder's `class_to_idx` the names may be digits too, but only the numbers are ints.
    if all(isinstance(name, str) and isinstance(number, int) for name, number in pairs):
        pairs = [(number, name) for name, number in pairs]
    names = {str(number): _text(name) for number, name in pairs}
    require(
        names.keys() == set(map(str, range(len(pairs)))),
        f"A dict of labels needs the classes' numbers, 0 to {len(pairs) - 1}, each once.",
    )
    return [names[str(number)] for number in range(len(names))]


def labels_of(config: Any) -> list[str] | None:
    """A transformers model's own, unless they are only placeholders."""
    names = getattr(config, "id2label", None)
    is_real = isinstance(names, dict) and any(name != f"LABEL_{n}" for n, name in names.items())
    return as_labels(names) if is_real and names else None


def names_in(label: str) -> list[str]:
    return [name.strip() for name in label.split(",") if name.strip()] or [label]


def find_class(name: str, labels: Sequence[str]) -> int:
    """By name. Digits that name no class are a number, unless that class is named by another."""
    wanted = _plain(name)
    matches = [
        index
        for index, label in enumerate(labels)
        if wanted in map(_plain, [label, *names_in(label)])
    ]
    if not matches and name.isdecimal():
        other = labels[int(name)] if int(name) < len(labels) else ""
        require(
            not other.isdecimal(),
            f"No class is named {name}. The classes are named {', '.join(labels[:10])}"
            + (" and so on." if len(labels) > 10 else "."),
        )
        return int(name)
    require(
        matches or list(labels) != list(map(str, range(len(labels)))),
        f"This model has no class names, so {name!r} means nothing to it. "
        "Give the class's number, or the names with --labels.",
    )
    if not matches:
        every_name = (each for label in labels for each in names_in(label))
        raise Error(f"No class is named {name!r}.{nearest(name, every_name)}")
    listed = " and ".join(f"{index} ({labels[index]})" for index in matches)
    require(len(matches) == 1, f"{name!r} names classes {listed}. Give the number.")
    return matches[0]


def _read(path: Path) -> Any:
    """JSON or Python's notation, or else a class on each line, perhaps after its number from 0."""
    text = read_text(path).strip()
    if path.suffix.lower() != ".json" and text[:1] + text[-1:] != "{}":
        lines = [line.strip() for line in text.split("\n") if line.strip()]
        numbered = [re.fullmatch(rf"{n}\s*[,;:\t]\s*(.+)", line) for n, line in enumerate(lines)]
        return [each[1] for each in numbered if each] if all(numbered) else lines
    try:
        is_json = path.suffix.lower() == ".json"
        found = json.loads(text) if is_json else ast.literal_eval(text)
    except (ValueError, SyntaxError) as error:
        raise Error(f"Cannot read {path}. {first_line(error)}") from error
    require(isinstance(found, list | dict), f"{path} must hold a list or a dict of names.")
    return found.get("id2label", found) if isinstance(found, dict) else found


def _text(label: Any) -> str:
    require(not isinstance(label, Mapping), f"A label is a name, and not a record such as {label}.")
    return ", ".join(map(str, label)) if isinstance(label, list | tuple) else str(label)


def _plain(name: str) -> str:
    plain = " ".join(name.casefold().replace("_", " ").split())
    return plain.lstrip("0") or "0" if plain.isdecimal() else plain
