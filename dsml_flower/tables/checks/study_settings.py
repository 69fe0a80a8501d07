"""Keeping a study's `missing` and `recode` from asking whether, or where, a file has one patient's value.

Each of these applies only under a policy, and to the whole file.

`typing` are the study's options, with each column listed as numeric or categorical where its use implies that.
A gap is a missing value, and a word is swallowed if the file's reader has already made gaps of it.
"""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from dsml_flower.support.errors import InputError
from dsml_flower.support.log import site_log
from dsml_flower.support.text import printable, quoted
from dsml_flower.tables.checks.extremes import suspects
from dsml_flower.tables.checks.findings import Finding, file_warnings
from dsml_flower.tables.checks.missing_codes import stray_code, written
from dsml_flower.tables.formula.variables import bounds_of_roles
from dsml_flower.tables.limits import LARGEST_NUMBER
from dsml_flower.tables.missing_spellings import USUAL_MISSING
from dsml_flower.tables.names import column_key, tidy
from dsml_flower.tables.options import ColumnOptions, split_scope
from dsml_flower.tables.read.sheet import Sheet
from dsml_flower.tables.rows.chosen_rows import RowChoice
from dsml_flower.tables.typing import numbers
from dsml_flower.tables.typing.columns import Cells
from dsml_flower.tables.typing.recodes import Recode, parse_recodes, recode_key

_LONGEST_LEVEL = 200  # a longer cell is refused as free text
_PLACE = re.compile(r"\b(line|row) \d[\d,]*\b")


def changes_cells(options: ColumnOptions, column: str) -> bool:
    """Return whether the study's `missing`, `not_missing` or `recode` applies to this column."""
    scopes = [split_scope(entry)[0] for entry in (*options.missing, *options.not_missing)]
    scopes += [recode.column for recode in parse_recodes(options.recode)]
    return any(not scope or column_key(scope) == column_key(column) for scope in scopes)


def holds_numbers(cells: Cells, typing: ColumnOptions) -> bool:
    """Return whether the column will be read as numbers, so that any other cell is a fault."""
    if typing.lists("categorical", cells.name) or cells.declared:
        return False
    if typing.has_classes and column_key(cells.name) == column_key(typing.label or ""):
        return False
    return typing.lists("numeric", cells.name) or cells.stored_as_numbers or cells.share(numbers.is_number) >= 0.5


def refuse_unfit_recodes(sheet: Sheet, typing: ColumnOptions) -> None:
    """Refuse a new value that its column cannot take, whether or not any cell has the old one."""
    for recode in parse_recodes(sheet.options.recode):
        cells = sheet.cells.get(column_key(recode.column))
        if cells is None or not sheet.is_read(cells.name) or tidy(recode.new) in cells.missing:
            continue
        if recode.site is not None and not sheet.may_be_site(recode.site):
            continue
        fault = _fault_of(recode, cells, typing)
        if fault is not None:
            raise InputError(f"{printable(recode.setting)} would give column {quoted(cells.name)} {fault}")


def _fault_of(recode: Recode, cells: Cells, typing: ColumnOptions) -> str | None:
    """Say what is wrong with a recode's new value for this column, or return None."""
    if len(recode.new) > _LONGEST_LEVEL:
        return "a text that is too long for a category."
    if not holds_numbers(cells, typing):
        return None
    value = numbers.parse(recode.new, "," if cells.marks_shown == {","} and "," in recode.new else ".")
    if value is None or not abs(value) <= LARGEST_NUMBER:
        return "a cell that is no plain number. Give a number, or use ⟦categorical⟧ if the column holds codes."
    for bound in bounds_of_roles(typing, typing.label or ""):
        if column_key(bound.column) == column_key(cells.name) and bound.is_broken(np.array([value])).any():
            return f"{bound.what}, which {bound.role} cannot be."
    return None


def seldom_matched(sheet: Sheet, choice: RowChoice, as_read: Iterable[Cells]) -> tuple[str, ...]:
    """Return the settings whose value only a few patients have, or none. `as_read` are the columns of all rows."""
    options = sheet.options
    columns = [cells for cells in as_read if sheet.is_read(cells.name)]
    settings = [
        recode.setting
        for recode in parse_recodes(options.recode)
        if recode in sheet.matched and choice.are_few(sheet.matched[recode])
    ]
    for name in ("missing", "not_missing"):
        for entry in getattr(options, name):
            scope, value = split_scope(entry)
            searched = [cells for cells in columns if not scope or column_key(cells.name) == column_key(scope)]
            if not searched or tidy(value) in USUAL_MISSING:
                continue
            holding = np.logical_or.reduce([_rows_holding(cells, tidy(value), sheet) for cells in searched])
            if sheet.are_few(holding):
                settings.append(f"⟦{name}={entry}⟧")
    return tuple(settings)


def _rows_holding(cells: Cells, value: str, sheet: Sheet) -> np.ndarray:
    """Flag the rows whose cell is what a setting spells as `value`."""
    if cells.stored_as_numbers and value in sheet.raw.swallowed and not numbers.is_number(value):
        return cells.series.isna().to_numpy()  # the reader has made gaps of them
    if cells.stored_as_numbers:
        return cells.rows_with_number(value)
    try:
        codes, distinct_values = cells.factorised
    except InputError:  # the column is refused for that
        return np.zeros(len(cells.series), bool)
    return np.array([*(recode_key(tidy(str(cell))) == recode_key(value) for cell in distinct_values), False])[codes]


def findings_of_the_file(findings: Iterable[Finding], sheet: Sheet) -> tuple[Finding, ...]:
    """Drop the findings of values that are odd only by the study's doing, as after `recode=age:97=1000000`."""
    kept = []
    for finding in findings:
        is_of_a_value = finding.kind in ("code", "zero", "wild") and changes_cells(sheet.options, finding.column)
        if is_of_a_value and _odd_as_written(sheet.as_written[column_key(finding.column)]).isdisjoint(finding.values):
            site_log.info("%s", *file_warnings([finding]))
        else:
            kept.append(finding)
    return tuple(kept)


def _odd_as_written(series: pd.Series) -> set[str]:
    """Return the odd values of a column as its file has it. It looks twice, since 999 can hide a lesser code."""
    if series.dtype.kind not in "iuf":
        series = pd.to_numeric(series.astype(str).str.replace(",", "."), errors="coerce")
    values = series.to_numpy(np.float64, na_value=np.nan)
    odd: list[float] = []
    for _ in range(2):
        values = np.where(np.isin(values, odd) | np.isinf(values), np.nan, values)
        for suspect in suspects(values):
            odd += suspect.values
        stray = stray_code(values)
        if stray is not None:
            odd.append(stray)
    return set(map(written, odd))


def without_places(error: InputError, options: ColumnOptions) -> InputError:
    """Return the error with its line numbers moved to the part that only the owner sees.

    By declaring some of a column's values, a study could have the line of any other one's first patient named."""
    public = error.unspelled_public
    places = [match[0] for match in _PLACE.finditer(public)]
    if not (places and (options.recode or options.missing or options.not_missing)):
        return error
    for_the_owner = error.text.removeprefix(public).strip()
    return type(error)(_PLACE.sub(r"some \1", public), f"That is {' and '.join(places)}. {for_the_owner}")
