"""From a file's typed columns to a model's variables: its computed terms, outcome, time, exposure and weights.

`marks` are the file's decimal marks. A sheet has a `choice` if a policy applies, and then no error may show whether
the study has chosen one of a few patients.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dsml_flower.families import family_named
from dsml_flower.support.errors import InputError
from dsml_flower.support.log import site_log
from dsml_flower.support.text import quoted
from dsml_flower.tables.formula.computing import computed
from dsml_flower.tables.formula.structure import Variable
from dsml_flower.tables.names import column_key
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.private.settings import Bounds
from dsml_flower.tables.read.sheet import Sheet
from dsml_flower.tables.spells import have_no_length
from dsml_flower.tables.table import Column, Table
from dsml_flower.tables.typing.columns import Cells, Marks
from dsml_flower.tables.typing.recodes import parse_recodes

_REMEDY = "Correct it, declare a code with ⟦missing⟧, or leave such rows out with ⟦where⟧."


def made_of(
    name: str,
    variable: Variable,
    cells: Mapping[str, Cells],
    marks: Marks,
    checked: np.ndarray | bool = True,
    are_few: Callable[[np.ndarray], bool] = lambda rows: False,
    bounds_of: Callable[[str], Bounds | None] = lambda column: None,
) -> Column:
    """Return a variable's column, from `cells` by key. A row that is not `checked` will be left out anyway.

    As in R, a term is missing where it cannot be computed; but unless those rows `are_few`, the study is stopped.
    A private model's term is computed from columns that are clipped to their bounds.
    """
    first = cells[column_key(variable.source.columns()[0])]
    if variable.categorical:
        return first.as_levels(marks)

    def numbers(column: str) -> np.ndarray:
        try:
            values = cells[column_key(column)].as_numbers(marks).values
        except InputError as error:
            raise error.at(f"the term {quoted(name)} needs numbers") from None
        bounds = bounds_of(column)
        return values if bounds is None else np.clip(values, *bounds)

    def fault(why: str, rows: np.ndarray) -> None:
        """Refuse the rows in which the term has no value, or only log them if they are few."""
        rows = np.broadcast_to(rows & checked, len(first.series))
        if not rows.any():
            return
        remedy = f"Change the term. {_REMEDY}"
        place = first.where(rows)
        if are_few(rows):
            site_log.info("On %s, the term %s %s. That counts as a missing value.", place, quoted(name), why)
            return
        if variable.source.is_mild:
            raise InputError(f"the term {quoted(name)} {why}. {remedy}", f"See {place}.")
        # Which of sqrt(90 - age), sqrt(89 - age), ... fails first would tell the oldest patient's age.
        raise InputError(
            f"a term of ⟦formula⟧ has no value in some row. {remedy}", f"On {place}, the term {quoted(name)} {why}."
        )

    return Column(computed(variable.source, numbers, fault))


class Bound(NamedTuple):
    """What a column that has a part of its own in the model cannot hold."""

    column: str
    role: str
    what: str
    is_broken: Callable[[np.ndarray], np.ndarray]
    other: str | None = None  # the column that it is compared with, if the bound is no fixed number


def bounds_of_roles(options: ColumnOptions, label: str) -> list[Bound]:
    """Return the values that the study's time, weights, exposure and outcome cannot have."""
    bounds = []
    if options.time is not None:
        bounds.append(Bound(options.time, "the time", "a negative value", lambda values: values < 0))
    if options.entry is not None:
        bounds.append(Bound(options.entry, "the entry", "a negative value", lambda values: values < 0))
    if options.weights is not None:
        bounds.append(Bound(options.weights, "the weights", "a negative value", lambda values: values < 0))
    if options.exposure is not None:
        bounds.append(Bound(options.exposure, "the exposure", "zero or less", lambda values: values <= 0))
    family = family_named(options.family)
    for what, is_broken in family.outcome_bounds:
        bounds.append(Bound(label, family.outcome_role, what, is_broken))
    return bounds


