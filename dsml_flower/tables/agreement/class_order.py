"""The order of an ordinal outcome's classes. The model rests on it, so it is never guessed from their spelling."""

import math
from collections.abc import Callable, Iterable
from itertools import pairwise

from dsml_flower.support.text import listed, printable, quoted, sites_named
from dsml_flower.tables.agreement.levels import LevelMerge
from dsml_flower.tables.typing import numbers
from dsml_flower.tables.typing.level_order import Declared, in_declared_order


def ordered_classes(label: str, classes: tuple[str, ...], merge: LevelMerge) -> tuple[str, ...]:
    """Return the classes from the lowest to the highest: as the study says, or the files, or their own numbers.

    If nothing settles the order, the problem is added to the merge's result.
    """
    if merge.options.levels_of(label) or len(classes) < 2:
        return merge.as_declared(label, classes)
    key = merge.options.level_key(label)
    by_site = merge.declared_by_site(label)
    remedy = f"List all its classes from the lowest to the highest, as in ⟦levels={printable(label)}=A,B,C⟧."
    if in_declared_order(classes, by_site.values(), key) is None:
        problem = f"The files of {sites_named(by_site)} order the classes of {quoted(label)} differently."
        merge.result.add_problem(f"{problem} {remedy}", column=label)
        return classes

    ordered = merge.as_declared(label, classes)
    unsettled = _unsettled_pair(ordered, by_site.values(), key)
    if unsettled is None:
        return ordered
    # A site tells the order only of the classes that it has, so the sites' orders may leave a doubt.
    by_number = _by_number(classes, by_site.values(), key)
    if by_number is not None:
        return by_number
    cause = f"it holds {listed(classes)}, which are not all numbers, and no file declares their order"
    if any(by_site.values()):
        cause = f"no site's file says whether {quoted(unsettled[0])} is below or above {quoted(unsettled[1])}"
    merge.result.add_problem(
        f"⟦family={merge.options.family}⟧ needs ordered classes, and {quoted(label)} has no order: {cause}. {remedy}",
        column=label,
    )
    return classes


def _unsettled_pair(
    ordered: tuple[str, ...], by_site: Iterable[Declared], key: Callable[[str], str]
) -> tuple[str, str] | None:
    """Return two neighbours that no file has side by side. Without any, no other order suits all the files."""
    known = set(map(key, ordered))
    neighbours: set[tuple[str, str]] = set()
    for declared in by_site:
        neighbours.update(pairwise(level for level in map(key, declared) if level in known))
    return next((pair for pair in pairwise(ordered) if (key(pair[0]), key(pair[1])) not in neighbours), None)


def _by_number(
    classes: tuple[str, ...], by_site: Iterable[Declared], key: Callable[[str], str]
) -> tuple[str, ...] | None:
    """Return the classes in the order of their codes or their own numbers, if each has one and no file objects."""
    declared_orders = list(by_site)
    number_of = {}
    for name in classes:
        codes = {code for declared in declared_orders for level, code in declared.items() if key(level) == key(name)}
        values = {numbers.parse(code, ".") for code in codes - {None} or {name} if code is not None}
        value = values.pop()
        if values or value is None or not math.isfinite(value):
            return None
        number_of[name] = value
    if len(set(number_of.values())) < len(classes):
        return None
    ordered = tuple(sorted(classes, key=number_of.__getitem__))
    has_conflict = in_declared_order(classes, [*declared_orders, dict.fromkeys(ordered)], key) is None
    return None if has_conflict else ordered
