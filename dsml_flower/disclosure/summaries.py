"""What a site leaves out when it describes its columns: rare names, small counts, and the means of few values.

A numeric column is *thin* if only a few patients, fewer than `min_cell`, have a value in it.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from dsml_flower.disclosure.small_counts import NO_SMALL_COUNTS, hidden_counts
from dsml_flower.support.text import quoted
from dsml_flower.tables.agreement.condition_columns import ConditionColumn
from dsml_flower.tables.agreement.summary import CLASS_COUNTS, ColumnSummary, Counts, Summary, withheld_of
from dsml_flower.tables.table import Column, Table


def withheld_summary(
    summary: Summary, min_cell: int, thin: Collection[str] = (), patients: Summary | None = None
) -> Summary:
    """Return the summary without what fewer than `min_cell` patients stand behind, or the means of `thin` columns.

    `patients` is the same summary with counts of patients, where a patient can have several rows.

    A summary's `labels` are the values of the outcome's column, and as a rule those are the classes. If the study maps
    them to 0 and 1 with `positive`, the classes are in `outcomes`, and the labels are only named, without counts.
    """
    patients = patients or summary
    columns = tuple(
        _column(column, column_patients, min_cell, column.name in thin)
        for column, column_patients in zip(summary.columns, patients.columns, strict=True)
    )
    withheld = [withheld_of(column) for column in columns if column.withheld]
    summary = with_condition_withheld(summary, min_cell)

    common_labels = _named(patients.labels, min_cell)
    has_rare_labels = len(common_labels) < len(summary.labels)
    if has_rare_labels:
        withheld.append(f"rare values of {quoted(summary.origin.label)}")

    patients_by_class = {name: count or 0 for name, count in _class_counts(patients).items()}
    hidden_classes = hidden_counts(patients_by_class, min_cell)
    rows_by_class = {name: None if name in hidden_classes else count for name, count in _class_counts(summary).items()}
    if hidden_classes:
        withheld.append(CLASS_COUNTS)

    summary = replace(summary, unnamed_labels=has_rare_labels)
    if summary.outcomes is None:
        labels = {name: rows_by_class[name] for name in common_labels}
        return replace(summary, columns=columns, labels=labels, withheld=tuple(withheld))
    return replace(summary, columns=columns, labels=common_labels, outcomes=rows_by_class, withheld=tuple(withheld))


def _class_counts(summary: Summary) -> Counts:
    return summary.labels if summary.outcomes is None else summary.outcomes


def with_condition_withheld(summary: Summary, min_cell: int) -> Summary:
    """Return the summary with the columns that the study's `where` condition reads described only roughly."""
    condition = tuple(_condition_column(column, min_cell) for column in summary.origin.condition)
    return replace(summary, origin=replace(summary.origin, condition=condition))


def _condition_column(column: ConditionColumn, min_cell: int) -> ConditionColumn:
    """Return the column without counts, and without what fewer than `min_cell` stand behind.

    Its rows are rounded down to a power of 2, or those that the study chose could be subtracted from them.
    """
    named = [value for value, count in column.values.items() if count is None or count >= min_cell]
    measured = NO_SMALL_COUNTS.allows_mean(column.rows, min_cell)
    return replace(
        column,
        rows=2 ** (column.rows.bit_length() - 1) if measured else 0,
        values=dict.fromkeys(named),
        # Beside just one named value, this flag would tell whether any patient has the other answer.
        rare_values=len(named) > 1 and (column.rare_values or len(named) < len(column.values)),
        codebook={code: digest for code, digest in column.codebook.items() if code in named},
        mean=column.mean if measured else None,
        spread=column.spread if measured else 0.0,
    )


def _column(column: ColumnSummary, patients: ColumnSummary, min_cell: int, thin: bool) -> ColumnSummary:
    """Return a column's summary without its rare levels or codes, or without a mean of too few patients."""
    if column.levels is not None:
        levels = _named(patients.levels or {}, min_cell)
        return replace(column, levels=levels, withheld=len(levels) < len(column.levels))
    if column.kind == "number" and (patients.present < min_cell or thin):
        return replace(column, present=0, mean=None, squares=0.0, codes=None, withheld=True)
    if column.codes is not None:
        codes = _named(patients.codes or {}, min_cell)
        return replace(column, codes=codes, rare_codes=len(codes) < len(column.codes))
    return column


def _named(counts: Counts, min_cell: int) -> Counts:
    """Return the names that enough patients have, without their counts. Agreeing on categories needs none."""
    return {name: None for name, count in counts.items() if (count or 0) >= min_cell}


def without_thin_columns(table: Table, min_cell: int) -> Table:
    """Return the table with each numeric column that only a few patients have made all missing.

    Its mean is withheld, and the gradients would otherwise carry its few values.
    """
    if min_cell <= 1:
        return table
    numeric = {name: column for name, column in table.columns.items() if column.levels is None}
    if table.patient_numbers is not None and table.patients() >= min_cell:
        numeric = {name: column for name, column in numeric.items() if not column.complete}
    thin = [name for name, column in numeric.items() if 0 < table.patients(~column.missing()) < min_cell]
    return replace(table, columns=table.columns | {name: Column(np.full(table.n_rows, np.nan)) for name in thin})
