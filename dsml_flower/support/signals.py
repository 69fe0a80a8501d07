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
    with _intercepted(lambda handler: handler is not None, interrupt=False):  # None: Python could not put it back
        yield


@contextmanager
def _intercepted(chosen: Callable[[Any], bool], *, interrupt: bool) -> Iterator[None]:
    heard: list[int] = []

    def hear(number: int, frame: object) -> None:
        heard.append(number)
        if interrupt and len(heard) == 1:  # a second must not cut the tidying short
            raise SystemExit(128 + number)

    try:
        with ExitStack() as stack:
            for number in _STOPS if threading.current_thread() is threading.main_thread() else ():
                if chosen(handler := signal.getsignal(number)):
                    stack.callback(signal.signal, number, handler)
                    signal.signal(number, hear)
            yield
    finally:
        for again in heard:
            signal.raise_signal(again)
