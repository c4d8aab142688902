"""Notes what reading did to an input, so that a result can say so."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

_CHANGES: ContextVar[list[str] | None] = ContextVar("changes", default=None)


@contextmanager
def noting_changes() -> Iterator[list[str]]:
    """Lists what reading did to the inputs meanwhile, such as "cropped to the middle 67%"."""
    token = _CHANGES.set(changes := list[str]())
    try:
        yield changes
    finally:
        _CHANGES.reset(token)


def note(change: str) -> None:
    if (changes := _CHANGES.get()) is not None and change not in changes:
        changes.append(change)


def recorded(changes: Sequence[str]) -> dict[str, list[str]]:
    """The changes as a result's settings hold them."""
    return {"prepared": list(changes)} if changes else {}
