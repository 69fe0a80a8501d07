"""Where compiled code is kept. The cache only saves time, so no fault in it may stop a run.

It is in NUMBA_CACHE_DIR if that is set, else beside the source of a checkout, else in the user's cache folder.
numba has no public way to choose this for one package, or to get past a damaged file.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core.caching import CompileResultCacheImpl, FunctionCache

# pip removes only the files that it installed, and Python takes a folder that is left over for the package.
_INSTALLED = any(Path(__file__).parents[2].glob("dsml_flower-*.dist-info"))


class _Places(CompileResultCacheImpl):
    """numba's list of cache folders, without the one beside the source if the package is installed."""

    _locator_classes = tuple(  # type: ignore[assignment]
        place for place in CompileResultCacheImpl._locator_classes if not (_INSTALLED and "InTree" in place.__name__)
    )


class _Cache(FunctionCache):
    """A cache that takes any failure to read or write for a miss."""

    _impl_class = _Places

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with suppress(Exception):  # Reading a damaged file can raise anything.
            return super().load_overload(sig, target_context)
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        """Save the code. If that fails, empty the index and try once more."""
        for _attempt in range(2):
            with suppress(Exception):
                return super().save_overload(sig, data)
            with suppress(OSError):
                self.flush()  # The index is damaged, or names code that a full disk did not take.


def keep_code_of(dispatcher: Any) -> None:
    """Give a numba function a cache on disk, if there is a place for one."""
    with suppress(RuntimeError, OSError):  # No folder is writable, so each process compiles for itself.
        dispatcher._cache = _Cache(dispatcher.py_func)


def is_kept(dispatcher: Any) -> bool:
    return isinstance(dispatcher._cache, _Cache)