def _bounds_by_time(table: Table, options: ColumnOptions) -> list[Bound]:
    """Return the bound that each row's time sets on its entry, if the study has one."""
    if options.entry is None or options.time is None:
        return []
    exits = table.column(options.time).values

    def is_after_exit(entries: np.ndarray) -> np.ndarray:
        return (entries > exits) & ~have_no_length(entries, exits)

    what = f"an entry after the exit in {quoted(options.time)}, which must be counted from the same origin"
    return [Bound(options.entry, "the entry", what, is_after_exit, options.time)]


def with_variables(table: Table, sheet: Sheet, marks: Marks, checked: np.ndarray) -> Table:
    """Return the table with the computed terms, and without the columns that only they or the condition needed.

    Under a policy, a value that a few of the `checked` rows cannot have counts as missing.
    """
    options = sheet.options
    cells = sheet.cells
    made = {}
    for name, variable in options.variables().items():
        is_plain_column = column_key(name) in cells and variable.source.op == "column"
        if not is_plain_column and column_key(variable.source.columns()[0]) in cells:
            made[name] = made_of(name, variable, cells, marks, checked, sheet.are_few, options.bounds_of)
    columns = {name: column for name, column in table.columns.items() if options.is_variable(name)} | made
    if options.impute is not None:
        columns |= _without_undefined_sources(columns, made, options)
    for bound in [*bounds_of_roles(options, table.origin.label), *_bounds_by_time(table, options)]:
        name = next(name for name in columns if column_key(name) == column_key(bound.column))
        columns[name] = _within(bound, columns[name], sheet, checked, is_computed=name in made)
    return replace(table, columns=columns)


def _without_undefined_sources(
    columns: Mapping[str, Column], made: Mapping[str, Column], options: ColumnOptions
) -> dict[str, Column]:
    """Return the numbers to be imputed, each with a gap wherever it left a term without a value under a policy."""
    imputed = set(map(column_key, options.imputed_sources()))
    by_key = {column_key(name): name for name in columns if column_key(name) in imputed}
    blanked: dict[str, Column] = {}
    for term, values in made.items():
        keys = [column_key(name) for name in options.variables()[term].source.columns()]
        if values.complete or not all(key in by_key for key in keys):
            continue
        sources = {by_key[key]: blanked.get(by_key[key], columns[by_key[key]]) for key in keys}
        is_undefined = values.missing() & ~np.logical_or.reduce([source.missing() for source in sources.values()])
        if is_undefined.any():
            blanked |= {name: Column(np.where(is_undefined, np.nan, cells.values)) for name, cells in sources.items()}
    return blanked


def _is_left_to_the_study(bound: Bound, options: ColumnOptions) -> bool:
    """Return whether the study's condition may be meant for the rows that break a bound, or its recodes make them.

    A recode cannot give a value beyond a fixed bound, but it can move a time to before its entry."""
    columns = options.condition_columns()
    if bound.other is not None:
        columns += [recode.column for recode in parse_recodes(options.recode)]
    return any(column_key(name) in map(column_key, columns) for name in (bound.column, bound.other) if name)


def _within(bound: Bound, column: Column, sheet: Sheet, checked: np.ndarray, is_computed: bool) -> Column:
    """Refuse a column that breaks its bound. Under a policy, a few such values become missing instead."""
    broken = bound.is_broken(column.values)
    refused = broken & checked
    if sheet.choice is not None and broken.any():
        may_be_meant = is_computed or _is_left_to_the_study(bound, sheet.options)
        if sheet.choice.tolerates(sheet.positions[broken], sheet.positions[refused], may_be_meant):
            if refused.any():
                site_log.info("In a few rows, %s is %s. They count as missing.", quoted(bound.column), bound.what)
            return Column(np.where(broken, np.nan, column.values))
        refused = broken
    if refused.any():
        place = next(iter(sheet.cells.values())).where(refused)
        remedy = _REMEDY if sheet.choice is None else _REMEDY.removesuffix(".") + ", by a condition on this column."
        raise InputError(
            f"column {quoted(bound.column)}, {bound.role}, holds {bound.what}. {remedy}",
            f"See {place}." if bound.other else f"It is {column.values[refused][0]:g} on {place}.",
            columns=[bound.column],
        )
    return column
