"""What a long call says along the way, and what it keeps when it is interrupted."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from cnnviz.errors import Interrupted


@dataclass(frozen=True)
class Progress:
    """What a `progress=` function is called with.

    Attributes:
        done: The steps taken or the inputs read so far, counting each sample's.
        total: How many there will be. It grows if a unit needs a second try.
        settings: Those of the call, as its result will have them.

    Example:
        >>> net = viz.load("digits")
        >>> done = []
        >>> _ = viz.maximize(net, viz.Class(3), steps=20, progress=lambda p: done.append(p.done))
        >>> done[-1]
        20
    """

    done: int
    total: int
    settings: dict[str, Any]


ProgressCallback = Callable[[Progress], None]


@contextmanager
def keeping_work(so_far: Callable[[Any], Any]) -> Iterator[None]:
    """Turns Ctrl-C into `Interrupted`, with the result that `so_far` gives, unless that is None.

    `so_far` gets the result of an inner call that was interrupted, or None.
    """
    try:
        yield
    except KeyboardInterrupt as interruption:
        result = so_far(getattr(interruption, "result", None))
        if result is None:
            raise
        result.mark_interrupted()
        raise Interrupted(result) from None
