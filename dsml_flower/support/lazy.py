"""What is loaded or computed on first use. Every deployed message starts a new process, and pays for its imports."""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property as cached_property
else:

    class cached_property:
        """Python 3.11's own has one lock for all instances, so sites in threads would wait for each other."""

        def __init__(self, compute: Callable[[Any], Any]) -> None:
            self._compute = compute

        def __get__(self, instance: Any, owner: type) -> Any:
            if instance is None:
                return self
            value = self._compute(instance)
            # If two threads computed it at once, both get the value that was stored first.
            return vars(instance).setdefault(self._compute.__name__, value)


def lazy_exports(package: str, modules: dict[str, str]) -> Callable[[str], Any]:
    """Return a module-level `__getattr__` that finds each name in `modules[name]`, relative to `package`."""

    def find(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(modules[name], package), name)

    return find
