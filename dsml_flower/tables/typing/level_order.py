"""The order of a category's levels: the one that the study or the files declare, and else that of the names."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import TYPE_CHECKING

from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.table import Column

if TYPE_CHECKING:
    from dsml_flower.tables.typing.columns import Cells  # pandas is slow to import

Declared = Mapping[str, str | None]  # a site's levels in its file's order, each with its code if it has one


def by_declared_codes(column: Column, cells: "Cells", options: ColumnOptions) -> Column:
    """Rename each labelled value to its code, where the study's `levels` list the code and not the label."""
    key = options.level_key(cells.name)
    declared = set(map(key, options.levels_of(cells.name)))
    if not (declared and cells.codes and column.levels):
        return column
    names = []
    for label in column.levels:
        code = cells.codes.get(label, label)
        by_code = key(code) in declared and key(label) not in declared and code not in column.levels
        names.append(code if by_code else label)
    return Column(column.values, tuple(names))


def in_declared_order(
    levels: Sequence[str], by_site: Iterable[Declared], key: Callable[[str], str]
) -> list[str] | None:
    """Return the levels in an order that suits every file, the undeclared last; or None if there is none."""
    index_of = {key(level): index for index, level in enumerate(levels)}
    sorter = TopologicalSorter[int]()
    for declared in by_site:
        site_order = list(dict.fromkeys(index_of[key(level)] for level in declared if key(level) in index_of))
        for index in site_order:
            sorter.add(index)
        for earlier, later in pairwise(site_order):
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
    return [levels[index] for index in (*order, *undeclared)]


def levels_by_code(levels: Sequence[str], by_site: Iterable[Declared], key: Callable[[str], str]) -> dict[str, str]:
    """Return the level that each code stands for, unless it has two meanings or is also a level's name."""
    agreed = {key(level): level for level in levels}
    meanings: dict[str, set[str]] = {}
    for declared in by_site:
        for level, code in declared.items():
            if code is not None and key(level) in agreed and key(code) not in agreed:
                meanings.setdefault(code, set()).add(agreed[key(level)])
    return {code: meant.pop() for code, meant in meanings.items() if len(meant) == 1}
