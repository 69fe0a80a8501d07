"""Deciding what a column is, and refusing the kinds that are no feature, before any of their values can be sent."""

import re

import numpy as np

from dsml_flower.tables import numbers
from dsml_flower.tables.columns import Cells
from dsml_flower.tables.limits import MAX_CLASSES, MAX_LEVELS
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.table import Column

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"(?:\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2(?:\d\d|\d{4})|\d{4}-[01]\d"
    rf"|\d\d?\.?[ -]?{_MONTH}[ -]?\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})(?:[T ].{{0,30}})?|\d\d?:\d\d:\d\d",
    re.IGNORECASE,
)
_IDENTIFIER_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?:id|uid|uuid|mrn|ssn|identifier)(?:$|[\W_])|^(?:index|idx|row|no\.?|nr\.?|#)$"
    r"|^(?:patient|subject|record|case|sample|row|obj|specobj|user|nhs|study)[\W_]?(?:id|no|nr|num|number)?$)|[a-z]I[Dd]$"
)
_DROP = "Leave it out with --drop"


def type_feature(cells: Cells, options: ColumnOptions, marks: frozenset[str], named: bool) -> Column:
    if options.lists("categorical", cells.name):
        return _within_limit(cells, cells.as_levels(marks))
    if options.lists("numeric", cells.name):
        return cells.as_numbers(marks)
    declared = cells.series.dtype == "category"
    if cells.stored_as_numbers or (not declared and _holds_numbers(cells)):
        column = cells.as_numbers(marks)
        if named:
            _refuse_numbered_rows(cells, column.values)
        return column
    _refuse_unfit_text(cells, declared)
    return _within_limit(cells, cells.as_levels(marks))


def type_label(cells: Cells, marks: frozenset[str]) -> Column:
    labels = cells.as_levels(marks)
    values, rows = len(labels.levels or ()), int(np.sum(labels.values >= 0))
    measured = values > 20 and cells.share(lambda cell: (numbers.parse(cell, ".") or 0) % 1) > 0.5
    if values > MAX_CLASSES or measured or values > max(30, rows / 2):
        raise cells.refusal(
            f"has {values:,} different values in {rows:,} rows, so it is not a class (the limit is {MAX_CLASSES} "
            "classes). Choose another --label, or group its values first."
        )
    return labels


def _holds_numbers(cells: Cells) -> bool:
    """Whether the column is meant to be numeric, even if some cells are not numbers."""
    plain = cells.share(numbers.is_number)
    kinds = len(cells.spellings)
    if plain >= 0.5 or sum(map(numbers.is_number, cells.spellings)) >= max(5, kinds / 2):
        return True
    dressed = cells.share(lambda cell: numbers.is_number(cell) or numbers.is_decorated(cell))
    return not kinds or (dressed >= 0.9 and (plain > 0 or kinds > 6))


def _refuse_numbered_rows(cells: Cells, values: np.ndarray) -> None:
    by_name = bool(_IDENTIFIER_NAME.search(cells.name))
    counts_up = len(values) >= 20 and np.all(np.diff(values[:20]) == 1) and np.all(np.diff(values) == 1)
    if by_name:
        present = values[~np.isnan(values)]
        by_name = np.all(present % 1 == 0) and len(np.unique(present)) > max(4, len(present) / 4)
    if by_name or counts_up:
        raise cells.refusal(
            f"looks like an identifier, from {cells.place(int(cells.series.index[0]))} on. {_DROP}, or keep it "
            "with --numeric if it is a measurement."
        )


def _refuse_unfit_text(cells: Cells, declared: bool) -> None:
    kinds, rows = len(cells.spellings), int(np.sum(cells.text.values >= 0))
    if not kinds:
        return
    if cells.share(_DATE.fullmatch) > 0.5:
        date = next(filter(_DATE.fullmatch, cells.spellings))
        raise cells.refusal_of(date, f"holds dates, as on {{place}}. {_DROP}, or turn it into a number such as an age.")
    override = f"{_DROP}, or keep it with --categorical if these are categories."
    longest = max(cells.spellings, key=len)
    if not declared and (len(longest) > 200 or (kinds > rows / 4 and cells.share(lambda c: c.count(" ") > 4) > 0.5)):
        raise cells.refusal_of(longest, f"holds free text, as on {{place}}. {override}")
    nearly_unique = kinds >= max(8, 0.9 * rows) or kinds > max(50, 0.3 * rows)
    if nearly_unique or (_IDENTIFIER_NAME.search(cells.name) and kinds > max(2, rows / 4)):
        raise cells.refusal_of(
            cells.spellings[0],
            f"looks like an identifier or free text: {kinds:,} different values in {rows:,} rows, from {{place}} on. "
            + override,
        )


def _within_limit(cells: Cells, column: Column) -> Column:
    if len(column.levels or ()) > MAX_LEVELS:
        raise cells.refusal(
            f"has {len(column.levels or ()):,} categories, and the limit is {MAX_LEVELS:,}. {_DROP}, or group them."
        )
    return column
