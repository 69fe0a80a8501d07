"""How the loops are compiled."""

import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from numba import njit

from dsml_flower.trainers.code_cache import keep_code_of
from dsml_flower.trainers.compile_notice import announce_long_compiling

announce_long_compiling()

# Without numba's runtime these functions cannot allocate, and so do not count references in their inner loops.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}

# numba checks only a function's own file for changes, not the files whose code it inlines.
_INLINED_FILES = ("jit.py", "kernel.py", "kernel_loops.py", "points.py", "strips.py")
_STAMP = zlib.crc32(b"".join(Path(__file__).with_name(name).read_bytes() for name in _INLINED_FILES))


# Sums may be reordered so that they vectorise, but NaN and infinity survive: they reveal divergence.
ANY_ORDER = {"reassoc", "contract"}

inlined: Any = partial(njit, forceinline=True, no_cpython_wrapper=True, **_OPTIONS)


def compiled(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile on first use, to run without the GIL. A decorator, with or without numba's options."""
    if function is None:
        return partial(compiled, **options)
    function.__qualname__ += f"_{_STAMP:08x}"  # The cache's files take this name.
    dispatcher = njit(function, nogil=True, **_OPTIONS, **options)
    keep_code_of(dispatcher)
    return dispatcher
