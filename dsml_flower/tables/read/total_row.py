"""Finding the row of totals or means that a spreadsheet leaves under its table."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dsml_flower.tables.table import Table

_CAPTION = re.compile(r"(?:grand |sub)?(?:totals?|totale|sum|summe|gesamt|mean|average|mittelwert):?", re.IGNORECASE)
_FEWEST_ROWS = 8
_MOST_ROWS = 20_000  # in a longer table a total is a wild value, and a mean does no harm


class SummaryRow(NamedTuple):
    row: int
    columns: list[str]  # that show it
    certain: bool


def summary_row(table: Table, wild: Sequence[str]) -> SummaryRow | None:
    """`wild` names the columns with an outlying value, which is where a total lies once the rows have been sorted."""
    if table.rows < _FEWEST_ROWS or (table.rows > _MOST_ROWS and not wild):
        return None
    numeric = [name for name, column in table.columns.items() if column.levels is None]
    names = list(dict.fromkeys([*wild, *numeric]))[:12]
    columns = {name: table.columns[name].values for name in names}
    last = range(table.rows - 3, table.rows)
    outlying = [int(np.nanargmax(np.abs(columns[name]))) for name in wild[:3]]
    for row in dict.fromkeys([*last, 0, *outlying]):
        summed = [name for name, values in columns.items() if _is_total(values, row)]
        captioned = _captioned(table, row)
        filled = [name for name, values in columns.items() if not np.isnan(values[row])]
        if summed and (captioned or 2 * len(summed) >= len(filled) or row == last[-1]):
            return SummaryRow(row, summed, len(summed) + len(captioned) > 1 and 2 * len(summed) >= len(filled))
        if row in last and len(filled) > 1 and all(_is_mean(columns[name], row) for name in filled):
            return SummaryRow(row, filled, False)
        if row in last and captioned:
            return SummaryRow(row, captioned, False)
    return None


def _is_total(values: np.ndarray, row: int) -> bool:
    """Of all the other rows, or of those above it where more summaries follow."""
    for others in (values[:row], np.delete(values, row)):
        total = np.nansum(others)
        if abs(values[row] - total) <= 1e-4 * abs(total) and np.sum(np.abs(others) > 0) >= 5:
            return bool(abs(total) > 1.5 * np.nanmax(np.abs(others)))
    return False


def _is_mean(values: np.ndarray, row: int) -> bool:
    above = values[:row][~np.isnan(values[:row])]
    return bool(len(above) >= 5 and abs(values[row] - above.mean()) < 0.01 * above.std() and values[row] not in above)


def _captioned(table: Table, row: int) -> list[str]:
    labels = {} if table.labels is None else {table.origin.label: table.labels}
    return [
        name
        for name, column in (table.columns | labels).items()
        if column.levels
        and column.values[row] >= 0
        and _CAPTION.fullmatch(column.levels[column.values[row]])
        and np.sum(column.values == column.values[row]) == 1
    ]
