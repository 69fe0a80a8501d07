"""The rows that meet a private study's condition. It sees the values before they are clipped."""

from functools import partial

import numpy as np

from dsml_flower.tables.formula.computing import UNKNOWN, truth
from dsml_flower.tables.formula.expressions import Expression
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.private.cells import GAP
from dsml_flower.tables.private.columns import Columns
from dsml_flower.tables.private.rules import TRUTH_VALUES


def meeting_the_condition(columns: Columns, options: ColumnOptions) -> np.ndarray:
    """Flag the rows that meet ⟦where⟧. One for which a gap leaves it undecided does not."""
    condition = options.condition()
    if condition is None:
        return np.ones(columns.n_rows, bool)
    is_met = truth(condition, lambda name: columns[name].numbers(), partial(_test_cells, columns, options))
    return np.broadcast_to(is_met == 1, columns.n_rows).copy()


def gaps_in(name: str, columns: Columns, options: ColumnOptions) -> np.ndarray:
    """Flag the rows without a value. In a column with bounds, a cell that is no number is a gap too."""
    cells = columns[name]
    return cells.blank() if options.bounds_of(name) is None else np.isnan(cells.numbers())


def _test_cells(columns: Columns, options: ColumnOptions, test: Expression) -> np.ndarray | None:
    """Evaluate a test for a gap, or of whether a cell equals a value. Return None for any other test."""
    if test.of[0].op != "column":
        return None
    name = str(test.of[0].value)
    if test.op == "missing":
        return gaps_in(name, columns, options).astype(float)
    if test.op not in ("==", "!=") or test.of[1].op not in ("text", "number"):
        return None
    value = test.of[1].value
    if isinstance(value, str):
        places = columns[name].places_among([value, TRUTH_VALUES.get(value.casefold(), value)])  # As in R, TRUE is 1.
        is_equal = np.where(places == GAP, UNKNOWN, places >= 0)
    else:  # A number is a code like any other in a column such as 1, 2, 3a.
        is_equal = np.where(gaps_in(name, columns, options), UNKNOWN, columns[name].numbers() == value)
    return is_equal if test.op == "==" else 1 - is_equal
