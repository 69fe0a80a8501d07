"""Our loggers are children of Flower's, so that their lines reach `flwr log` and a SuperNode's journal."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from dsml_flower.wording.settings import spelled

log = logging.getLogger("flwr.dsml")
site_log = logging.getLogger("flwr.dsml_site")  # may quote cells: it stays on the site's machine


def _spell(record: logging.LogRecord) -> bool:
    record.msg, record.args = "%s", (spelled(record.getMessage()),)
    return True


log.addFilter(_spell)
site_log.addFilter(_spell)


def log_reported(warning: str) -> None:
    """Log a warning that the study's report has too. A command, which shows that report, then prints it only once."""
    log.warning("%s", warning, extra={"reported": True})


def is_reported(record: logging.LogRecord) -> bool:
    return getattr(record, "reported", False)


@contextmanager
def flower_lines(least: int) -> Iterator[None]:
    """Let Flower's console show only lines of this level and above."""
    levels = {handler: handler.level for handler in logging.getLogger("flwr").handlers}
    for handler, level in levels.items():
        handler.setLevel(max(level, least))
    try:
        yield
    finally:
        for handler, level in levels.items():
            handler.setLevel(level)
