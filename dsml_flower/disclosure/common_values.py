"""What plain SGD trains on, at a site whose rules are for its own rows.

Its coefficients are a weighted sum of the rows, and the sign of a row's weight is its class. So the coefficient of a
level that one patient has would give that patient's class. It would not help to zero that coefficient, since it is
also the intercept less those of the other levels. The patient must have another value, or be in no sum at all.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.rule import Rule
from dsml_flower.disclosure.small_counts import is_few
from dsml_flower.disclosure.summaries import without_thin_columns
from dsml_flower.tables.design import Design
from dsml_flower.tables.lines import patients_apart
from dsml_flower.tables.support import compound_terms, parts_of_term
from dsml_flower.tables.table import Column, Table


class CommonRows(NamedTuple):
    table: Table
    positions: np.ndarray  # of its rows in the table that was given


class CommonValuesOnly(Rule):
    setting = "min-group-rows"
    promise = "No coefficient that a site sends rests on a value that fewer of its patients than this have."

    def applied_to(self, table: Table, design: Design, least: int) -> CommonRows:
        """A rare value becomes its column's commonest, and the rows in a rare part of a compound term are left out.

        Leaving rows out can make another value rare, so this is repeated until none is.
        """
        positions = np.arange(table.rows)
        while least > 1:
            if table.patients() < least:
                return CommonRows(table.take(positions[:0]), positions[:0])
            table = _with_common_values(without_thin_columns(table, least), design, least)
            is_left_out = _in_rare_parts(table, design, least)
            if not is_left_out.any():
                break
            remaining = np.flatnonzero(~is_left_out)
            table, positions = table.take(remaining), positions[remaining]
        return CommonRows(table, positions)


COMMON_VALUES_ONLY = CommonValuesOnly()


def _with_common_values(table: Table, design: Design, least: int) -> Table:
    replaced = {}  # by identity, since a table without a header does not have the design's names
    for feature, column in design.paired_with(table, design.predictors):
        cells = design.cells_of(feature, column)
        if feature.levels is None:
            replaced[id(column)] = _common_number(column, cells, table, least)
        else:
            replaced[id(column)] = _common_category(column, cells, table, least)
    return replace(table, columns={name: replaced.get(id(column), column) for name, column in table.columns.items()})


def _common_category(column: Column, slots: np.ndarray, table: Table, least: int) -> Column:
    groups = slots + 1  # the rows that have no column in the matrix are a group too
    patients = table.patients_by(groups, groups.max() + 1)
    is_rare = is_few(patients, least)[groups]
    if not is_rare.any():
        return column
    if is_rare.all():
        return Column(np.full_like(column.values, -1), column.levels)
    commonest = column.values[np.argmax(groups == patients.argmax())]
    return Column(np.where(is_rare, commonest, column.values), column.levels)


def _common_number(column: Column, values: np.ndarray, table: Table, least: int) -> Column:
    def few_stand_apart(cells: np.ndarray) -> bool:
        return 0 < patients_apart(cells, table.patient_numbers, np.arange(table.rows), least) < least

    if not few_stand_apart(values):
        return column
    gaps = np.isnan(values)
    distinct, groups = np.unique(values, return_inverse=True)
    patients = table.patients_by(np.where(gaps, -1, groups), len(distinct))
    if patients.max() < least:  # even the commonest value is that of a few
        return Column(np.full(table.rows, np.nan))
    commonest = distinct[patients.argmax()]
    with_gaps = np.where(gaps, np.nan, commonest)
    # A gap counts as the mean, which is then the only other value.
    return Column(np.full(table.rows, commonest) if few_stand_apart(with_gaps) else with_gaps)


def _in_rare_parts(table: Table, design: Design, least: int) -> np.ndarray:
    """The rows in a cell of an interaction, or a stretch of a spline, that few patients are in."""
    is_in_one = np.zeros(table.rows, bool)
    for term in compound_terms(design):
        for cells in parts_of_term(design, term, table):
            patients = table.patients_by(cells, cells.max() + 1)
            is_in_one |= np.isin(cells, np.flatnonzero(is_few(patients, least)))
    return is_in_one
