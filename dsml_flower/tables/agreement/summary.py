"""What a site says about its table in a study's first trip.

A summary names a value by listing it. The site's policy may withhold a rare value, or only its count.
"""

from dataclasses import dataclass, replace
from typing import Annotated, Literal, TypeVar

import numpy as np
from pydantic import Field, FiniteFloat, NonNegativeInt

from dsml_flower.support.text import quoted
from dsml_flower.tables.checks.findings import Finding, leaving
from dsml_flower.tables.limits import MAX_CLASSES, MAX_COLUMNS, MAX_LEVELS
from dsml_flower.tables.names import level_key, natural_order, plain_event, shortest
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.table import Column, KindInFile, Origin, Table

_SAMPLE_FOR_MEDIAN = 61  # first rows, whose median is the origin from which a column is summed
_SAMPLE_FOR_CODES = 60  # Most measurements show in so many rows that they are no codes.

Counts = dict[str, NonNegativeInt | None]  # None: the site's policy withheld the count
Fact = TypeVar("Fact")
MAX_CODES = 12
_CODES = range(-1, 51)  # the whole numbers that may be answers to a question, and not measurements


@dataclass(frozen=True, kw_only=True)
class ColumnSummary:
    name: str
    kind: Literal["number", "category", "empty"]
    present: NonNegativeInt  # the rows that have a value
    mean: FiniteFloat | None = None
    squares: Annotated[FiniteFloat, Field(ge=0)] = 0.0  # the sum of squared distances from the mean
    levels: Annotated[Counts, Field(max_length=MAX_LEVELS)] | None = None
    withheld: bool = False  # its policy withheld rare levels, or the moments of a few numbers
    codes: Annotated[Counts, Field(max_length=MAX_CODES)] | None = None  # of a column of a few small whole numbers
    rare_codes: bool = False  # its policy withheld some of them
    zero_or_one: bool = False  # in a description, which then counts its ones
    may_have_gaps: bool = False  # Some row of the whole file may lack it, so `present` may hide a few gaps.


@dataclass(frozen=True, kw_only=True)
class Summary:
    rows: NonNegativeInt  # rounded down, at a site with rules for the total
    columns: Annotated[tuple[ColumnSummary, ...], Field(max_length=MAX_COLUMNS)]
    labels: Annotated[Counts, Field(max_length=MAX_CLASSES)]  # the rows of each value of the label
    outcomes: Counts | None  # under --positive, the rows of the controls ("0") and the cases ("1"); else None
    origin: Origin
    withheld: tuple[str, ...] = ()  # in words
    unnamed_labels: bool = False  # its policy withheld some of the label's values
    findings: Annotated[tuple[Finding, ...], Field(max_length=4 * MAX_COLUMNS)] = ()
    groups: NonNegativeInt | None = None  # the patients, under --group

    def __post_init__(self) -> None:
        """What a file declares of a value goes only with its name, so a policy that withholds one withholds both."""
        if not (self.origin.codebooks or self.origin.declared_levels or self.origin.status_spellings):
            return
        named = {column.name: column.codes or column.levels or {} for column in self.columns}
        if self.labels:
            named[self.origin.label] = self.labels
        origin = replace(
            self.origin,
            codebooks=_of_named_values(self.origin.codebooks, named),
            declared_levels=_of_named_values(self.origin.declared_levels, named),
            status_spellings={code: word for code, word in self.origin.status_spellings.items() if code in self.labels},
        )
        object.__setattr__(self, "origin", origin)


def _of_named_values(by_column: dict[str, dict[str, Fact]], named: dict[str, Counts]) -> dict[str, dict[str, Fact]]:
    """Return each column's facts about only those values that the summary names."""
    return {
        column: {value: fact for value, fact in facts.items() if value in named.get(column, ())}
        for column, facts in by_column.items()
    }


def summarise(table: Table, options: ColumnOptions) -> Summary:
    """Return the summary of a table, before any policy has been applied to it."""
    labels = {}
    if table.labels is not None:
        labels = _level_counts(table.labels, options.lists("distinct_levels", table.origin.label))
    outcomes: Counts | None = None
    if options.merges_labels and options.has_classes:
        positives = sum(count for name, count in labels.items() if is_positive(name, options, table.origin.label))
        outcomes = {name: count for name, count in (("0", table.n_rows - positives), ("1", positives)) if count}
    suspect = {finding.column for finding in table.findings}  # a suspect value must not leave as a code
    kinds = table.origin.kinds_in_file
    return Summary(
        rows=table.n_rows,
        columns=tuple(
            _summarise(name, column, options, name in suspect, kinds.get(name))
            for name, column in table.columns.items()
        ),
        labels=dict(labels),
        outcomes=outcomes,
        origin=table.origin,
        findings=leaving(table.findings),
        groups=None if table.groups is None else int(np.count_nonzero(np.bincount(table.groups))),
    )


