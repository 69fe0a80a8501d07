"""What a site leaves out when it describes its columns: rare names, small counts, and the means of few values."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from dsml_flower.disclosure.small_counts import NO_SMALL_COUNTS, hidden_counts
from dsml_flower.support.text import quoted
from dsml_flower.tables.agreement.condition_columns import ConditionColumn
from dsml_flower.tables.agreement.summary import ColumnSummary, Counts, Summary
from dsml_flower.tables.table import Column, Table


def withheld_summary(
    summary: Summary, least: int, thin: Collection[str] = (), patients: Summary | None = None
) -> Summary:
    """`patients` is the same summary with counts of patients, where a patient can have several rows."""
    patients = patients or summary
    columns = tuple(
        _column(column, behind, least, column.name in thin)
        for column, behind in zip(summary.columns, patients.columns, strict=True)
    )
    told = [
        f"{'the few values' if column.kind == 'number' else 'rare categories'} of {quoted(column.name)}"
        for column in columns
        if column.withheld
    ]
    labels = _named(patients.labels, least)
    summary = with_condition_withheld(summary, least)
    summary = replace(summary, unnamed_labels=len(labels) < len(summary.labels))
    if summary.unnamed_labels:
        told.append(f"rare values of {quoted(summary.origin.label)}")
    classes = summary.labels if summary.outcomes is None else summary.outcomes
    patients_by_class = patients.labels if patients.outcomes is None else patients.outcomes
    hidden = hidden_counts({name: count or 0 for name, count in patients_by_class.items()}, least)
    counts = {name: None if name in hidden else count for name, count in classes.items()}
    told += ["class counts"] * bool(hidden)
    if summary.outcomes is None:
        return replace(summary, columns=columns, labels={name: counts[name] for name in labels}, withheld=tuple(told))
    return replace(summary, columns=columns, labels=labels, outcomes=counts, withheld=tuple(told))


def with_condition_withheld(summary: Summary, least: int) -> Summary:
    condition = tuple(_condition_column(column, least) for column in summary.origin.condition)
    return replace(summary, origin=replace(summary.origin, condition=condition))


def _condition_column(column: ConditionColumn, least: int) -> ConditionColumn:
    """Without counts, and without what fewer than `least` stand behind.

    Its rows are rounded down, or those that the study chose could be subtracted from them.
    """
    named = [value for value, count in column.values.items() if count is None or count >= least]
    measured = NO_SMALL_COUNTS.allows_mean(column.rows, least)
    return replace(
        column,
        rows=2 ** (column.rows.bit_length() - 1) if measured else 0,
        values=dict.fromkeys(named),
        # Beside one named value, it would tell whether any patient has the other answer.
        rare_values=len(named) > 1 and (column.rare_values or len(named) < len(column.values)),
        codebook={code: digest for code, digest in column.codebook.items() if code in named},
        mean=column.mean if measured else None,
        spread=column.spread if measured else 0.0,
    )


def _column(column: ColumnSummary, patients: ColumnSummary, least: int, thin: bool) -> ColumnSummary:
    if column.levels is not None:
        levels = _named(patients.levels or {}, least)
        return replace(column, levels=levels, withheld=len(levels) < len(column.levels))
    if column.kind == "number" and (patients.present < least or thin):
        return replace(column, present=0, mean=None, squares=0.0, codes=None, withheld=True)
    if column.codes is not None:
        codes = _named(patients.codes or {}, least)
        return replace(column, codes=codes, rare_codes=len(codes) < len(column.codes))
    return column


def _named(counts: Counts, least: int) -> Counts:
    """The names that may be told. Agreeing on categories needs no counts."""
    return {name: None for name, count in counts.items() if (count or 0) >= least}


def without_thin_columns(table: Table, least: int) -> Table:
    """A numeric column whose mean is withheld counts as missing, or the gradients would carry its few values."""
    numeric = {name: column for name, column in table.columns.items() if column.levels is None and least > 1}
    if table.patient_numbers is not None and table.patients() >= least:
        numeric = {name: column for name, column in numeric.items() if not column.complete}
    thin = [name for name, column in numeric.items() if 0 < table.patients(~column.missing()) < least]
    return replace(table, columns=table.columns | {name: Column(np.full(table.rows, np.nan)) for name in thin})
