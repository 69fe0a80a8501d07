"""The rows of a file that meet a study's condition."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from dsml_flower.support.errors import InputError
from dsml_flower.support.text import listed, quoted
from dsml_flower.tables.agreement.condition_columns import ConditionColumn
from dsml_flower.tables.agreement.condition_summary import summarise_condition
from dsml_flower.tables.checks.audit import odd_values_among
from dsml_flower.tables.checks.findings import Finding
from dsml_flower.tables.formula.computing import UNKNOWN, truth
from dsml_flower.tables.formula.expressions import Expression, require_clear_condition, texts_in
from dsml_flower.tables.options import where_setting
from dsml_flower.tables.read.precision import as_decimals
from dsml_flower.tables.read.sheet import Sheet
from dsml_flower.tables.typing import numbers
from dsml_flower.tables.typing.columns import Cells, Marks
from dsml_flower.tables.typing.screening import identifies

_TRUTH_VALUES = {"TRUE": "1", "FALSE": "0"}  # as R compares them with a column of numbers


class Selection(NamedTuple):
    unmatched: tuple[str, ...] = ()  # the condition's texts that are in no cell
    seldom_matched: tuple[str, ...] = ()  # with those that only a few patients have, under a policy
    columns: tuple[ConditionColumn, ...] = ()
    findings: tuple[Finding, ...] = ()


def select(sheet: Sheet) -> Selection:
    """Leave out the other rows, and those of which it cannot be told."""
    if (condition := sheet.options.condition()) is None:
        return Selection()
    require_clear_condition(sheet.options.where or "")
    cells = {name: sheet.find(name, "⟦where⟧") for name in condition.columns()}
    for one in (one for one in cells.values() if (sheet.guarded or sheet.choice) and identifies(one)):
        raise one.refusal("looks like an identifier, so ⟦where⟧ cannot use it: that could ask about one patient.")
    marks = sheet.marks(cells.values())
    compared: dict[str, np.ndarray] = {}

    def as_numbers(name: str) -> np.ndarray:
        if name not in compared:
            compared[name] = _numbers_of(cells[name], marks)
        return compared[name]

    @cache
    def equals(name: str, text: str) -> np.ndarray:
        column, key = cells[name].as_levels(marks), sheet.options.level_key(name)
        meant = _levels_meant(text, cells[name], key)
        return np.array([*(float(key(level) in meant) for level in column.levels or ()), UNKNOWN])[column.values]

    def special(part: Expression) -> np.ndarray | None:
        if part.of[0].op != "column":
            return None
        name = str(part.of[0].value)
        if part.op == "missing":
            return 1.0 * (np.isnan(as_numbers(name)) if cells[name].stored_as_numbers else cells[name].text.missing())
        if part.op in ("==", "!=") and (text := _as_text(cells[name], part.of[1])) is not None:
            return equals(name, text) if part.op == "==" else 1 - equals(name, text)
        return None

    inside = truth(condition, as_numbers, special) == 1
    matches = {(name, text): equals(name, text) == 1 for name, text in texts_in(condition)}
    unmatched = [pair for pair, rows in matches.items() if not rows.any()]
    columns = summarise_condition(sheet, marks, compared, matches)
    # Under a policy, a finding must not tell whether the condition chose the patient who has the odd value.
    audited = inside if sheet.choice is None else np.ones(len(inside), bool)
    findings = [
        finding
        for name, values in compared.items()
        if cells[name].as_codes() is None and not identifies(cells[name])
        for finding in odd_values_among(audited, cells[name], values, sheet.options)
    ]
    if len(inside) and not inside.any():
        sheet.note_no_row_is_left(_none_chosen(unmatched, cells))
    sheet.leave_out({"outside_rows": ~inside})
    settings = tuple(where_setting(name, text) for name, text in unmatched)
    seldom = tuple(where_setting(*pair) for pair, rows in matches.items() if sheet.are_few(rows))
    return Selection(settings, seldom, columns, tuple(findings))


def _levels_meant(text: str, cells: Cells, key: Callable[[str], str]) -> set[str]:
    """The keys of the levels that a text in the condition stands for."""
    if text.upper() in _TRUTH_VALUES and cells.stored_as_numbers:
        return {_TRUTH_VALUES[text.upper()]}
    if key(text) in map(key, cells.codes):  # it is a label, whatever else it may be the code of
        return {key(text)}
    labels = [label for label, code in cells.codes.items() if key(code) == key(text)]
    return {key(text), *map(key, labels)}


def _none_chosen(unmatched: list[tuple[str, str]], cells: Mapping[str, Cells]) -> InputError:
    """It is said before the sites are compared, so it must name another coding as a cause itself."""
    advice = (
        "If a column is coded otherwise here, use ⟦recode=SITE:COL:OLD=NEW⟧. If not, correct the condition, or go "
        "without this table."
    )
    if not unmatched:
        return InputError(f"no row meets ⟦where⟧. {advice}")
    name, text = unmatched[0]
    return InputError(
        f"no row meets ⟦where⟧, and {quoted(text)} is in no cell of {quoted(name)}. {advice}",
        f"The column holds {listed(cells[name].spellings)}.",
    )


def _numbers_of(cells: Cells, marks: Marks) -> np.ndarray:
    codes = cells.as_codes()
    if codes is not None:
        return codes
    try:
        # Even one blurred value in a column could fall on the wrong side of a bound.
        return as_decimals(cells.as_numbers(marks).values)
    except InputError as error:
        if cells.share(numbers.is_number) >= 0.5:
            raise error.at("⟦where⟧ needs numbers") from None
        raise cells.refusal("is text, so ⟦where⟧ can only ask whether it equals a text in quotes.") from None


def _as_text(cells: Cells, other: Expression) -> str | None:
    """A number is a code like any other in a column such as 1, 2, 3a."""
    if other.op == "number" and not cells.stored_as_numbers and cells.as_codes() is None:
        return str(other) if 0 < cells.share(numbers.is_number) < 1 else None
    return str(other.value) if other.op == "text" else None
