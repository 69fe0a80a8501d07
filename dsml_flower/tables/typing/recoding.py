"""Replacing cells as `--recode` asks, before anything else looks at them."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd

from dsml_flower.tables.typing import numbers
from dsml_flower.tables.typing.columns import Cells, spelling
from dsml_flower.tables.typing.recodes import Recode, recode_key


def recoded(
    cells: Cells,
    recodes: Sequence[Recode],
    rows_of: Callable[[str], np.ndarray | bool],
    distinct: bool,
    by_label: Mapping[Recode, Recode],
) -> tuple[pd.Series, dict[Recode, np.ndarray]]:
    """Return the new cells, and the rows that each recode matched. All apply at once, so two codes can be swapped.

    `rows_of` flags a site's rows, for a recode that names a site. With `distinct`, a cell must be spelled exactly as
    the old value is. `by_label` has a recode of the value label for each one that names a labelled value by its code.
    """
    key = str if distinct else recode_key
    old_indices, distinct_values = cells.factorised
    keys = np.array([*(key(spelling(value)) for value in distinct_values), ""], object)  # -1 is an empty cell
    values = [*distinct_values, None]
    new_indices = old_indices % len(keys)  # An empty cell's -1 becomes the index of that None.
    matched = {}
    for recode in sorted(recodes, key=lambda recode: recode.site is not None):  # a site's own has the last word
        meant = by_label.get(recode, recode)
        is_match = (keys == key(meant.old))[old_indices]
        if recode.site is not None:
            is_match &= rows_of(recode.site)
        if is_match.any():
            matched[recode] = np.flatnonzero(is_match)
            new_indices[is_match] = len(values)
            values.append(_cell(meant.new, cells.stored_as_numbers))
    if not matched:
        return cells.series, matched
    series = pd.Series(np.array(values, object)[new_indices], cells.series.index, object)
    if cells.declared_order:
        return series.map(spelling, na_action="ignore").astype(_recoded_order(cells, series)), matched
    if cells.stored_as_numbers:
        if not any(isinstance(value, str) for value in values):
            series = series.astype(float)
    elif cells.declared:
        series = series.astype("category")
    return series, matched


def _recoded_order(cells: Cells, new: pd.Series) -> pd.CategoricalDtype:
    """Return the new order: a level keeps its place, and a new one takes that of the first that went into it."""
    places = {level: place for place, level in enumerate(cells.declared_order)}
    old_places = cells.series.cat.codes.astype(int).replace(-1, len(places))
    inherited = {spelling(level): place for level, place in old_places.groupby(new, sort=False).min().items()}
    levels = sorted(inherited, key=lambda level: places.get(level, inherited[level]))
    # Numbers are taken in their own order, so that two codes can be swapped.
    return pd.CategoricalDtype(levels, ordered=not all(map(numbers.is_number, levels)))


def _cell(new: str, among_numbers: bool) -> str | float | None:
    """Return a new value as a cell. A number is stored as one, lest its point seem the file's decimal mark."""
    number = numbers.parse(new, ".")
    if number is not None and spelling(number) == new and (among_numbers or "." in new):
        return number
    return new or None
