"""What the sites of this process keep between the trips of a run. Losing it costs time, and changes no reply."""

import sys
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

Value = TypeVar("Value")
Remember = Callable[[Hashable, Callable[[], Any]], Any]
MAX_BYTES = 1 << 30
IDLE_SECONDS = 3600.0
_SWEEP_SECONDS = 60


@dataclass
class _Workspace:
    values: dict[Hashable, Any] = field(default_factory=dict)
    size: int = 0  # in bytes
    used: float = 0.0  # when it last was, by `time.monotonic`


_workspaces: dict[tuple[int, str], _Workspace] = {}  # by run and site
_lock = threading.RLock()
_sweeping = threading.Event()  # set once the thread that drops idle workspaces has been started


def remember(run: int, site: str, key: Hashable, compute: Callable[[], Value]) -> Value:
    """Return `compute()`, and keep it under `key` while the run's workspace is open and there is room.

    What no longer fits is computed each time. Trips repeat in a cycle, so evicting the oldest would keep nothing.
    """
    with _lock:
        space = _workspaces.get((run, site))
        if space is not None and key in space.values:
            return space.values[key]
    value = compute()
    size = sum(map(_frozen_bytes, _leaves(value, set())))
    with _lock:
        if space is not None and held_bytes() + size <= MAX_BYTES:
            space.values[key] = value
            space.size += size
    return value


def keep_open(run: int, site: str) -> None:
    """Keep the run's workspace until `release`, or for `IDLE_SECONDS`: a coordinator that dies says nothing."""
    with _lock:
        _workspaces.setdefault((run, site), _Workspace()).used = time.monotonic()
        if not _sweeping.is_set():
            _sweeping.set()
            threading.Thread(target=_sweep, daemon=True).start()


def release(run: int, site: str) -> None:
    """Drop all that the site has kept for this run."""
    with _lock:
        _workspaces.pop((run, site), None)


def release_idle() -> None:
    """Drop each workspace that no message has used for `IDLE_SECONDS`."""
    with _lock:
        idle = [key for key, space in _workspaces.items() if time.monotonic() - space.used >= IDLE_SECONDS]
        for key in idle:
            del _workspaces[key]


def _sweep() -> None:
    while True:
        time.sleep(_SWEEP_SECONDS)
        release_idle()


def held_bytes() -> int:
    """Return the size of all the workspaces of this process."""
    with _lock:
        return sum(space.size for space in _workspaces.values())


def _leaves(value: Any, seen: set[int]) -> Iterator[Any]:
    """Yield the value and all that its items and attributes hold. A compiled object's own memory cannot be seen."""
    if id(value) in seen or callable(value):
        return
    seen.add(id(value))
    yield value
    if isinstance(value, dict):
        parts = list(value.values())
    elif isinstance(value, list | tuple | set):
        parts = list(value)
    else:
        parts = list(getattr(value, "__dict__", {}).values())
    for part in parts:
        yield from _leaves(part, seen)


def _frozen_bytes(leaf: Any) -> int:
    """Return the object's size, and make it read-only if it is an array."""
    if not isinstance(leaf, np.ndarray):
        return sys.getsizeof(leaf)
    leaf.flags.writeable = False  # or a handler could change what a later trip sees
    return leaf.nbytes
