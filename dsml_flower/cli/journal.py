"""What a service prints. A full disk or a closed pipe under its output does not stop it."""

import io
import logging
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from importlib import import_module
from typing import TextIO

from dsml_flower.support.log import flower_lines, log, site_log
from dsml_flower.support.text import printable


class _Output(io.TextIOBase):
    """Standard output, and standard error for as long as that fails. Python gives None for a stream that is closed."""

    def __init__(self, usual: TextIO | None, spare: TextIO | None) -> None:
        self._usual = usual
        self._spare = spare
        self._failing = False

    def isatty(self) -> bool:
        return self._usual is not None and self._usual.isatty()

    def write(self, text: str) -> int:
        failure = _try_writing(self._usual, text)
        if failure and not self._failing:
            _try_writing(self._spare, f"Warning: standard output cannot be written ({failure}), so it goes here.\n")
        if failure:
            _try_writing(self._spare, text)
        self._failing = failure is not None
        return len(text)


def _try_writing(stream: TextIO | None, text: str) -> str | None:
    """Write and flush. Return the cause of a failure, or None."""
    if stream is None:
        return "it is closed"
    try:
        stream.write(text)
        stream.flush()
    except OSError as error:
        return error.strerror or type(error).__name__
    return None


class _Journal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        kind = "" if record.levelno < logging.WARNING else f"{record.levelname.capitalize()}: "
        text = "\n".join(map(printable, self.format(record).splitlines()))
        sys.stdout.write(f"{time.strftime('%F %T')} {kind}{text}\n")


@contextmanager
def journal() -> Iterator[None]:
    """Print a dated line for each event. Ctrl-C or SIGTERM, a service's usual end, leaves the block quietly."""
    handler = _Journal()
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        import_module("flwr")  # It sets up the console handler that is silenced here.
        stack.enter_context(flower_lines(logging.CRITICAL + 1))
        stack.enter_context(redirect_stdout(_Output(sys.stdout, sys.stderr)))
        usual_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
        stack.callback(signal.signal, signal.SIGTERM, usual_handler)
        for logger in (log, site_log):
            logger.addHandler(handler)
            stack.callback(logger.removeHandler, handler)
        yield
