"""Our loggers are children of Flower's, so that their lines reach `flwr log` and a SuperNode's journal."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from importlib import import_module

from dsml_flower.support.notices import Notice
from dsml_flower.support.setting_names import spelled

log = logging.getLogger("flwr.dsml")
site_log = logging.getLogger("flwr.dsml_site")  # may quote cells: it stays on the site's machine


_is_silent = ContextVar("is_silent", default=False)
_hides_steps = ContextVar("hides_steps", default=False)


@contextmanager
def silenced() -> Iterator[None]:
    """Drop the log lines of this thread and of those that it starts. A site that is serving goes on logging."""
    token = _is_silent.set(True)
    try:
        yield
    finally:
        _is_silent.reset(token)


@contextmanager
def without_steps() -> Iterator[None]:
    """Drop this thread's lines on its progress, since it is one of several whose progress is told together."""
    token = _hides_steps.set(True)
    try:
        yield
    finally:
        _hides_steps.reset(token)


def _spell(record: logging.LogRecord) -> bool:
    """Write each ⟦setting⟧ in a record as its reader would type it. Return whether the record is to be logged."""
    message = spelled(record.getMessage())
    record.msg = "%s"
    record.args = (message,)
    is_a_step = record.name == log.name and record.levelno < logging.WARNING
    return not _is_silent.get() and not (is_a_step and _hides_steps.get())


log.addFilter(_spell)
site_log.addFilter(_spell)


def log_reported(warning: Notice | str) -> None:
    """Log a warning that the study's report has too. A command, which shows that report, then prints it only once."""
    notice = warning if isinstance(warning, Notice) else None
    log.warning("%s", str(warning), extra={"reported": True, "notice": notice})


def notice_of(record: logging.LogRecord) -> Notice | None:
    """Return the notice that a record was logged for, if any."""
    return getattr(record, "notice", None)


def is_reported(record: logging.LogRecord) -> bool:
    return getattr(record, "reported", False)


@contextmanager
def flower_lines(min_level: int) -> Iterator[None]:
    """Let Flower's console show only lines of this level and above, in colour only on a terminal."""
    import_module("flwr")  # It sets up the console's handler, which must exist to be changed.
    with ExitStack() as stack:
        for handler in logging.getLogger("flwr").handlers:
            stack.callback(handler.setLevel, handler.level)
            handler.setLevel(max(handler.level, min_level))
            if getattr(handler, "colored", False) and not _shows_colour(handler):
                stack.callback(setattr, handler, "colored", True)
                handler.colored = False  # type: ignore[attr-defined]
        yield


def _shows_colour(handler: logging.Handler) -> bool:
    stream = getattr(handler, "stream", None)
    if stream is None or getattr(stream, "closed", False) or os.environ.get("NO_COLOR"):
        return False
    return hasattr(stream, "isatty") and stream.isatty()
