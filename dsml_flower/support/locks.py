"""Locks on files, which the system frees when their process dies."""

import fcntl
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

_RETRY_SECONDS = 0.02


def take(path: Path, tries: int = 5) -> BinaryIO | None:
    """Lock `path` until the returned file is closed. Return None if another holds the lock.

    It tries several times, because `is_held` holds a lock for an instant.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    file = path.open("ab")
    for _ in range(tries):
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return file
        time.sleep(_RETRY_SECONDS)
    file.close()
    return None


def is_held(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
