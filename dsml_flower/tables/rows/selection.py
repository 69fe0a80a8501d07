"""The rows of a file that meet a study's condition.

The condition is the setting `where`, and its texts are the quoted values in it. A sheet is `guarded` if it is read for
somebody else's study, and has a `choice` under a policy. A gap is a missing value.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from dsml_flower.support.errors import InputError
from dsml_flower.support.text import listed, quoted
from dsml_flower.tables.agreement.condition_columns import ConditionColumn
from dsml_flower.tables.agreement.condition_summary import summarise_condition
from dsml_flower.tables.checks.audit import odd_values_among
from dsml_flower.tables.checks.findings import Finding
from dsml_flower.tables.formula.computing import UNKNOWN, truth
from dsml_flower.tables.formula.expressions import Expression, texts_in
from dsml_flower.tables.formula.source import require_clear_condition
from dsml_flower.tables.options import where_setting
from dsml_flower.tables.read.precision import as_decimals
from dsml_flower.tables.read.sheet import Sheet
from dsml_flower.tables.typing import numbers
from dsml_flower.tables.typing.columns import Cells, Marks
from dsml_flower.tables.typing.screening import identifies

_MIN_NUMERIC_SHARE = 0.5  # A column with a smaller share of numbers is text, and not numbers with faults.
_TRUTH_VALUES = {"TRUE": "1", "FALSE": "0"}  # as R compares them with a column of numbers


class Selection(NamedTuple):
    """What was learned about the condition while the rows were chosen."""

    unmatched: tuple[str, ...] = ()  # The condition's texts that are in no cell.
    seldom_matched: tuple[str, ...] = ()  # The same, with those that only a few patients have, under a policy.
    columns: tuple[ConditionColumn, ...] = ()
    findings: tuple[Finding, ...] = ()


class _Operands:
    """The columns that a condition names, converted as its comparisons ask for them. Each conversion is made once."""

    def __init__(self, sheet: Sheet, cells: Mapping[str, Cells], marks: Marks) -> None:
        self._options = sheet.options
        self._cells = cells
        self._marks = marks
        self._equalities: dict[tuple[str, str], np.ndarray] = {}
        self.numeric: dict[str, np.ndarray] = {}  # The columns that have been used as numbers.

    def as_numbers(self, name: str) -> np.ndarray:
        if name not in self.numeric:
            self.numeric[name] = _numbers_of(self._cells[name], self._marks)
        return self.numeric[name]

    def equals(self, name: str, text: str) -> np.ndarray:
        """Return 1 where a column has this text, 0 where it has another, and UNKNOWN where it is missing."""
        if (name, text) not in self._equalities:
            column = self._cells[name].as_levels(self._marks)
            key = self._options.level_key(name)
            meant = _levels_meant(text, self._cells[name], key)
            truth_of_level = [float(key(level) in meant) for level in column.levels or ()]
            # A missing cell has the code -1.
            self._equalities[name, text] = np.array([*truth_of_level, UNKNOWN])[column.values]
        return self._equalities[name, text]

    def test_cells(self, test: Expression) -> np.ndarray | None:
        """Evaluate a test for missing cells or a comparison with text. Return None if the test is on numbers."""
        if test.of[0].op != "column":
            return None
        name = str(test.of[0].value)
        cells = self._cells[name]
        if test.op == "missing":
            is_missing = np.isnan(self.as_numbers(name)) if cells.stored_as_numbers else cells.text.missing()
            return is_missing.astype(float)
        if test.op not in ("==", "!="):
            return None
        text = _as_text(cells, test.of[1])
        if text is None:
            return None
        is_equal = self.equals(name, text)
        return is_equal if test.op == "==" else 1 - is_equal


def select(sheet: Sheet) -> Selection:
    """Leave out the rows that do not meet the condition, and those for which a gap leaves it undecided."""
    condition = sheet.options.condition()
    if condition is None:
        return Selection()
    require_clear_condition(sheet.options.where or "")
    cells = {name: sheet.find(name, "⟦where⟧") for name in condition.columns()}
    if sheet.guarded or sheet.choice is not None:
        _refuse_identifiers(cells)
    marks = sheet.marks(cells.values())
    operands = _Operands(sheet, cells, marks)
    is_met = truth(condition, operands.as_numbers, operands.test_cells) == 1
    matches = {(name, text): operands.equals(name, text) == 1 for name, text in texts_in(condition)}
    unmatched = [comparison for comparison, is_match in matches.items() if not is_match.any()]
    columns = summarise_condition(sheet, marks, operands.numeric, matches)
    findings = _odd_values(sheet, cells, operands.numeric, is_met)
    if len(is_met) and not is_met.any():
        sheet.note_no_row_is_left(_none_chosen(unmatched, cells))
    sheet.leave_out({"outside_rows": ~is_met})
    seldom_matched = [comparison for comparison, is_match in matches.items() if sheet.are_few(is_match)]
    return Selection(
        unmatched=tuple(where_setting(name, text) for name, text in unmatched),
        seldom_matched=tuple(where_setting(name, text) for name, text in seldom_matched),
        columns=columns,
        findings=tuple(findings),
    )


def _refuse_identifiers(cells: Mapping[str, Cells]) -> None:
    for column in cells.values():
        if identifies(column):
            raise column.refusal(
                "looks like an identifier, so ⟦where⟧ cannot use it: that could ask about one patient."
            )


def _odd_values(
    sheet: Sheet, cells: Mapping[str, Cells], numeric: Mapping[str, np.ndarray], is_met: np.ndarray
) -> list[Finding]:
    """Return findings on odd values in the measurements that the condition compares."""
    # Under a policy, a finding must not tell whether the condition chose the patient who has the odd value.
    is_audited = is_met if sheet.choice is None else np.ones(len(is_met), bool)
    findings: list[Finding] = []
    for name, values in numeric.items():
        if cells[name].as_codes() is None and not identifies(cells[name]):
            findings += odd_values_among(is_audited, cells[name], values, sheet.options)
    return findings


def _levels_meant(text: str, cells: Cells, key: Callable[[str], str]) -> set[str]:
    """Return the keys of the levels that a text in the condition stands for, as a label or as a code."""
    if text.upper() in _TRUTH_VALUES and cells.stored_as_numbers:
        return {_TRUTH_VALUES[text.upper()]}
    if key(text) in map(key, cells.codes):  # it is a label, whatever else it may be the code of
        return {key(text)}
    labels = [label for label, code in cells.codes.items() if key(code) == key(text)]
    return {key(text), *map(key, labels)}


def _none_chosen(unmatched: list[tuple[str, str]], cells: Mapping[str, Cells]) -> InputError:
    """Return the error that no row is left. It comes before sites are compared, so it suggests a recode itself."""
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
    """Return a column as the numbers that a condition compares, or refuse one that is not numeric."""
    codes = cells.as_codes()
    if codes is not None:
        return codes
    try:
        # Even one blurred value in a column could fall on the wrong side of a bound.
        return as_decimals(cells.as_numbers(marks).values)
    except InputError as error:
        if cells.share(numbers.is_number) >= _MIN_NUMERIC_SHARE:
            raise error.at("⟦where⟧ needs numbers") from None
        raise cells.refusal("is text, so ⟦where⟧ can only ask whether it equals a text in quotes.") from None


def _as_text(cells: Cells, operand: Expression) -> str | None:
    """Return the text that a column is compared with, or None if the comparison is one of numbers."""
    if operand.op == "text":
        return str(operand.value)
    if operand.op != "number" or cells.stored_as_numbers or cells.as_codes() is not None:
        return None
    # A number is a code like any other in a column such as 1, 2, 3a.
    mixes_numbers_and_text = 0 < cells.share(numbers.is_number) < 1
    return str(operand) if mixes_numbers_and_text else None
