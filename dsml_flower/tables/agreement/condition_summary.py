"""Reading the columns of a study's condition as any other column is read, before a row is left out.

The condition is the setting `where`, and its texts are the quoted values in it. A codebook maps each code to a digest
of its value label. A sheet is `guarded` if it is read for somebody else's study, and has a `choice` under a policy.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from dsml_flower.support.errors import InputError
from dsml_flower.tables.agreement.condition_columns import ConditionColumn, are_answer_codes
from dsml_flower.tables.agreement.conditions import condition_problems
from dsml_flower.tables.agreement.summary import small_codes
from dsml_flower.tables.checks.units import FEWEST_VALUES
from dsml_flower.tables.formula.expressions import Expression, texts_in
from dsml_flower.tables.names import column_key, natural_order, without_zero_fraction
from dsml_flower.tables.read.sheet import Sheet
from dsml_flower.tables.read.value_labels import label_digest
from dsml_flower.tables.rows.splitting import MAX_SITES
from dsml_flower.tables.table import Column
from dsml_flower.tables.typing.columns import Cells, Marks
from dsml_flower.tables.typing.screening import type_feature

_TAIL = 0.1  # the share at each end that is winsorised, so that no extreme patient moves the figures


class _Typed(NamedTuple):
    """A column of the condition, over all rows of the file."""

    name: str
    column: Column
    codebook: dict[str, str]
    matches: list[np.ndarray]  # for each text that the condition sets against it, the rows that hold it


def summarise_condition(
    sheet: Sheet, marks: Marks, numbers: Mapping[str, np.ndarray], matches: Mapping[tuple[str, str], np.ndarray]
) -> tuple[ConditionColumn, ...]:
    """Return what the site says of its condition's columns.

    `numbers` are the columns that the condition compared as such, and `matches` the rows that hold its texts.

    A file that names its sites is compared at once, since a site whose every row is left out sends nothing later.
    """
    typed = _typed_columns(sheet, marks, numbers, matches)
    sites = sheet.site_cells
    if sites is None or sheet.guarded:
        return _summaries(typed, slice(None), sheet)
    if len(sites.spellings) <= MAX_SITES:  # more are refused when the file is split
        by_site = {
            without_zero_fraction(site): _summaries(typed, np.flatnonzero(sites.text.values == site_code), sheet)
            for site_code, site in enumerate(sites.spellings)
        }
        problems = condition_problems(by_site, sheet.options)
        if problems:
            raise InputError(" ".join(problems))
    return ()


def _typed_columns(
    sheet: Sheet, marks: Marks, numbers: Mapping[str, np.ndarray], matches: Mapping[tuple[str, str], np.ndarray]
) -> list[_Typed]:
    """Type the columns that the condition compares, but for those that need not or may not be described."""
    options = sheet.options
    condition = options.condition()
    assert condition is not None
    typed = []
    for name in _compared_columns(condition):
        cells = sheet.find(name, "⟦where⟧")
        if options.lists("distinct_levels", name) or column_key(name) == column_key(options.site_column or ""):
            continue
        try:
            column = type_feature(cells, options, marks, named=True)
        except InputError:  # nothing of an identifier, a date or free text may leave
            continue
        if name in numbers:
            typed.append(_Typed(cells.name, Column(numbers[name]), _codebook(sheet, cells), []))
        else:
            text_matches = [matches[pair] for pair in texts_in(condition) if pair[0] == name]
            typed.append(_Typed(cells.name, column, {}, text_matches))
    return typed


def _compared_columns(condition: Expression) -> list[str]:
    """Return the columns whose values are compared. Whether a cell is missing does not depend on any coding."""
    if condition.op == "missing":
        return []
    if condition.op == "column":
        return [str(condition.value)]
    return list(dict.fromkeys(name for part in condition.of for name in _compared_columns(part)))


def _codebook(sheet: Sheet, cells: Cells) -> dict[str, str]:
    return sheet.codebook(cells.name) | {code: label_digest(label) for label, code in cells.codes.items()}


def _summaries(typed: list[_Typed], rows: np.ndarray | slice, sheet: Sheet) -> tuple[ConditionColumn, ...]:
    summaries = (_summary(column, rows, sheet) for column in typed)
    return tuple(summary for summary in summaries if summary is not None)


def _summary(typed: _Typed, rows: np.ndarray | slice, sheet: Sheet) -> ConditionColumn | None:
    """Summarise a column's rows. Under a policy it counts patients, and a text that few have counts as lacking."""
    column = Column(typed.column.values[rows], typed.column.levels)
    present = column.values[~column.missing()]
    is_here = np.zeros(len(typed.column.values), bool)
    is_here[rows] = True
    lacks_a_text = any(sheet.are_few(match & is_here) for match in typed.matches)
    if sheet.are_few(is_here & ~typed.column.missing()):
        return None
    patients = None
    if sheet.choice is not None and sheet.choice.patients is not None:
        patients = sheet.choice.patients[sheet.positions[rows]]
    if column.levels is not None:
        counts = _once_for_each_patient(column, patients).counts()
        values: dict[str, int | None] = {level: counts[level] for level in sorted(counts, key=natural_order)}
        return ConditionColumn(
            name=typed.name, rows=len(present), is_text=True, values=values, lacks_a_text=lacks_a_text
        )
    codes = small_codes(present) or {}
    if codes and patients is not None:
        distinct = _once_for_each_patient(column, patients)
        codes = small_codes(distinct.values[~distinct.missing()]) or {}
    # Codes have no unit: one site's patients may nearly all say yes, and another's no.
    mean = None
    spread = 0.0
    if not are_answer_codes(codes) and len(present) >= FEWEST_VALUES:
        mean, spread = _rough_moments(present)
    return ConditionColumn(
        name=typed.name,
        rows=len(present),
        values=codes,
        codebook={code: digest for code, digest in typed.codebook.items() if code in codes},
        lacks_a_text=lacks_a_text,
        mean=mean,
        spread=spread,
    )


def _once_for_each_patient(column: Column, patients: np.ndarray | None) -> Column:
    """Return the column with one row for each patient and value, so that its counts are of patients."""
    if patients is None:
        return column
    return column.take(np.flatnonzero(~pd.DataFrame({"patient": patients, "value": column.values}).duplicated()))


def _rough_moments(values: np.ndarray) -> tuple[float | None, float]:
    """Return the winsorised mean and standard deviation, both rounded to two figures of the latter."""
    winsorised = np.clip(values, *np.quantile(values, [_TAIL, 1 - _TAIL], method="nearest"))
    spread = float(winsorised.std())
    if np.ptp(winsorised) == 0:
        return None, 0.0
    decimals = 1 - math.floor(math.log10(spread))
    return round(float(winsorised.mean()), decimals), round(spread, decimals)
