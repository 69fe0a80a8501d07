"""A summary's counts again, of patients in the place of rows. The rules judge these, and they are never sent."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dsml_flower.tables.agreement.summary import ColumnSummary, Counts, Summary, is_positive
from dsml_flower.tables.names import level_key
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.table import Column, Table


def in_patients(summary: Summary, table: Table, options: ColumnOptions) -> Summary:
    """Return the summary of `table` with patients counted in the place of rows."""
    if table.patients() == table.n_rows:
        return summary
    columns = tuple(_of_column(column, table, options) for column in summary.columns)
    if table.labels is None:
        return replace(summary, columns=columns)
    label = table.origin.label
    labels = _by_level(summary.labels, table.labels, table, _key_of(label, options))
    outcomes = summary.outcomes
    if outcomes is not None:
        names = table.labels.levels or ()
        classes = np.array([int(is_positive(name, options, label)) for name in names])[table.labels.values]
        patients = table.patients_by(classes, 2)
        outcomes = {name: int(patients[int(name)]) for name in outcomes}
    return replace(summary, columns=columns, labels=labels, outcomes=outcomes)


def _of_column(summary: ColumnSummary, table: Table, options: ColumnOptions) -> ColumnSummary:
    """Return one column's summary with patients counted in the place of rows."""
    column = table.columns[summary.name]
    summary = replace(summary, present=table.patients(~column.missing()))
    if summary.levels is not None:
        return replace(summary, levels=_by_level(summary.levels, column, table, _key_of(summary.name, options)))
    if summary.codes is not None:
        return replace(summary, codes={code: table.patients(column.values == int(code)) for code in summary.codes})
    return summary


def _key_of(column: str, options: ColumnOptions) -> Callable[[str], str]:
    """Return the function that gives all spellings of one of the column's levels the same key."""
    return str if options.lists("distinct_levels", column) else level_key


def _by_level(row_counts: Counts, column: Column, table: Table, key: Callable[[str], str]) -> Counts:
    """Return the number of patients of each level of a summary, which stands for all its spellings."""
    places = {key(name): place for place, name in enumerate(row_counts)}
    place_of_spelling = np.array([*(places.get(key(name), -1) for name in column.levels or ()), -1])
    patients = table.patients_by(place_of_spelling[column.values], len(places))
    return dict(zip(row_counts, patients.tolist(), strict=True))