def is_positive(name: str, options: ColumnOptions, label: str) -> bool:
    """Return whether `positive` lists this value of the label or, without that list, whether it is 1 or `yes`."""
    if not options.positive:
        return plain_event(name) == 1
    key = options.level_key(label)
    return key(name) in {key(value.strip()) for value in options.positive}


def _summarise(
    name: str, column: Column, options: ColumnOptions, suspect: bool, in_file: KindInFile | None
) -> ColumnSummary:
    """Return one column's summary. A `suspect` column names no codes, and `in_file` is its kind over all rows."""
    values = column.values if column.complete else column.values[~column.missing()]
    if not len(values):
        return ColumnSummary(name=name, kind="empty", present=0)
    if column.levels is not None:
        levels = _level_counts(column, options.lists("distinct_levels", name))
        return ColumnSummary(name=name, kind="category", present=len(values), levels=dict(levels))
    # Measured from one of the values, a constant column has no spread at all, and a large offset costs no digits.
    sample = np.sort(values[:_SAMPLE_FOR_MEDIAN])
    middle = sample[len(sample) // 2]
    shifted = values - middle
    offset = shifted.mean()
    squares = float(shifted @ shifted - len(values) * offset**2)
    if squares < len(values) * offset**2:  # The sample was far from the mean, as in sorted rows, so digits were lost.
        squares = float(np.square(shifted - offset).sum())
    mean = float(middle + offset)
    codes = None if suspect or in_file == "other" else small_codes(values)
    zero_or_one = (
        options.counts_ones and in_file in (None, "zero or one") and bool(np.all((values == 0) | (values == 1)))
    )
    return ColumnSummary(
        name=name, kind="number", present=len(values), mean=mean, squares=squares, codes=codes, zero_or_one=zero_or_one
    )


def small_codes(values: np.ndarray) -> Counts | None:
    """Return the number of rows of each value, or None unless the values are a few small whole numbers."""
    sample = set(values[:_SAMPLE_FOR_CODES].tolist())
    if len(sample) > MAX_CODES or not sample.issubset(_CODES):
        return None
    if values.min() < _CODES[0] or values.max() > _CODES[-1]:
        return None
    whole = values.astype(np.int8)
    if np.any(whole != values):
        return None
    counts = np.bincount(whole - _CODES[0])
    codes: Counts = {str(_CODES[index]): int(counts[index]) for index in np.flatnonzero(counts)}
    return codes if len(codes) <= MAX_CODES else None


def _level_counts(column: Column, distinct: bool) -> dict[str, int]:
    """Return the number of rows of each level. Unless they are `distinct`, spellings of one number are added up."""
    groups: dict[str, dict[str, int]] = {}
    for name, count in column.counts().items():
        groups.setdefault(name if distinct else level_key(name), {})[name] = count
    counts = {shortest(group): sum(group.values()) for group in groups.values()}
    return {name: counts[name] for name in sorted(counts, key=natural_order)}


CLASS_COUNTS = "class counts"  # as `Summary.withheld` lists them


def withheld_of(column: ColumnSummary) -> str:
    """Return the entry of `Summary.withheld` for a column of which a policy withheld something."""
    what = "the few values" if column.kind == "number" else "rare categories"
    return f"{what} of {quoted(column.name)}"


def names_only(summary: Summary, contributes_all: bool = False) -> Summary:
    """Return the summary with every count unknown and every number zero, which is enough to draft the schema."""
    condition = tuple(column.names_only() for column in summary.origin.condition)
    moved_to_totals = {CLASS_COUNTS}
    if contributes_all:
        moved_to_totals.update(withheld_of(column) for column in summary.columns if column.kind == "number")
    return replace(
        summary,
        columns=tuple(_column_names_only(column, summary.rows) for column in summary.columns),
        labels=dict.fromkeys(summary.labels),
        outcomes=summary.outcomes and dict.fromkeys(("0", "1")),
        origin=replace(summary.origin.uncounted(), condition=condition),
        withheld=tuple(clause for clause in summary.withheld if clause not in moved_to_totals),
    )


def _column_names_only(column: ColumnSummary, n_rows: int) -> ColumnSummary:
    if not column.present:
        present = 0
    elif column.levels is not None and column.present < n_rows:
        present = n_rows - 1  # This says that the category has gaps, and not how many.
    else:
        present = n_rows
    return replace(
        column,
        present=present,
        mean=None if column.mean is None else 0.0,
        squares=0.0,
        may_have_gaps=False,
        levels=column.levels and dict.fromkeys(column.levels),
        codes=column.codes and dict.fromkeys(column.codes),
    )
