"""Finding the row of totals or means that a spreadsheet leaves under its table."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dsml_flower.tables.table import Table

_CAPTION = re.compile(r"(?:grand |sub)?(?:totals?|totale|sum|summe|gesamt|mean|average|mittelwert):?", re.IGNORECASE)
_MIN_ROWS = 8
_MAX_ROWS = 20_000  # In a longer table a total is an outlier, and a mean does no harm.
_MAX_CHECKED_COLUMNS = 12
_MAX_CHECKED_OUTLIERS = 3
_FOOTER_ROWS = 3
_MIN_SUMMARISED_VALUES = 5
_TOTAL_TOLERANCE = 1e-4  # Relative to the total.
_MIN_TOTAL_OVER_LARGEST = 1.5
_MEAN_TOLERANCE = 0.01  # In standard deviations.


class SummaryRow(NamedTuple):
    row: int
    columns: list[str]  # The columns that show it to be a summary.
    certain: bool


def find_summary_row(table: Table, wild: Sequence[str]) -> SummaryRow | None:
    """Return a row that seems to hold totals or means, if there is one.

    `wild` names the columns with an outlier, which is where a total lies once the rows have been sorted.
    """
    if table.n_rows < _MIN_ROWS or (table.n_rows > _MAX_ROWS and not wild):
        return None
    numeric = [name for name, column in table.columns.items() if column.levels is None]
    names = list(dict.fromkeys([*wild, *numeric]))[:_MAX_CHECKED_COLUMNS]
    columns = {name: table.columns[name].values for name in names}
    footer = range(table.n_rows - _FOOTER_ROWS, table.n_rows)
    outlying_rows = [int(np.nanargmax(np.abs(columns[name]))) for name in wild[:_MAX_CHECKED_OUTLIERS]]
    for row in dict.fromkeys([*footer, 0, *outlying_rows]):
        summed = [name for name, values in columns.items() if _is_total(values, row)]
        captioned = _captioned_columns(table, row)
        filled = [name for name, values in columns.items() if not np.isnan(values[row])]
        mostly_totals = 2 * len(summed) >= len(filled)
        if summed and (captioned or mostly_totals or row == footer[-1]):
            n_signs = len(summed) + len(captioned)
            return SummaryRow(row, summed, certain=n_signs > 1 and mostly_totals)
        if row not in footer:
            continue
        if len(filled) > 1 and all(_is_mean(columns[name], row) for name in filled):
            return SummaryRow(row, filled, certain=False)
        if captioned:
            return SummaryRow(row, captioned, certain=False)
    return None


def _is_total(values: np.ndarray, row: int) -> bool:
    """Return whether a value is the sum of all the others, or of those above it, since more summaries may follow."""
    for others in (values[:row], np.delete(values, row)):
        total = np.nansum(others)
        matches = abs(values[row] - total) <= _TOTAL_TOLERANCE * abs(total)
        if matches and np.sum(np.abs(others) > 0) >= _MIN_SUMMARISED_VALUES:
            return bool(abs(total) > _MIN_TOTAL_OVER_LARGEST * np.nanmax(np.abs(others)))
    return False


def _is_mean(values: np.ndarray, row: int) -> bool:
    """Return whether a value is the mean of those above it, without being one of them."""
    above = values[:row][~np.isnan(values[:row])]
    if len(above) < _MIN_SUMMARISED_VALUES:
        return False
    matches = abs(values[row] - above.mean()) < _MEAN_TOLERANCE * above.std()
    return bool(matches and values[row] not in above)


def _captioned_columns(table: Table, row: int) -> list[str]:
    """Return the columns in which this row, and no other, has a caption such as "Total"."""
    labels = {} if table.labels is None else {table.origin.label: table.labels}
    names = []
    for name, column in (table.columns | labels).items():
        code = column.values[row]
        if not column.levels or code < 0:
            continue
        if _CAPTION.fullmatch(column.levels[code]) and np.sum(column.values == code) == 1:
            names.append(name)
    return names
