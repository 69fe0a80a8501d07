"""What stands between a study and its sites."""

from collections.abc import Callable
from typing import Any, NamedTuple

from flwr.serverapp import Grid


class Route(NamedTuple):
    """The way that a strategy's messages must take, as under SecAgg+. The default is the direct one."""

    wrap: Callable[[Grid], Grid] = lambda grid: grid
    site_mods: tuple[Any, ...] = ()  # The Flower mods that a simulated site then needs.


DIRECT = Route()
