"""What a site says about its table in a study's first trip."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, FiniteFloat, NonNegativeInt, PositiveInt

from dsml_flower.tables.limits import MAX_CLASSES, MAX_COLUMNS, MAX_LEVELS
from dsml_flower.tables.names import level_key, natural_order, shortest
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.table import Column, Origin, Table

Counts = dict[str, NonNegativeInt | None]  # None: the site's policy withheld the count


@dataclass(frozen=True, kw_only=True)
class ColumnSummary:
    name: str
    kind: Literal["number", "category", "empty"]
    present: NonNegativeInt
    mean: FiniteFloat | None = None
    squares: Annotated[FiniteFloat, Field(ge=0)] = 0.0  # the sum of squared distances from the mean
    levels: Annotated[Counts, Field(max_length=MAX_LEVELS)] | None = None
    withheld: bool = False


@dataclass(frozen=True, kw_only=True)
class Summary:
    rows: PositiveInt
    columns: Annotated[tuple[ColumnSummary, ...], Field(max_length=MAX_COLUMNS)]
    labels: Annotated[Counts, Field(max_length=MAX_CLASSES)]
    outcomes: Counts | None  # under --positive, the rows of "0" and "1"
    origin: Origin
    withheld: tuple[str, ...] = ()  # in words
    unnamed_labels: bool = False  # its policy withheld some of the label's values


def summarise(table: Table, options: ColumnOptions) -> Summary:
    labels = (
        {}
        if table.labels is None
        else _level_counts(table.labels, options.lists("distinct_levels", table.origin.label))
    )
    outcomes: Counts | None = None
    if options.positive:
        positives = sum(count for name, count in labels.items() if is_positive(name, options, table.origin.label))
        outcomes = {name: count for name, count in (("0", table.rows - positives), ("1", positives)) if count}
    columns = tuple(_summarise(name, column, options) for name, column in table.columns.items())
    return Summary(rows=table.rows, columns=columns, labels=dict(labels), outcomes=outcomes, origin=table.origin)


def is_positive(name: str, options: ColumnOptions, label: str) -> bool:
    key = options.level_key(label)
    return key(name) in {key(value.strip()) for value in options.positive}


def _summarise(name: str, column: Column, options: ColumnOptions) -> ColumnSummary:
    values = column.values[~column.missing()]
    if not len(values):
        return ColumnSummary(name=name, kind="empty", present=0)
    if column.levels is not None:
        levels = _level_counts(column, options.lists("distinct_levels", name))
        return ColumnSummary(name=name, kind="category", present=len(values), levels=dict(levels))
    # Measured from one of the values, a constant column has no spread at all, and a large offset costs no digits.
    shifted = values - values[0]
    offset = shifted.mean()
    squares = float(np.square(shifted - offset).sum())
    return ColumnSummary(name=name, kind="number", present=len(values), mean=float(values[0] + offset), squares=squares)


def _level_counts(column: Column, distinct: bool) -> dict[str, int]:
    groups: dict[str, dict[str, int]] = {}
    for name, count in column.counts().items():
        groups.setdefault(name if distinct else level_key(name), {})[name] = count
    counts = {shortest(group): sum(group.values()) for group in groups.values()}
    return {name: counts[name] for name in sorted(counts, key=natural_order)}
