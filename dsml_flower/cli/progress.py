"""What a command shows on standard error while it works."""

import logging
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module

from rich.console import Console, RenderableType
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from dsml_flower.report.terminal import remark
from dsml_flower.support.log import flower_lines, is_reported, log
from dsml_flower.support.text import printable

_QUIET_SECONDS = 3
_MAX_LIVE_WARNINGS = 4  # what scrolls off the screen cannot be erased


class _Spinner(Progress):
    """A spinner below the warnings so far, so that a long run can be stopped early. All is erased at the end."""

    def __init__(self, console: Console, warnings: list[str]) -> None:
        self.warnings = warnings
        columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn())
        super().__init__(*columns, console=console, transient=True)

    def get_renderables(self) -> Iterable[RenderableType]:
        for warning in self.warnings[-_MAX_LIVE_WARNINGS:]:
            yield remark("Warning", warning)
        yield from super().get_renderables()


class _Steps(logging.Handler):
    """A spinner on a terminal. Elsewhere, a line for each step that is still running after a few seconds."""

    def __init__(self, warnings: bool, held: list[str]) -> None:
        super().__init__()
        self.console = Console(stderr=True, soft_wrap=True)
        self.shows_warnings = warnings
        self.step = ""
        self.spinner = _Spinner(Console(stderr=True), held)
        self.task = self.spinner.add_task("Starting")
        self.done = threading.Event()

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.WARNING:
            self.step = printable(record.getMessage())
            self.spinner.update(self.task, description=self.step)
        elif self.shows_warnings and not is_reported(record):
            self.spinner.console.print(remark("Warning", record.getMessage()), soft_wrap=True)

    def tell_slow_steps(self) -> None:
        began = time.monotonic()
        last_printed = ""
        while not self.done.wait(_QUIET_SECONDS):
            if self.step != last_printed:
                last_printed = self.step
                self.console.out(f"[{time.monotonic() - began:.0f} s] {last_printed}", highlight=False)


class _Holder(logging.Handler):
    """Collects the warnings that the report will have."""

    def __init__(self) -> None:
        super().__init__()
        self.warnings: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if is_reported(record) and record.getMessage() not in self.warnings:
            self.warnings.append(record.getMessage())


@contextmanager
def progress(verbose: bool, *, warnings: bool = True) -> Iterator[None]:
    """Show the work's steps, or Flower's log if `verbose`.

    A warning that the report has is left to its summary, and is printed here only if the work fails.
    """
    holder = _Holder()
    log.addHandler(holder)
    try:
        with _flowers_log() if verbose else _steps(warnings, holder.warnings):
            yield
    except BaseException:
        console = Console(stderr=True, soft_wrap=True)
        for warning in holder.warnings:
            console.print(remark("Warning", warning))
        raise
    finally:
        log.removeHandler(holder)


@contextmanager
def _flowers_log() -> Iterator[None]:
    def is_unreported(record: logging.LogRecord) -> bool:
        return not is_reported(record)

    import_module("flwr")  # it sets up the console handler
    with ExitStack() as stack:
        stack.enter_context(flower_lines(logging.NOTSET))
        for handler in logging.getLogger("flwr").handlers:
            handler.addFilter(is_unreported)
            stack.callback(handler.removeFilter, is_unreported)
        yield


@contextmanager
def _steps(warnings: bool, held: list[str]) -> Iterator[None]:
    steps = _Steps(warnings, held)
    with ExitStack() as stack:
        stack.enter_context(flower_lines(logging.CRITICAL + 1))
        log.addHandler(steps)
        stack.callback(log.removeHandler, steps)
        stack.callback(steps.done.set)
        if steps.console.is_terminal:
            stack.enter_context(steps.spinner)
        else:
            threading.Thread(target=steps.tell_slow_steps, daemon=True).start()
        yield
