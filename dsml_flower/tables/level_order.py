"""The order of a category's levels: the one that the files declare, and else that of the names."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

Declared = Mapping[str, str | None]  # a site's levels in its file's order, each with its code if it has one


def in_declared_order(
    levels: Sequence[str], by_site: Iterable[Declared], key: Callable[[str], str]
) -> list[str] | None:
    """Levels that no file declares come last, as they were. None if the files contradict one another."""
    place = {key(level): at for at, level in enumerate(levels)}
    sorter = TopologicalSorter[int]()
    for declared in by_site:
        own = list(dict.fromkeys(place[key(level)] for level in declared if key(level) in place))
        for at in own:
            sorter.add(at)
        for earlier, later in pairwise(own):
            sorter.add(later, earlier)
    try:
        sorter.prepare()
    except CycleError:
        return None
    order: list[int] = []
    while sorter.is_active():
        ready = sorted(sorter.get_ready())
        order += ready
        sorter.done(*ready)
    undeclared = sorted(set(range(len(levels))) - set(order))
    return [levels[at] for at in (*order, *undeclared)]


def levels_by_code(levels: Sequence[str], by_site: Iterable[Declared], key: Callable[[str], str]) -> dict[str, str]:
    """A code that means two things at two sites, or that is also a level's name, stands for nothing."""
    agreed = {key(level): level for level in levels}
    meanings: dict[str, set[str]] = {}
    for declared in by_site:
        for level, code in declared.items():
            if code is not None and key(level) in agreed and key(code) not in agreed:
                meanings.setdefault(code, set()).add(agreed[key(level)])
    return {code: meant.pop() for code, meant in meanings.items() if len(meant) == 1}
