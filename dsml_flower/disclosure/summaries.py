"""What a site leaves out when it describes its columns: rare names, small counts, and the means of few values."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from dsml_flower.disclosure.small_counts import hidden_counts
from dsml_flower.tables.summary import ColumnSummary, Counts, Summary
from dsml_flower.tables.table import Column, Table
from dsml_flower.wording.text import quoted


def withheld_summary(summary: Summary, least: int, thin: Collection[str] = ()) -> Summary:
    columns = tuple(_column(column, least, column.name in thin) for column in summary.columns)
    told = [
        f"{'the few values' if column.kind == 'number' else 'rare categories'} of {quoted(column.name)}"
        for column in columns
        if column.withheld
    ]
    labels = _named(summary.labels, least)
    summary = summary.with_condition_withheld(least)
    summary = replace(summary, unnamed_labels=len(labels) < len(summary.labels))
    if summary.unnamed_labels:
        told.append(f"rare values of {quoted(summary.origin.label)}")
    classes = summary.labels if summary.outcomes is None else summary.outcomes
    hidden = hidden_counts({name: count or 0 for name, count in classes.items()}, least)
    counts = {name: None if name in hidden else count for name, count in classes.items()}
    told += ["class counts"] * bool(hidden)
    if summary.outcomes is None:
        return replace(summary, columns=columns, labels={name: counts[name] for name in labels}, withheld=tuple(told))
    return replace(summary, columns=columns, labels=labels, outcomes=counts, withheld=tuple(told))


def _column(column: ColumnSummary, least: int, thin: bool) -> ColumnSummary:
    if column.levels is not None:
        levels = _named(column.levels, least)
        return replace(column, levels=levels, withheld=len(levels) < len(column.levels))
    if column.kind == "number" and (column.present < least or thin):
        return replace(column, present=0, mean=None, squares=0.0, codes=None, withheld=True)
    if column.codes is not None:
        codes = _named(column.codes, least)
        return replace(column, codes=codes, rare_codes=len(codes) < len(column.codes))
    return column


def _named(counts: Counts, least: int) -> Counts:
    """The names that may be told. Agreeing on categories needs no counts."""
    return {name: None for name, count in counts.items() if (count or 0) >= least}


def without_thin_columns(table: Table, least: int) -> Table:
    """A numeric column whose mean is withheld counts as missing, or the gradients would carry its few values."""
    numeric = {name: column for name, column in table.columns.items() if column.levels is None and least > 1}
    thin = [name for name, column in numeric.items() if 0 < np.sum(~column.missing()) < least]
    return replace(table, columns=table.columns | {name: Column(np.full(table.rows, np.nan)) for name in thin})
