"""The one owner of the cores: how many threads may be used, on which device, and when to stop."""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Allowance:
    """What the code in a `using` block may use: threads, a device, and the events that tell it to stop."""

    jobs: int = 1
    device: str = "cpu"
    stops: tuple[threading.Event, ...] = ()


_DEFAULT = Allowance()
_allowance = ContextVar("allowance", default=_DEFAULT)


def available_cores() -> int:
    """The cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def allowance() -> Allowance:
    """What the enclosing `using` blocks grant."""
    return _allowance.get()


def granted_or_all() -> int:
    """Return the threads that a `using` block grants, or all the cores outside any."""
    return available_cores() if allowance() is _DEFAULT else allowance().jobs


@contextmanager
def using(jobs: int | None = None, device: str | None = None, stop: threading.Event | None = None) -> Iterator[None]:
    """Grant the trainers `jobs` threads and a device until `stop`, or an enclosing block's, is set. None inherits."""
    if jobs is not None and jobs < 1:
        raise ValueError(f"jobs must be at least 1, not {jobs}.")
    outer = allowance()
    stops = outer.stops if stop is None else (*outer.stops, stop)
    token = _allowance.set(Allowance(jobs or outer.jobs, device or outer.device, stops))
    try:
        yield
    finally:
        _allowance.reset(token)


def checkpoint() -> None:
    """Carry Ctrl-C into worker threads, which receive no signals. Call it between compiled calls."""
    if any(stop.is_set() for stop in allowance().stops):
        raise KeyboardInterrupt


def parallel_map(fn: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`[fn(item) for item in items]` on the granted threads. Calls nested inside `fn` are serial.

    As in that loop, the error raised is the earliest item's, however the threads happen to run.
    """
    work = list(items)
    n_threads = min(allowance().jobs, len(work))

    def run(item: Item) -> Result:
        checkpoint()
        return fn(item)

    if n_threads <= 1:
        return [run(item) for item in work]
    abandoned = threading.Event()
    with using(jobs=1, stop=abandoned), ThreadPoolExecutor(n_threads) as pool:
        try:
            futures = [pool.submit(copy_context().run, run, item) for item in work]
            return [future.result() for future in futures]
        finally:
            abandoned.set()  # After an error or Ctrl-C the pool must not wait for the rest of the work.


@lru_cache(maxsize=2)
def _blas_libraries(with_scipy: bool) -> list[Any]:
    """Return the loaded BLAS libraries.

    Searching takes milliseconds, so it is repeated only once scipy has brought its own BLAS.
    """
    import numpy  # noqa: F401
    from threadpoolctl import ThreadpoolController

    if with_scipy:
        import scipy.linalg  # noqa: F401
    return ThreadpoolController().select(user_api="blas").lib_controllers


class _BlasLimit:
    """Holds BLAS to one thread while anyone asks for that.

    BLAS thread counts belong to the process, so the first holder lowers them and the last restores them.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._original: dict[str, tuple[Any, int]] = {}

    def acquire(self) -> None:
        libraries = _blas_libraries("scipy.linalg" in sys.modules)
        with self._lock:
            for library in libraries:
                if library.filepath not in self._original:
                    self._original[library.filepath] = (library, library.num_threads)
                    library.set_num_threads(1)
            self._holders += 1

    def release(self) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                for library, threads in self._original.values():
                    library.set_num_threads(threads)
                self._original.clear()


_blas_limit = _BlasLimit()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold BLAS to one thread: more would compete with ours and change the order of sums.

    It covers scipy's own BLAS if `scipy.linalg` was imported before this block, or before one nested in it.
    """
    _blas_limit.acquire()
    try:
        yield
    finally:
        _blas_limit.release()
