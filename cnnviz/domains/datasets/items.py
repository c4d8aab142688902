"""Real inputs, named first and read only when they are wanted."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Item:
    #: A path within the folder, or an index.
    name: str
    #: Gives what `Space.read` takes.
    source: Callable[[], Any]
    #: What reading it did to it, once it has been read.
    changes: list[str] = field(default_factory=list, compare=False)


def held(value: Any) -> Callable[[], Any]:
    return lambda: value


def failed(name: str, error: Exception) -> Item:
    """Stands for a file that could not be opened, so that it is named when its turn comes."""

    def source() -> None:
        raise error

    return Item(name, source)
