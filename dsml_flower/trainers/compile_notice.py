"""Saying, once, why a first run is slow."""

import logging
import threading
import time

from numba.core import event

from dsml_flower.trainers.code_cache import is_kept

QUIET_SECONDS = 2.0  # of compiling, over the whole process
_KEPT = "Note: Compiling the numerical code for this machine. It can take a minute, and later runs reuse it."
_NOT_KEPT = (
    "Note: Compiling the numerical code for this machine. It can take a minute, and every run repeats it, since no "
    "cache folder can be written. Name one with NUMBA_CACHE_DIR."
)
# It is no child of Flower's logger, which a command silences. Unless a program says otherwise, it goes to stderr.
_log = logging.getLogger("dsml_flower.compiling")


class CompileNotice(event.Listener):
    """Logs a notice once this package has spent QUIET_SECONDS compiling.

    numba compiles under one lock, so the events of two threads never mix. Loading cached code makes none.
    """

    def __init__(self) -> None:
        self.depth = 0  # a function's compilation holds those of the functions that it calls
        self.seconds = 0.0
        self.has_announced = False

    def on_start(self, compiling: event.Event) -> None:
        dispatcher = compiling.data["dispatcher"]
        if self.depth == 0 and not str(dispatcher.py_func.__module__).startswith("dsml_flower."):
            return
        self.depth += 1
        if self.depth == 1:
            notice = _KEPT if is_kept(dispatcher) else _NOT_KEPT
            self.began = time.monotonic()
            self.timer = threading.Timer(max(QUIET_SECONDS - self.seconds, 0), self._announce, [notice])
            self.timer.daemon = True
            self.timer.start()

    def on_end(self, compiling: event.Event) -> None:
        if self.depth == 0:
            return
        self.depth -= 1
        if self.depth == 0:
            self.timer.cancel()
            self.seconds += time.monotonic() - self.began

    def _announce(self, notice: str) -> None:
        if not self.has_announced:
            self.has_announced = True
            _log.warning(notice)


def announce_long_compiling() -> None:
    event.register("numba:compile", CompileNotice())
