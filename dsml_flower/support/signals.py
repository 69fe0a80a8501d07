"""Tidying up when the process is told to stop. Python lets only the main thread choose what a signal does."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_STOPS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")]


@contextmanager
def unwinding() -> Iterator[None]:
    """A signal that would end the process at once runs the block's `finally` clauses first."""
    with _intercepted(lambda handler: handler == signal.SIG_DFL, interrupt=True):
        yield


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Signals wait until this short block is over."""
    # A handler of None was not set from Python, which could not put it back.
    with _intercepted(lambda handler: handler is not None, interrupt=False):
        yield


@contextmanager
def _intercepted(should_replace: Callable[[Any], bool], *, interrupt: bool) -> Iterator[None]:
    """Catch the stop signals whose handlers `should_replace` accepts, and raise them again after the block.

    With `interrupt`, the first signal also ends the block, by SystemExit.
    """
    received: list[int] = []

    def record(number: int, frame: object) -> None:
        received.append(number)
        if interrupt and len(received) == 1:  # A second signal must not cut the tidying short.
            raise SystemExit(128 + number)  # This is the shell's status for death by a signal.

    try:
        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                for number in _STOPS:
                    handler = signal.getsignal(number)
                    if should_replace(handler):
                        stack.callback(signal.signal, number, handler)
                        signal.signal(number, record)
            yield
    finally:
        for signal_number in received:
            signal.raise_signal(signal_number)
