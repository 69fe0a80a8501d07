"""From a file's typed columns to a model's variables: its computed terms, outcome, time, exposure and weights."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from dsml_flower.tables.columns import Cells, Marks
from dsml_flower.tables.computing import computed
from dsml_flower.tables.formula import Variable
from dsml_flower.tables.names import column_key
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.survival_checks import check_rows_kept
from dsml_flower.tables.table import Column, Table
from dsml_flower.wording.errors import InputError
from dsml_flower.wording.text import quoted

_SCOPED = "Correct it, declare a code with ⟦missing⟧, or leave such rows out with ⟦where⟧."


def made_of(
    name: str, variable: Variable, cells: Mapping[str, Cells], marks: Marks, checked: np.ndarray | bool = True
) -> Column:
    """`cells` are by their keys. A row that is not `checked` will be left out anyway."""
    first = cells[column_key(variable.source.columns()[0])]
    if variable.categorical:
        return first.as_levels(marks)

    def numbers(column: str) -> np.ndarray:
        try:
            return cells[column_key(column)].as_numbers(marks).values
        except InputError as error:
            raise error.at(f"the term {quoted(name)} needs numbers") from None

    def fault(why: str, rows: np.ndarray) -> None:
        if not (rows := rows & checked).any():
            return
        remedy, place = f"Change the term. {_SCOPED}", first.where(rows)
        if variable.source.is_mild:
            raise InputError(f"the term {quoted(name)} {why}. {remedy}", f"See {place}.")
        # Which of sqrt(90 - age), sqrt(89 - age), ... fails first would tell the oldest patient's age.
        raise InputError(
            f"a term of ⟦formula⟧ has no value in some row. {remedy}", f"On {place}, the term {quoted(name)} {why}."
        )

    return Column(computed(variable.source, numbers, fault))


def with_variables(
    table: Table, cells: Mapping[str, Cells], marks: Marks, options: ColumnOptions, checked: np.ndarray
) -> Table:
    """With the formula's computed terms, and without the columns that only those or the condition needed."""
    made = {
        name: made_of(name, variable, cells, marks, checked)
        for name, variable in options.variables().items()
        if column_key(name) not in cells or variable.source.op != "column"
        if column_key(variable.source.columns()[0]) in cells
    }
    table = replace(table, columns={n: c for n, c in table.columns.items() if options.is_variable(n)} | made)
    refuse = partial(_refuse, table, next(iter(cells.values())), checked)
    refuse(options.time, "the time", "a negative value", lambda values: values < 0)
    refuse(options.weights, "the weights", "a negative value", lambda values: values < 0)
    refuse(options.exposure, "the exposure", "zero or less", lambda values: values <= 0)
    if options.family == "poisson":
        refuse(table.origin.label, "the count", "a negative value", lambda values: values < 0)
        rate = "a fraction (for a rate, give the count and its ⟦exposure⟧)"
        refuse(table.origin.label, "the count", rate, lambda values: np.abs(values - np.rint(values)) > 1e-9)
    check_rows_kept(table, options, checked)
    return table


def _refuse(
    table: Table,
    cells: Cells,
    checked: np.ndarray,
    name: str | None,
    role: str,
    what: str,
    wrong: Callable[[np.ndarray], np.ndarray],
) -> None:
    if name is not None and (rows := wrong(values := table.column(name).values) & checked).any():
        raise InputError(
            f"column {quoted(name)}, {role}, holds {what}. {_SCOPED}",
            f"It is {values[rows][0]:g} on {cells.where(rows)}.",
        )
