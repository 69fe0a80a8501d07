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
    """The new cells, and the rows that each recode matched. All apply at once, so two codes can be swapped."""
    key = str if distinct else recode_key
    old, found = cells.factorised
    keys = np.array([*(key(spelling(value)) for value in found), ""], object)  # -1 is an empty cell
    values, new, matched = [*found, None], old % len(keys), {}
    for recode in sorted(recodes, key=lambda recode: recode.site is not None):  # a site's own has the last word
        meant = by_label.get(recode, recode)
        rows = (keys == key(meant.old))[old] & (recode.site is None or rows_of(recode.site))
        if rows.any():
            matched[recode] = np.flatnonzero(rows)
            new[rows] = len(values)
            values.append(_cell(meant.new, cells.stored_as_numbers))
    if not matched:
        return cells.series, matched
    series = pd.Series(np.array(values, object)[new], cells.series.index, object)
    if cells.declared_order:
        return series.map(spelling, na_action="ignore").astype(_recoded_order(cells, series)), matched
    if cells.stored_as_numbers:
        return series.astype(float) if not any(isinstance(value, str) for value in values) else series, matched
    return series.astype("category") if cells.declared else series, matched


def _recoded_order(cells: Cells, new: pd.Series) -> pd.CategoricalDtype:
    """A level keeps its place, and a new one takes that of the first that went into it."""
    places = {level: at for at, level in enumerate(cells.declared_order)}
    old_places = cells.series.cat.codes.astype(int).replace(-1, len(places))
    inherited = {spelling(level): at for level, at in old_places.groupby(new, sort=False).min().items()}
    levels = sorted(inherited, key=lambda level: places.get(level, inherited[level]))
    # Numbers are taken in their own order, so that two codes can be swapped.
    return pd.CategoricalDtype(levels, ordered=not all(map(numbers.is_number, levels)))


def _cell(new: str, among_numbers: bool) -> str | float | None:
    """A number is stored as one, so that its point says nothing about the file's decimal mark."""
    number = numbers.parse(new, ".")
    if number is not None and spelling(number) == new and (among_numbers or "." in new):
        return number
    return new or None
