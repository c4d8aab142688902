"""Makes SIGTERM end a run as Ctrl-C does, and keeps both from cutting its saving short."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

STOPS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def terminating_gently() -> Iterator[list[int]]:
    """Lists the SIGTERMs that came. Only the first interrupts, since supervisors send several."""
    received: list[int] = []

    def interrupt(number: int) -> None:
        received.append(number)
        if len(received) == 1:
            raise KeyboardInterrupt

    with _handling([signal.SIGTERM], interrupt):
        yield received


@contextmanager
def deferred() -> Iterator[None]:
    """A first signal waits until the end. A second Ctrl-C does not."""
    received: list[int] = []

    def keep(number: int) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    with _handling(list(STOPS), keep):
        yield
    if received:
        signal.raise_signal(received[0])


@contextmanager
def _handling(numbers: list[signal.Signals], handle: Callable[[int], None]) -> Iterator[None]:
    with ExitStack() as stack:
        for number in numbers if threading.current_thread() is threading.main_thread() else ():
            before = signal.signal(number, lambda received, _frame: handle(received))
            stack.callback(signal.signal, number, before)
        yield
