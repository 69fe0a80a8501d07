"""The rows that have a value of each column in ⟦required⟧, by which studies of different columns share their rows."""

import numpy as np

from dsml_flower.tables.names import column_key
from dsml_flower.tables.read.sheet import Sheet
from dsml_flower.tables.typing.columns import Marks


def rows_with_required_values(sheet: Sheet, marks: Marks) -> np.ndarray:
    """Flag those of the sheet's rows that lack none of the required values."""
    has_values = np.ones(len(sheet.positions), bool)
    for name in sheet.options.required:
        cells = sheet.cells.get(column_key(name))
        if cells is None:  # It was taken out as the label or as the groups, whose gaps are dealt with there.
            continue
        column = cells.as_numbers(marks) if cells.stored_as_numbers else cells.text
        has_values &= ~column.missing()
    return has_values
