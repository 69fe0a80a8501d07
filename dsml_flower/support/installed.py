"""The packages that extend this one. Importing their modules registers their handlers, predictors and families."""

from functools import cache
from importlib.metadata import EntryPoints, entry_points

from dsml_flower.support.log import site_log

METHODS = "dsml_flower.methods"  # Each entry point names a class, and its own name is the strategy's.
MODULES = "dsml_flower.handlers"  # Each names a module.


@cache
def entry_points_at_start() -> EntryPoints:
    """Return the entry points that flags and help are made from. Finding them reads every package's metadata."""
    every_group = entry_points()
    return EntryPoints([*every_group.select(group=METHODS), *every_group.select(group=MODULES)])


def load_installed() -> None:
    """Import all that is installed. One broken package must not stop the studies that do not use it."""
    for entry_point in (*entry_points(group=MODULES), *entry_points(group=METHODS)):
        try:
            entry_point.load()
        except Exception as error:
            site_log.warning("The installed extension %s cannot be loaded: %r", entry_point.name, error)
